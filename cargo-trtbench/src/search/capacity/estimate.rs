//! Finds the rate at which a noisy share of late requests reaches what is allowed, with its range.

use std::collections::HashMap;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The chance that the truth lies beyond one given end of a range.
const RISK: f64 = 0.005;
/// Rates are found to within this factor.
const PRECISION: f64 = 1.005;
/// Below this share of the peak throughput, queueing is not what breaks a bound.
const LOWEST_LOAD: f64 = 0.01;

/// A mean with Student's confidence interval.
#[derive(Clone, Copy)]
pub struct Mean {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Mean {
    /// The mean of at least two values.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values: Vec<f64> = values.collect();
        let count = values.len() as f64;
        let student = StudentsT::new(0.0, 1.0, count - 1.0).expect("there are several values");
        let margin = student.inverse_cdf(1.0 - RISK) * values.iter().std_dev() / count.sqrt();
        let value = values.mean();
        Self { value, low: value - margin, high: value + margin }
    }
}

/// Two close rates, between which a bound stops being kept.
pub struct Crossing {
    /// A rate that keeps the bound, or 0 if none does.
    pub below: f64,
    pub above: f64,
}

/// Finds where `keeps_bound` turns false. It steps outwards from `start` before it bisects, since
/// recorded times hold best near the rate at which they were recorded.
pub fn crossing(start: f64, peak_rate: f64, mut keeps_bound: impl FnMut(f64) -> bool) -> Crossing {
    let lowest = LOWEST_LOAD * peak_rate;
    // The peak throughput is one short measurement, so it is no hard ceiling.
    let highest = 4.0 * peak_rate;
    let mut below = 0.0;
    let mut above = f64::INFINITY;
    let mut rate = start.clamp(lowest, highest);
    let mut step = PRECISION.powi(8);
    loop {
        if keeps_bound(rate) {
            below = rate;
        } else {
            above = rate;
        }
        if above <= lowest || below >= highest || above <= PRECISION * below {
            return Crossing { below, above: above.min(highest) };
        }
        rate = if below == 0.0 {
            (above / step).max(lowest)
        } else if above.is_infinite() {
            (below * step).min(highest)
        } else {
            (below * above).sqrt()
        };
        step *= step;
    }
}

/// The confidence interval of a capacity, in requests per second.
pub struct Range {
    pub lower: f64,
    pub upper: f64,
    /// Whether the ends are within a factor of two, or no rate keeps the bound.
    pub is_narrow: bool,
}

/// The rates near `start` at which the two ends of the interval of `late_share` reach `allowed`.
pub fn range(start: f64, peak_rate: f64, allowed: f64, late_share: impl Fn(f64) -> Mean) -> Range {
    let mut known = HashMap::new();
    let mut crossing_of = |end: fn(Mean) -> f64| {
        crossing(start, peak_rate, |rate| {
            end(*known.entry(rate.to_bits()).or_insert_with(|| late_share(rate))) <= allowed
        })
    };
    let lower = crossing_of(|mean| mean.high).below;
    let top = crossing_of(|mean| mean.low);
    Range { lower, upper: top.above, is_narrow: top.below <= 2.0 * lower }
}
