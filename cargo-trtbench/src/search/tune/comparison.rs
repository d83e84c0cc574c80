//! The result of timing two candidates in turns, and the rule for when to time them again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::{Spec, Task};

use crate::store::Verdict;

/// A speed-up of twice the winning limit is too large to lose because the machine was busy.
const PROMISING_SPEED_UP: f64 = 1.02;
/// How long the first comparison of two candidates may take.
const FIRST_TIME: Duration = Duration::from_secs(12);
/// How long the second comparison of a promising candidate may take.
const SECOND_TIME: Duration = Duration::from_secs(36);
/// The second comparison runs at least this many processes a side, for a narrower interval.
const SECOND_PROCESSES: u8 = 12;

/// A candidate must be faster by more than this limit to win. A decoder's time is that of a token.
pub fn winning_limit(spec: &Spec) -> &'static str {
    if spec.settings.accuracy.task == Some(Task::Generation) {
        "tokens-per-second=-1%"
    } else {
        "p50=+1%"
    }
}

/// The median times of two candidates, and the verdict on the change from the old to the new one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SpeedComparison {
    pub old_ns: f64,
    pub new_ns: f64,
    pub verdict: Verdict,
}

impl SpeedComparison {
    /// How many times as fast the new candidate is as the old one.
    pub fn speed_up(self) -> f64 {
        self.old_ns / self.new_ns
    }

    /// Whether the new candidate is shown to be faster.
    pub fn is_faster(self) -> bool {
        self.verdict == Verdict::Improved
    }

    /// Whether the new candidate looks faster, but the times were too unsteady to show it.
    pub fn is_undecided(self) -> bool {
        !self.is_faster() && self.old_ns > PROMISING_SPEED_UP * self.new_ns
    }
}

/// Compares two candidates, and does so again for longer if the first result is undecided.
/// `compare` is given its time and the least number of processes.
///
/// Also returns whether a later search may reuse the result. A hurried or undecided comparison
/// must not be reused.
pub fn compare_with_retry(
    time_left: impl Fn() -> Duration,
    compare: impl Fn(Duration, Option<u8>) -> Result<SpeedComparison>,
) -> Result<(SpeedComparison, bool)> {
    let time = FIRST_TIME.min(time_left());
    let mut comparison = compare(time, None)?;
    if comparison.is_undecided() && time_left() >= SECOND_TIME {
        comparison = compare(SECOND_TIME, Some(SECOND_PROCESSES))?;
    }
    let is_reusable = time == FIRST_TIME && !comparison.is_undecided();
    Ok((comparison, is_reusable))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::store::Verdict::{Improved, Inconclusive, Unchanged};

    /// Returns whether the new candidate wins, whether the result may be reused, and the seconds
    /// that each comparison was given.
    fn compared(speed_up: f64, verdicts: &[Verdict], seconds_left: u64) -> (bool, bool, Vec<u64>) {
        let given = RefCell::new(Vec::new());
        let compare = |time: Duration, _| {
            let verdict = verdicts[given.borrow().len()];
            given.borrow_mut().push(time.as_secs());
            Ok(SpeedComparison { old_ns: speed_up, new_ns: 1.0, verdict })
        };
        let time_left = || Duration::from_secs(seconds_left - given.borrow().iter().sum::<u64>());
        let (comparison, is_reusable) = compare_with_retry(time_left, compare).unwrap();
        (comparison.is_faster(), is_reusable, given.take())
    }

    #[test]
    fn a_promising_candidate_gets_a_second_and_longer_comparison() {
        assert_eq!(compared(1.28, &[Improved], 100), (true, true, vec![12]));
        assert_eq!(compared(1.28, &[Inconclusive, Improved], 100), (true, true, vec![12, 36]));
        assert_eq!(compared(1.03, &[Unchanged, Improved], 100), (true, true, vec![12, 36]));
        assert_eq!(compared(1.01, &[Inconclusive], 100), (false, true, vec![12]));
    }

    #[test]
    fn a_hurried_or_undecided_comparison_is_not_cached() {
        assert_eq!(compared(1.28, &[Inconclusive; 2], 60), (false, false, vec![12, 36]));
        assert_eq!(compared(1.28, &[Inconclusive], 30), (false, false, vec![12]));
        assert_eq!(compared(1.01, &[Inconclusive], 5), (false, false, vec![5]));
    }
}
