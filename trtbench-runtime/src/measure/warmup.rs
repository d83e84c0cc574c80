//! Warms a benchmark up until its times settle.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::stats::{clock_step, median};

/// How long an idle GPU must be under load to reach its full speed.
///
/// The GPU speeds up in steps, and the times look settled between the steps. Load from any process
/// counts. On an H100, the last step comes after about 0.25 s.
pub const CARD_WARM_UP: Duration = Duration::from_millis(400);
/// On a GPU, a warm-up that has lasted this long does not need its minimum number of runs.
const ENOUGH_GPU_TIME: Duration = Duration::from_millis(100);

/// The rule that ends a warm-up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warmup {
    /// Makes at least `runs` runs, and goes on until the times settle or `cap` has passed.
    Settle { runs: usize, cap: Duration },
    /// Makes exactly this many runs.
    Runs(usize),
    /// Runs for this long.
    Time(Duration),
}

/// The result of a warm-up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Warmed {
    pub runs: usize,
    /// Whether the times were still moving when the cap was reached.
    pub unsettled: bool,
    /// The median time of the runs, if there were any.
    pub typical: Option<Duration>,
}

impl Warmup {
    /// Warms up by calling `sample(count, limit)` as often as needed. That function times up to
    /// `count` runs within about `limit`, and returns their nanoseconds.
    ///
    /// `card_warm_up` is the part of [`CARD_WARM_UP`] that no other process has covered.
    pub fn run(
        self,
        clock: Clock,
        card_warm_up: Duration,
        mut sample: impl FnMut(usize, Duration) -> Result<Vec<u64>>,
    ) -> Result<Warmed> {
        let began = Instant::now();
        let mut times = Vec::<u64>::new();
        loop {
            let passed = began.elapsed().max(Duration::from_nanos(times.iter().sum()));
            let (count, deadline) = self.next_step(&times, passed, clock, card_warm_up);
            let time_left = deadline.saturating_sub(passed);
            if count == 0 || time_left.is_zero() {
                break;
            }
            times.extend(sample(count, time_left)?);
        }
        let should_settle = matches!(self, Self::Settle { .. });
        Ok(Warmed {
            runs: times.len(),
            unsettled: should_settle && have_settled(&times, clock) == Some(false),
            typical: median_ns(&times).map(|nanos| Duration::from_nanos(nanos as u64)),
        })
    }

    /// Returns how many more runs to ask for, and their deadline from the start of the warm-up.
    fn next_step(
        self,
        times: &[u64],
        passed: Duration,
        clock: Clock,
        card_warm_up: Duration,
    ) -> (usize, Duration) {
        let done = times.len();
        let (min_runs, cap) = match self {
            Self::Runs(count) => return (count.saturating_sub(done), Duration::MAX),
            Self::Time(duration) => return (usize::MAX, duration),
            Self::Settle { runs, cap } => (runs, cap),
        };
        let enough_time = if clock == Clock::CudaEvents { ENOUGH_GPU_TIME } else { Duration::MAX };
        if passed < card_warm_up {
            (usize::MAX, card_warm_up)
        } else if done < min_runs && passed < enough_time {
            (min_runs - done, cap.min(enough_time))
        } else if have_settled(times, clock) == Some(true) {
            (0, cap)
        } else {
            (done / 4 + 1, cap + card_warm_up)
        }
    }
}

/// Whether the medians of the last two quarters of the times agree. Returns `None` if there are too
/// few times to tell.
fn have_settled(times: &[u64], clock: Clock) -> Option<bool> {
    let quarter = times.len() / 4;
    if quarter < 2 {
        return None;
    }
    let mut quarters = times.rchunks(quarter);
    let last = median_ns(quarters.next()?)?;
    let previous = median_ns(quarters.next()?)?;
    let allowed_ns = match clock {
        Clock::Wall => 0.05 * last,
        // The times of a tiny kernel cannot agree more closely than one step of the clock.
        Clock::CudaEvents => (0.002 * last).max(clock_step(times)? + 2.0),
    };
    Some((last - previous).abs() <= allowed_ns.max(100.0))
}

fn median_ns(times: &[u64]) -> Option<f64> {
    median(times.iter().map(|&time| time as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Warmup = Warmup::Settle { runs: 100, cap: Duration::from_secs(3) };

    /// Warms up on scripted times. `script` gives the microseconds of each run.
    fn warm(warmup: Warmup, card_warm_up: Duration, script: impl Fn(u64) -> u64) -> Warmed {
        let mut runs = 0..;
        let sample = |count, limit: Duration| {
            let mut times = Vec::new();
            while times.len() < count && times.iter().sum::<u64>() < limit.as_nanos() as u64 {
                times.extend(runs.next().map(|run| script(run) * 1000));
            }
            Ok(times)
        };
        warmup.run(Clock::CudaEvents, card_warm_up, sample).unwrap()
    }

    #[test]
    fn steady_times_on_a_busy_card_end_at_the_least_runs_or_time() {
        assert_eq!(warm(FULL, Duration::ZERO, |_| 300).runs, 100);
        assert_eq!(warm(FULL, Duration::ZERO, |_| 10_000).runs, 10);
    }

    #[test]
    fn the_plateaus_of_an_idle_card_are_waited_out_even_in_a_quick_run() {
        let plateaus = |run| [358, 352, 352, 347][(run as usize / 200).min(3)];
        for warmup in [FULL, Warmup::Settle { runs: 10, cap: Duration::from_millis(300) }] {
            let warmed = warm(warmup, CARD_WARM_UP, plateaus);
            assert!((600..2000).contains(&warmed.runs) && !warmed.unsettled, "{warmed:?}");
        }
    }

    #[test]
    fn a_slow_ramp_is_waited_out() {
        let warmed = warm(FULL, Duration::ZERO, |run| 300 + 600_u64.saturating_sub(run));
        assert!((600..2000).contains(&warmed.runs) && !warmed.unsettled, "{warmed:?}");
    }

    #[test]
    fn endless_drift_is_reported() {
        assert!(warm(FULL, CARD_WARM_UP, |run| 300 + run).unsettled);
    }
}
