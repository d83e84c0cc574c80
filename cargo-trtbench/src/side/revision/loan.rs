//! What an old revision is given from the user's tree, so that it can run today's bench file.

use std::fmt;
use std::path::PathBuf;

use trtbench_protocol::files;

/// One thing that the old side takes from today, so that a change in it is not seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loan {
    /// A bench file that compiled against the old code.
    Bench(PathBuf),
    /// A crate of the workspace that only tests and benches use.
    Crate(String),
    Feature(String),
    Profile(String),
    /// A variable in the `[env]` of cargo's configuration.
    Variable(String),
    /// A module or a data file of a bench.
    File(PathBuf),
}

impl fmt::Display for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bench(file) | Self::File(file) => write!(f, "`{}`", files::near(file)),
            Self::Crate(name) => write!(f, "crate `{name}`"),
            Self::Feature(name) => write!(f, "feature `{name}`"),
            Self::Profile(name) => write!(f, "profile `{name}`"),
            Self::Variable(name) => write!(f, "variable `{name}`"),
        }
    }
}
