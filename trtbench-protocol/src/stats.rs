//! Statistics over the times of single inferences: percentiles and the clock's resolution.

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

/// Converts times in nanoseconds to floats, in ascending order.
pub fn sorted_times(nanos: &[u64]) -> Vec<f64> {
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

impl Latency {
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
    fn the_step_of_the_clock_is_found() {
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
            }
        }
    }

    #[test]
    fn a_summary_has_the_range_the_median_and_the_standard_deviation() {
        let latency = Latency::of(&[1100, 900, 1000]).unwrap();
        assert_eq!((latency.min, latency.p50, latency.max), (900.0, 1000.0, 1100.0));
        assert_eq!(latency.stddev, Some(100.0));
    }
}
