//! Statistics over the times of single inferences: percentiles, the clock's resolution, and shifts
//! in the level of a run.

use crate::device::Clock;
use crate::record::Latency;

/// A percentile is reported only with this many samples above it. With fewer, it is mostly chance.
const MIN_SAMPLES_ABOVE: usize = 10;
/// The steps in which the event clocks of known GPUs tick, in nanoseconds, the coarsest first.
const KNOWN_CLOCK_STEPS: [f64; 5] = [1024.0, 1000.0, 512.0, 500.0, 32.0];

/// The quantile at `share` (0 to 1) of a sorted list, interpolated linearly. The list must not be
/// empty.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}

/// The median of the values, or `None` if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (!sorted.is_empty()).then(|| quantile(&sorted, 0.5))
}

fn sorted_times(nanos: &[u64]) -> Vec<f64> {
    let mut sorted: Vec<f64> = nanos.iter().map(|&time| time as f64).collect();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// How far rounding can move a time, in nanoseconds. CUDA reports times as `float` milliseconds.
fn rounding_error(nanos: f64) -> f64 {
    2.0 + nanos * f64::from(f32::EPSILON)
}

/// Whether a time is a whole number of clock steps, apart from rounding.
fn is_multiple_of(time: f64, step: f64) -> bool {
    let nearest_multiple = (time / step).round() * step;
    (time - nearest_multiple).abs() <= rounding_error(time)
}

/// The step (resolution) of the clock that measured these times, in nanoseconds, or `None` if
/// there are no times.
///
/// The step is the coarsest one of a known GPU that all times are multiples of. Failing that, it
/// is the smallest gap between two times, if a clock could have such a step.
pub fn clock_step(nanos: &[u64]) -> Option<f64> {
    let sorted = sorted_times(nanos);
    let shortest = *sorted.first()?;
    let tolerance = rounding_error(*sorted.last()?);
    let gaps = sorted.windows(2).map(|pair| pair[1] - pair[0]);
    let smallest_gap = gaps.filter(|&gap| gap > tolerance).fold(f64::INFINITY, f64::min);

    let fits_all_times = |&step: &f64| sorted.iter().all(|&time| is_multiple_of(time, step));
    let known_step = KNOWN_CLOCK_STEPS.into_iter().find(fits_all_times);
    let coarsest_step = KNOWN_CLOCK_STEPS[0];
    Some(match known_step {
        Some(step) if step <= smallest_gap + tolerance => step,
        _ if smallest_gap <= 2.0 * coarsest_step => smallest_gap,
        _ => coarsest_step.min(shortest),
    })
}

/// The median of times from a clock that ticks in steps, estimated more finely than one step.
///
/// A true time between two ticks is measured as one or the other, and more often as the nearer
/// one. So the numbers of samples on neighbouring ticks show where the true time lies.
fn median_between_steps(sorted: &[f64], step: f64) -> f64 {
    let middle = sorted[sorted.len() / 2];
    let count_below = |steps: f64| {
        let limit = middle + steps * step;
        sorted.partition_point(|&time| time < limit) as f64
    };
    let before_middle = count_below(-0.5);
    let through_middle = count_below(0.5);
    let on_middle = through_middle - before_middle;
    // The median's rank lies this many samples above the centre of the middle tick's samples.
    let rank_offset = (sorted.len() as f64 - before_middle - through_middle) / 2.0;
    let on_neighbour = if rank_offset > 0.0 {
        count_below(1.5) - through_middle
    } else {
        before_middle - count_below(-1.5)
    };
    let samples_per_step = (on_middle + on_neighbour) / 2.0;
    middle + step * rank_offset / samples_per_step
}

struct Quartiles {
    lower: f64,
    median: f64,
    upper: f64,
}

impl Quartiles {
    fn of(nanos: &[u64]) -> Self {
        let sorted = sorted_times(nanos);
        Self {
            lower: quantile(&sorted, 0.25),
            median: quantile(&sorted, 0.5),
            upper: quantile(&sorted, 0.75),
        }
    }

    /// The distance between two interquartile ranges, which is negative if they overlap.
    fn gap_to(&self, other: &Self) -> f64 {
        (self.lower - other.upper).max(other.lower - self.upper)
    }
}

/// Looks for a shift from one level to another in times that are in running order. Returns the
/// medians before and after the largest shift.
pub fn level_shift(nanos: &[u64], clock: Clock) -> Option<(f64, f64)> {
    const MIN_SAMPLES: usize = 24;
    const MIN_SAMPLES_PER_LEVEL: usize = 8;
    if nanos.len() < MIN_SAMPLES {
        return None;
    }
    let (min_relative_gap, min_gap_ns) = match clock {
        Clock::Wall => (0.2, 1000.0),
        Clock::CudaEvents => (0.005, 1.5 * clock_step(nanos)?.max(400.0)),
    };
    let eighth = nanos.len() / 8;
    let mut shifts = Vec::new();
    for eighths in 1..8 {
        let (earlier, later) = nanos.split_at(eighths * eighth);
        if earlier.len().min(later.len()) < MIN_SAMPLES_PER_LEVEL {
            continue;
        }
        let before = Quartiles::of(earlier);
        let after = Quartiles::of(later);
        // Random scatter alone does not separate the interquartile ranges of the two parts.
        if before.gap_to(&after) > (min_relative_gap * after.median).max(min_gap_ns) {
            shifts.push((before.median, after.median));
        }
    }
    let size = |(before, after): &(f64, f64)| (before - after).abs();
    shifts.into_iter().max_by(|a, b| size(a).total_cmp(&size(b)))
}

impl Latency {
    /// Summarises times from CUDA events, and estimates their median more finely than the clock's
    /// step. Returns `None` if there are no times.
    pub fn of_events(nanos: &[u64]) -> Option<Self> {
        let plain = Self::of(nanos)?;
        let step = clock_step(nanos)?;
        let sorted = sorted_times(nanos);
        let is_on_median_tick = |&&time: &&f64| (time - plain.p50).abs() <= step / 2.0 + 1.0;
        let on_median_tick = sorted.iter().filter(is_on_median_tick).count();
        if on_median_tick < 3 || step < 1.0 {
            return Some(plain);
        }
        let p50 = median_between_steps(&sorted, step).round().clamp(plain.min, plain.max);
        let at_least_median = |percentile: Option<f64>| percentile.map(|time| time.max(p50));
        Some(Self {
            p50,
            p80: at_least_median(plain.p80),
            p90: at_least_median(plain.p90),
            p95: at_least_median(plain.p95),
            p99: at_least_median(plain.p99),
            p99_9: at_least_median(plain.p99_9),
            ..plain
        })
    }

    /// Summarises times in nanoseconds, or returns `None` if there are none.
    pub fn of(nanos: &[u64]) -> Option<Self> {
        let sorted = sorted_times(nanos);
        let min = *sorted.first()?;
        let max = *sorted.last()?;
        let count = sorted.len();
        let mean = sorted.iter().sum::<f64>() / count as f64;
        let squares: f64 = sorted.iter().map(|time| (time - mean).powi(2)).sum();
        let percentile = |per_mille: usize| {
            let has_enough_above = count * (1000 - per_mille) >= MIN_SAMPLES_ABOVE * 1000;
            has_enough_above.then(|| quantile(&sorted, per_mille as f64 / 1000.0).round())
        };
        Some(Self {
            min,
            mean: mean.round(),
            p50: quantile(&sorted, 0.5).round(),
            p80: percentile(800),
            p90: percentile(900),
            p95: percentile(950),
            p99: percentile(990),
            p99_9: percentile(999),
            max,
            stddev: (count > 1).then(|| (squares / (count - 1) as f64).sqrt().round()),
        })
    }

    /// The standard deviation as a share of the mean.
    pub fn spread(&self) -> Option<f64> {
        let stddev = self.stddev?;
        (self.mean > 0.0).then(|| stddev / self.mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_needs_ten_samples_above_it() {
        let of = |count: u64| Latency::of(&(0..count).collect::<Vec<_>>()).unwrap();
        assert_eq!((of(50).p80, of(50).p90), (Some(39.0), None));
        assert_eq!((of(999).p99, of(1000).p99, of(1000).p99_9), (None, Some(989.0), None));
        assert_eq!(of(10_001).p99_9, Some(9990.0));
        assert_eq!((of(1).p50, of(1).stddev), (0.0, None));
        assert_eq!(Latency::of(&[]), None);
    }

    /// Measures `time` repeatedly from random moments, on a clock that ticks every `step`.
    fn readings(time: f64, step: f64) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..2000).map(|_| ((time / step + random.f64()).floor() * step).round() as u64).collect()
    }

    #[test]
    fn the_step_is_found_and_the_median_lies_between_steps() {
        for step in [31.25, 32.0, 500.0, 1024.0] {
            for time in [18_020.0, 20_100.0, 20_480.0, 20_800.0, 300_333.0] {
                let times = readings(time, step);
                let found = clock_step(&times).unwrap();
                let varies = times.iter().any(|&other| other != times[0]);
                if varies {
                    assert!((found - step).abs() <= 1.0, "{found} {step}");
                } else {
                    assert!(found >= step, "{found} {step}");
                }
                let p50 = Latency::of_events(&times).unwrap().p50;
                assert!((p50 - time).abs() <= 0.04 * step + 1.0, "{p50} for {time} at {step}");
            }
        }
    }

    #[test]
    fn a_step_in_the_times_is_told_from_scatter() {
        let noisy = |level: fn(u64) -> u64| -> Vec<u64> {
            (0..200).map(|run| level(run) + run * 7919 % 31 * 32).collect()
        };
        assert_eq!(level_shift(&noisy(|_| 348_000), Clock::CudaEvents), None);
        let stepped = noisy(|run| if run < 60 { 356_000 } else { 348_000 });
        let (before, after) = level_shift(&stepped, Clock::CudaEvents).unwrap();
        assert!(before > 355e3 && after < 350e3);
    }

    #[test]
    fn spread_is_the_relative_standard_deviation() {
        let latency = Latency::of(&[1100, 900, 1000]).unwrap();
        assert_eq!((latency.min, latency.p50, latency.max), (900.0, 1000.0, 1100.0));
        assert_eq!(latency.spread(), Some(0.1));
    }
}
