//! The interface between an experiment and whatever measures for it. The real meter starts
//! processes, and a test's meter answers with scripted times.

use std::time::Duration;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, Result};
use trtbench_runtime::client::Effort;

use super::sides::SideId;
use crate::store::Row;
use crate::verdict::SideDifference;

/// On a GPU, timing for this long makes a process's median as exact as a comparison needs.
const TIME_PER_PROCESS: Duration = Duration::from_millis(200);
/// The fewest runs that a process's median needs, however slow the model is.
const MIN_RUNS: usize = 12;
/// The host stalls now and then. With this many passes, a stall moves no input set's median.
const MIN_PASSES_ON_HOST: usize = 3;

/// Measures one benchmark, or the two sides of one.
pub trait Meter {
    /// Measures one wave, with this number of fresh processes on each side.
    fn measure(&mut self, processes: usize, workload: &Workload) -> Result<(), Failure>;

    /// The rows of everything that has been measured so far.
    fn rows(&self) -> Measured;

    /// How the outputs differ between the sides, if there are two sides with outputs.
    fn output_change(&self) -> Option<SideDifference>;

    /// The time since measuring could start.
    fn elapsed(&self) -> Duration;
}

/// The row of each side.
pub struct Measured {
    pub old: Option<Row>,
    pub new: Row,
}

/// An error, with the side that caused it.
pub struct Failure {
    pub side: SideId,
    pub error: Error,
}

/// Returns a function for `map_err` that attributes an error to `side`.
pub fn blame(side: SideId) -> impl FnOnce(Error) -> Failure {
    move |error| Failure { side, error }
}

/// How much each process measures.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub effort: Effort,
    /// The runs that each process must time for the limits to be checked, such as 1000 for p99.
    pub runs_for_limits: usize,
    /// Whether a slow model gets fewer runs than `effort` asks for.
    pub fewer_runs_if_slow: bool,
    /// How many end-to-end calls, copies included, each process times. The first process of each
    /// side times some even if this is 0.
    pub host_runs: usize,
    /// Where times are checked or stored, each process must time every input set. It gets this much
    /// more time for the sets that its ordinary runs did not reach.
    pub pass_time: Option<Duration>,
    /// How long a process may repeat its call to tell a leak from a cache that is still filling.
    pub growth_time: Duration,
    /// Whether each process must load while no other does, since a limit is on its first result.
    pub loads_alone: bool,
}

impl Workload {
    /// Raises `runs` to whole passes over so many input sets, so that each set weighs the same. A
    /// number of runs that the user chose has no time cap, and stays.
    pub fn in_whole_passes(&self, runs: usize, sets: usize, clock: Clock) -> usize {
        let may_raise = self.pass_time.is_some() && self.effort.cap < Duration::MAX;
        let min_passes = if clock == Clock::Wall { MIN_PASSES_ON_HOST } else { 1 };
        if may_raise { runs.div_ceil(sets).max(min_passes) * sets } else { runs }
    }

    /// The number of runs for a process whose warm-up showed this `typical` time.
    pub fn runs(&self, typical: Option<Duration>) -> usize {
        match typical {
            Some(time) if self.fewer_runs_if_slow => {
                let runs_that_fit = TIME_PER_PROCESS.div_duration_f64(time) as usize;
                runs_that_fit.max(MIN_RUNS).max(self.runs_for_limits).min(self.effort.iterations)
            }
            _ => self.effort.iterations,
        }
    }
}
