//! The rules for merging two values of the same option.

use std::collections::BTreeMap;

use crate::spec::choices::DataFile;

/// How two values of an option of type `T` are merged.
pub trait Rule<T> {
    /// What a later layer's value does to an earlier one, as the options reference puts it.
    const DESCRIPTION: &str;
    /// Whether one layer may give the option several times.
    const REPEATS: bool = true;

    /// Adds a further value from the same layer.
    fn add(values: &mut T, further: T) {
        Self::merge(values, further);
    }

    /// Merges the value of a later layer into the value of an earlier layer.
    fn merge(earlier: &mut T, later: T);
}

/// The rule for a single value: a later layer replaces it.
pub struct Replace;

impl<T> Rule<T> for Replace {
    const DESCRIPTION: &str = "replaces";
    const REPEATS: bool = false;

    fn merge(earlier: &mut T, later: T) {
        *earlier = later;
    }
}

/// The rule for a list that grows within one layer, and that a later layer replaces.
pub struct ReplaceList;

impl<T> Rule<Vec<T>> for ReplaceList {
    const DESCRIPTION: &str = "replaces";

    fn add(values: &mut Vec<T>, further: Vec<T>) {
        values.extend(further);
    }

    fn merge(earlier: &mut Vec<T>, later: Vec<T>) {
        *earlier = later;
    }
}

/// The rule for a list to which every layer adds.
pub struct Append;

impl<T> Rule<Vec<T>> for Append {
    const DESCRIPTION: &str = "adds";

    fn merge(earlier: &mut Vec<T>, later: Vec<T>) {
        earlier.extend(later);
    }
}

/// The rule for named values: a later layer replaces only the names that it gives.
pub struct ByName;

impl<T> Rule<BTreeMap<String, T>> for ByName {
    const DESCRIPTION: &str = "replaces by name";

    fn merge(earlier: &mut BTreeMap<String, T>, later: BTreeMap<String, T>) {
        earlier.extend(later);
    }
}

impl Rule<Vec<DataFile>> for ByName {
    const DESCRIPTION: &str = "replaces by name";

    fn add(values: &mut Vec<DataFile>, further: Vec<DataFile>) {
        values.extend(further);
    }

    fn merge(earlier: &mut Vec<DataFile>, later: Vec<DataFile>) {
        for new in &later {
            match new.name {
                Some(_) => earlier.retain(|old| old.name != new.name),
                // A file without a name may be for any tensor, so it replaces all earlier files.
                None => earlier.clear(),
            }
        }
        earlier.extend(later);
    }
}

/// The rule for named lists. It works like [`ByName`], but a name that is repeated within one layer
/// keeps all of its values.
pub struct Sweep;

impl<T> Rule<BTreeMap<String, Vec<T>>> for Sweep {
    const DESCRIPTION: &str = "replaces by name";

    fn add(values: &mut BTreeMap<String, Vec<T>>, further: BTreeMap<String, Vec<T>>) {
        for (name, more) in further {
            values.entry(name).or_default().extend(more);
        }
    }

    fn merge(earlier: &mut BTreeMap<String, Vec<T>>, later: BTreeMap<String, Vec<T>>) {
        earlier.extend(later);
    }
}

/// Returns a merge rule's description, and whether the rule lets an option repeat.
///
/// The argument is never called. It only tells the compiler the type of the option's field.
pub(super) const fn rule<R: Rule<T>, Layer, T>(_: fn(&Layer) -> &T) -> (&'static str, bool) {
    (R::DESCRIPTION, R::REPEATS)
}
