//! The table of options. The flags, the keys of option files, the range checks and the reference
//! page are all made from it.
//!
//! Settings come in layers: a bench body or an option file, and then the command line. Each layer
//! is a [`Declaration`], and an option's rule says how a later one merges into an earlier one.

#[cfg(feature = "layers")]
mod layers;
#[cfg(feature = "layers")]
mod merge;
#[cfg(feature = "layers")]
mod read;
mod row;
mod scope;
mod serving;
mod table;

pub use row::{About, Row, Scope};
pub use serving::{ServingOptions, checked_rate};
pub use table::{AccuracyOptions, BuildOptions, ConversionOptions, FrameworkOptions, InputOptions};

use super::{Declaration, Settings, Source, Spec};
use crate::error::Result;
use crate::warning::{Warning, WarningCode};

/// Every option, in the order of `--help`.
pub fn all() -> impl Iterator<Item = &'static Row> {
    table::GROUPS.iter().copied().flatten()
}

pub fn names() -> Vec<String> {
    all().map(|row| row.name.to_owned()).collect()
}

/// The option of this name or alias.
pub fn find(name: &str) -> Option<&'static Row> {
    all().find(|row| {
        [row.name].iter().chain(row.about.aliases).any(|it| it.eq_ignore_ascii_case(name))
    })
}

impl Declaration {
    /// The options that it sets.
    pub fn options(&self) -> impl Iterator<Item = &'static Row> {
        all().filter(|row| row.is_set(self))
    }

    /// Refuses a value outside its option's range.
    pub fn check_ranges(&self) -> Result<()> {
        all().try_for_each(|row| row.check(self))
    }
}

impl Settings {
    fn options(&self) -> Vec<&'static Row> {
        Declaration { settings: self.clone(), ..Declaration::default() }.options().collect()
    }

    /// An option that is set, and that a peer which knows these does not know.
    pub fn option_not_among(&self, known: &[String]) -> Option<&'static str> {
        self.options()
            .into_iter()
            .map(|row| row.name)
            .find(|name| known.iter().all(|it| it != name))
    }
}

impl Spec {
    /// A warning for each option that is set, and that the backend has no use for.
    pub fn unused_options(&self) -> Vec<Warning> {
        let Some(backend) = self.backend else { return Vec::new() };
        let is_prebuilt = matches!(self.settings.source, Some(Source::Engine(_)));
        let is_unused = |about: &About| {
            about.backends.is_some_and(|users| {
                !users.contains(&backend) || is_prebuilt && !about.when_loading
            })
        };
        let unused = self.settings.options().into_iter().filter(|row| is_unused(&row.about));
        unused
            .map(|row| {
                WarningCode::UnusedOption.says(format!("`{}` has no effect on {backend}", row.name))
            })
            .collect()
    }
}
