//! A bench target that was not compiled, because its `required-features` were off.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::row::Identity;

/// A bench target whose `required-features` were off, so that none of its benchmarks ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LeftOut {
    /// The package that has the target.
    pub package: String,
    /// The name of the bench target.
    pub target: String,
    /// The features that were off, as `--features` takes them.
    pub features: Vec<String>,
}

impl LeftOut {
    pub fn holds(&self, benchmark: &Identity) -> bool {
        benchmark.package.as_ref() == Some(&self.package)
            && benchmark.target.as_ref() == Some(&self.target)
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the bench target `{}` is left out, since its required-features need `--features {}`",
            self.target,
            self.features.join(",")
        )
    }
}
