//! Warms up until the times settle.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::record::Clock;
use crate::stats::median;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warmup {
    /// At least `runs`, then until the times settle or `cap` has passed.
    Settle {
        runs: usize,
        cap: Duration,
    },
    Runs(usize),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Warmed {
    pub runs: usize,
    /// Whether the times were still moving when the cap was reached.
    pub unsettled: bool,
}

impl Warmup {
    /// Calls `sample`, which times up to so many runs within about so long, as often as needed.
    pub fn run(
        self,
        clock: Clock,
        mut sample: impl FnMut(usize, Duration) -> Result<Vec<u64>>,
    ) -> Result<Warmed> {
        let began = Instant::now();
        let mut times = Vec::new();
        loop {
            let runs = times.len();
            let (count, cap) = match self {
                Self::Runs(count) => (count.saturating_sub(runs), Duration::MAX),
                Self::Time(duration) => (usize::MAX, duration),
                Self::Settle { runs: least, cap } if runs < least => (least - runs, cap),
                Self::Settle { cap, .. } if settled(&times, clock) == Some(true) => (0, cap),
                Self::Settle { cap, .. } => (runs / 4 + 1, cap),
            };
            let left = cap.saturating_sub(began.elapsed());
            if count == 0 || left.is_zero() {
                let unsettled =
                    matches!(self, Self::Settle { .. }) && settled(&times, clock) == Some(false);
                return Ok(Warmed { runs, unsettled });
            }
            times.extend(sample(count, left)?.into_iter().map(|time| time as f64));
        }
    }
}

/// Whether the last two quarters of the times agree; `None` with too few to tell.
fn settled(times: &[f64], clock: Clock) -> Option<bool> {
    let quarter = Some(times.len() / 4).filter(|&quarter| quarter >= 2)?;
    let mut medians = times.rchunks(quarter).map(|chunk| median(chunk.iter().copied()));
    let (last, before) = (medians.next()??, medians.next()??);
    let share = if clock == Clock::Wall { 0.05 } else { 0.002 };
    // Events tick in steps of 32 ns, which a tiny kernel cannot settle below.
    Some((last - before).abs() <= (share * last).max(100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warm(cap: Duration, script: impl Fn(u64) -> u64) -> Warmed {
        let mut runs = 0..;
        let sample =
            |count, _| Ok(runs.by_ref().take(count).map(|run| script(run) * 1000).collect());
        Warmup::Settle { runs: 100, cap }.run(Clock::CudaEvents, sample).unwrap()
    }

    #[test]
    fn steady_times_end_at_the_minimum() {
        assert_eq!(warm(Duration::MAX, |_| 300).runs, 100);
    }

    #[test]
    fn a_slow_ramp_is_waited_out() {
        let warmed = warm(Duration::MAX, |run| 300 + 600_u64.saturating_sub(run));
        assert!((600..2000).contains(&warmed.runs) && !warmed.unsettled, "{warmed:?}");
    }

    #[test]
    fn endless_drift_is_reported() {
        assert!(warm(Duration::from_millis(200), |run| 300 + run).unsettled);
    }
}
