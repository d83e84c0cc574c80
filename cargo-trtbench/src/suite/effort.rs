//! How much to measure, as the flags or a model's option file ask for it.

use std::ops::RangeInclusive;
use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::units::parse_duration;
use trtbench_runtime::client::{Effort, Warmup};

/// The numbers of timed runs that can be asked for.
pub const ITERATIONS: RangeInclusive<u32> = 1..=10_000_000;

/// How much to measure. The experiment chooses each setting that is `None`.
#[derive(Clone, Default)]
pub struct EffortSettings {
    /// The timed runs in each process.
    pub iterations: Option<u32>,
    pub warmup: Option<Warmup>,
    pub quick: bool,
    /// The least number of fresh processes.
    pub processes: Option<u8>,
    pub profile_layers: bool,
}

impl EffortSettings {
    /// Fills each unset setting from `own`, the settings in a model's option file. `quick`
    /// overrules the model's numbers of runs.
    pub fn or(&self, own: Option<&Self>) -> Self {
        let Some(own) = own else { return self.clone() };
        let own_runs = if self.quick { self } else { own };
        Self {
            iterations: self.iterations.or(own_runs.iterations),
            warmup: self.warmup.or(own_runs.warmup),
            quick: self.quick || own.quick,
            processes: self.processes.or(own.processes),
            profile_layers: self.profile_layers || own.profile_layers,
        }
    }

    /// The warm-up and the timed runs of a benchmark that is measured in a single process.
    pub fn effort(&self) -> Effort {
        let usual = if self.quick { Effort::QUICK } else { Effort::FULL };
        let warmup = self.warmup.unwrap_or(usual.warmup);
        match self.iterations {
            Some(count) => Effort { warmup, iterations: count as usize, cap: Duration::MAX },
            None => Effort { warmup, ..usual },
        }
    }
}

/// Reads a warm-up that is written as a number of runs or as a duration.
pub fn parse_warmup(text: &str) -> Result<Warmup> {
    text.parse().map(Warmup::Runs).or_else(|_| parse_duration(text).map(Warmup::Time))
}
