//! How a command ended, and the exit code for that. Wrong usage is clap's 2.

use std::process::ExitCode;

/// In rising order: when several apply, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Fine,
    Inconclusive,
    /// A regression or a broken limit.
    Regressed,
    Failed,
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        Self::from(match outcome {
            Outcome::Fine => 0,
            Outcome::Failed => 1,
            Outcome::Regressed => 3,
            Outcome::Inconclusive => 4,
        })
    }
}
