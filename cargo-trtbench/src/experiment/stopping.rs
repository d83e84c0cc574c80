//! Decides when a benchmark has had enough waves of processes.
//!
//! A *look* is one evaluation of the verdict, between two waves.

use std::time::Duration;

use super::schedule::PER_WAVE;

/// How long one benchmark is measured for a clear verdict, unless the user says otherwise.
pub const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_LOOKS: usize = 10;
/// The looks allowed against a stored baseline of few processes. The baseline's own spread bounds
/// the confidence interval, so many more processes than it had are no use.
const LOOKS_AGAINST_STORED: usize = 4;

/// The stopping rule of one benchmark.
pub struct Stopping {
    /// The most looks that an undecided verdict gets.
    max_looks: usize,
    max_time: Duration,
}

/// The state of an experiment at one look.
#[derive(Clone, Copy)]
pub struct Progress {
    /// Which look at the results this is, from 1.
    pub look: usize,
    /// Whether more processes could still change the verdict.
    pub undecided: bool,
    /// Whether the results will be a baseline, and are too unsteady for their limit.
    pub wants_steadier: bool,
    /// The time that all waves have taken.
    pub spent: Duration,
    /// The time that the latest wave took.
    pub last_wave: Duration,
}

impl Stopping {
    /// `stored_processes` is the number of processes in the stored baseline. It is ignored if the
    /// old side is measured `live`.
    pub fn new(stored_processes: usize, live: bool, max_time: Duration) -> Self {
        let max_looks = if live {
            MAX_LOOKS
        } else {
            stored_processes.div_ceil(PER_WAVE).clamp(LOOKS_AGAINST_STORED, MAX_LOOKS)
        };
        Self { max_looks, max_time }
    }

    /// Whether another wave is both useful and expected to fit in the time limit.
    pub fn wants_another_wave(&self, progress: Progress) -> bool {
        let for_verdict = progress.undecided && progress.look < self.max_looks;
        let for_baseline = progress.wants_steadier && progress.look < MAX_LOOKS;
        let has_time = progress.spent + progress.last_wave < self.max_time;
        (for_verdict || for_baseline) && has_time
    }
}
