//! Collects the time of each input set, process by process.

use trtbench_protocol::stats::median;

use crate::store::SetTimes;

/// The times of the input sets on one side.
pub struct SetTimesSoFar {
    /// For each set, its median in each process that timed it, in nanoseconds.
    medians: Vec<Vec<f64>>,
}

impl SetTimesSoFar {
    pub fn new(sets: usize) -> Self {
        Self { medians: vec![Vec::new(); sets] }
    }

    /// Adds the runs of one process, each as its set and its nanoseconds. Returns the time of all
    /// sets together, if there are several and the process timed each.
    pub fn add_process(&mut self, runs: impl Iterator<Item = (usize, u64)>) -> Option<f64> {
        let mut times = vec![Vec::new(); self.medians.len()];
        for (set, time) in runs {
            times.get_mut(set)?.push(time as f64);
        }
        let of_sets: Vec<Option<f64>> = times.into_iter().map(lower_median).collect();
        for (medians, &time) in self.medians.iter_mut().zip(&of_sets) {
            medians.extend(time);
        }
        if of_sets.len() > 1 { of_sets.into_iter().sum() } else { None }
    }

    /// The number of sets that any process has timed.
    pub fn timed(&self) -> usize {
        self.medians.iter().filter(|medians| !medians.is_empty()).count()
    }

    /// The times of all sets, if there are several and each was timed. `files` names the sets.
    pub fn summary(&self, files: &[String]) -> Option<SetTimes> {
        if self.medians.len() <= 1 {
            return None;
        }
        let mut summary = SetTimes { files: files.to_vec(), ..SetTimes::default() };
        let mut delayed = 0;
        let mut all = 0;
        for medians in &self.medians {
            let fastest = medians.iter().copied().reduce(f64::min)?;
            summary.typical_ns.push(median(medians.iter().copied())? as u64);
            summary.fastest_ns.push(fastest as u64);
            delayed +=
                medians.iter().filter(|&&time| time > SetTimes::FAR_SLOWER * fastest).count();
            all += medians.len();
        }
        Some(SetTimes { delayed: delayed as f64 / all as f64, ..summary })
    }
}

/// Of the two middle times, this takes the shorter, so that one stall in two runs does not count.
fn lower_median(mut times: Vec<f64>) -> Option<f64> {
    times.sort_by(f64::total_cmp);
    times.get(times.len().checked_sub(1)? / 2).copied()
}

impl SetTimes {
    /// The time of all sets together, in nanoseconds.
    pub(super) fn pass_ns(&self) -> f64 {
        self.typical_ns.iter().sum::<u64>() as f64
    }
}
