//! Statistics over the timed runs of a benchmark: a median finer than the clock's step, the
//! spread, and shifts in the level of the times.

use trtbench_protocol::device::Clock;
use trtbench_protocol::record::Latency;
use trtbench_protocol::stats::{clock_step, quantile, sorted_times};

/// The standard deviation as a share of the mean.
pub fn spread(latency: &Latency) -> Option<f64> {
    let stddev = latency.stddev?;
    (latency.mean > 0.0).then(|| stddev / latency.mean)
}

/// Summarises times from CUDA events, and estimates their median more finely than the clock's
/// step. Returns `None` if there are no times.
pub fn event_latency(nanos: &[u64]) -> Option<Latency> {
    let plain = Latency::of(nanos)?;
    let step = clock_step(nanos)?;
    let sorted = sorted_times(nanos);
    let is_on_median_tick = |&&time: &&f64| (time - plain.p50).abs() <= step / 2.0 + 1.0;
    let on_median_tick = sorted.iter().filter(is_on_median_tick).count();
    if on_median_tick < 3 || step < 1.0 {
        return Some(plain);
    }
    let p50 = median_between_steps(&sorted, step).round().clamp(plain.min, plain.max);
    let at_least_median = |percentile: Option<f64>| percentile.map(|time| time.max(p50));
    Some(Latency {
        p50,
        p80: at_least_median(plain.p80),
        p90: at_least_median(plain.p90),
        p95: at_least_median(plain.p95),
        p99: at_least_median(plain.p99),
        p99_9: at_least_median(plain.p99_9),
        ..plain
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_lies_between_the_steps_of_the_clock() {
        for step in [31.25, 32.0, 500.0, 1024.0] {
            for time in [18_020.0, 20_100.0, 20_480.0, 20_800.0, 300_333.0] {
                // Each run starts at a random moment between two ticks.
                let mut random = fastrand::Rng::with_seed(1);
                let measure = |_| (f64::floor(time / step + random.f64()) * step).round() as u64;
                let times: Vec<u64> = (0..2000).map(measure).collect();
                let p50 = event_latency(&times).unwrap().p50;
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
        assert_eq!(spread(&Latency::of(&[1100, 900, 1000]).unwrap()), Some(0.1));
    }
}
