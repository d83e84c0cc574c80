//! Works out which input sets a worker of an earlier release has timed.

use crate::record::Samples;

/// Fills in the input set of each run, for a worker that does not report them.
///
/// Such a worker takes the `held_sets` in their stored order, whatever it is asked for, so they
/// follow from its number of `earlier_runs`. A worker that gives up the gate drops an unknown number
/// of runs, so the sets of ungated runs stay unknown.
pub fn fill_in_sets(samples: &mut Samples, earlier_runs: usize, held_sets: usize) {
    if samples.sets.is_empty() && !samples.ungated && held_sets > 0 {
        let runs = earlier_runs..earlier_runs + samples.times.len();
        samples.sets = runs.map(|run| run % held_sets).collect();
    }
}
