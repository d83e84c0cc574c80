//! What an experiment asks of whatever measures for it. A test answers with scripted times.

use std::time::Duration;

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::error::{Error, Result};
use trtbench_runtime::client::Effort;

use crate::store::Row;

/// On a GPU, a process's median is as exact after this long as it needs to be...
const TIME_PER_PROCESS: Duration = Duration::from_millis(200);
/// ...if that is at least this many runs.
const FEWEST_RUNS: usize = 12;

/// Measures one benchmark, or the two sides of one.
pub trait Meter {
    /// Measures a wave of so many fresh processes on every side.
    fn measure(&mut self, processes: usize, workload: &Workload) -> Result<(), Failure>;

    /// All that has been measured so far.
    fn rows(&self) -> Measured;

    /// How far the outputs moved, where there are two sides with a model.
    fn outputs_moved(&self) -> Option<OutputChange>;

    /// The time since measuring could start.
    fn elapsed(&self) -> Duration;
}

pub struct Measured {
    pub old: Option<Row>,
    pub new: Row,
}

pub struct Failure {
    /// The old side is 0 where there are two.
    pub side: usize,
    pub error: Error,
}

/// What each process does.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub effort: Effort,
    /// The runs that the limits need.
    pub needed: usize,
    /// Whether a slow model gets fewer runs than `effort` has.
    pub by_time: bool,
    /// How often it times the whole call, copies included. The first of each side always does.
    pub host_runs: usize,
}

impl Workload {
    /// The runs of a process whose warm-up showed this `typical` time.
    pub fn runs(&self, typical: Option<Duration>) -> usize {
        let fit = typical
            .filter(|_| self.by_time)
            .map(|time| TIME_PER_PROCESS.div_duration_f64(time) as usize);
        fit.map_or(usize::MAX, |runs| runs.max(FEWEST_RUNS).max(self.needed))
            .min(self.effort.iterations)
    }
}
