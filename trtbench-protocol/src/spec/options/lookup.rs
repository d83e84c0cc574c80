//! Looks options up in the table: by name, or by whether a declaration sets them.

use super::table::{Declaration, GROUPS, Row, Settings};
use crate::error::Result;

/// Every option, in the order of `--help`.
pub fn all() -> impl Iterator<Item = &'static Row> {
    GROUPS.iter().copied().flatten()
}

/// The names of all options, without their aliases.
pub fn names() -> Vec<String> {
    all().map(|option| option.name.to_owned()).collect()
}

/// Finds the option that has this name or alias, ignoring case.
pub fn find(name: &str) -> Option<&'static Row> {
    let matches = |known: &&str| known.eq_ignore_ascii_case(name);
    all().find(|option| matches(&option.name) || option.about.aliases.iter().any(matches))
}

impl Declaration {
    /// The options that this declaration sets.
    pub fn options(&self) -> impl Iterator<Item = &'static Row> {
        all().filter(|option| option.is_set(self))
    }

    /// Refuses a value outside its option's range.
    pub fn check_ranges(&self) -> Result<()> {
        all().try_for_each(|option| option.check_range(self))
    }
}

impl Settings {
    /// The options that are set here.
    pub(crate) fn options(&self) -> Vec<&'static Row> {
        let declaration = Declaration { settings: self.clone(), ..Declaration::default() };
        declaration.options().collect()
    }

    /// The first option that is set here but is missing from `known`, which lists the options that
    /// another process understands.
    pub fn option_not_among(&self, known: &[String]) -> Option<&'static str> {
        let mut names = self.options().into_iter().map(|option| option.name);
        names.find(|name| !known.iter().any(|known_name| known_name == name))
    }
}
