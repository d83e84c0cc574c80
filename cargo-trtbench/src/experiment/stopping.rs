//! When a benchmark has had enough waves of processes.

use std::time::Duration;

use super::schedule::PER_WAVE;

/// How long one benchmark is measured for a clear verdict, unless the user says otherwise.
pub const MAX_TIME: Duration = Duration::from_secs(60);
const MOST_WAVES: usize = 10;
/// A stored baseline's own spread bounds the interval, so many more processes than it had are no use.
const WAVES_AGAINST_STORED: usize = 4;

pub struct Stopping {
    /// The most looks that an open verdict gets.
    looks: usize,
    max_time: Duration,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// Which look at the results this is, from 1.
    pub look: usize,
    /// Whether more processes could still change the verdict.
    pub open: bool,
    /// Whether the results will be a baseline, and are too unsteady for their limit.
    pub wants_steadier: bool,
    pub spent: Duration,
    pub last_wave: Duration,
}

impl Stopping {
    pub fn new(stored_processes: usize, live: bool, max_time: Duration) -> Self {
        let against_stored =
            stored_processes.div_ceil(PER_WAVE).clamp(WAVES_AGAINST_STORED, MOST_WAVES);
        Self { looks: if live { MOST_WAVES } else { against_stored }, max_time }
    }

    pub fn goes_on(&self, now: Progress) -> bool {
        let wanted =
            now.open && now.look < self.looks || now.wants_steadier && now.look < MOST_WAVES;
        wanted && now.spent + now.last_wave < self.max_time
    }
}
