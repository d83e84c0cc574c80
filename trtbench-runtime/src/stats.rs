//! Summarises per-inference times.

use crate::record::Latency;

/// A percentile is given only with this many samples above it; fewer make it one run's luck.
const SUPPORT: usize = 10;

/// The value at `share` of a sorted, non-empty list, between its neighbours.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (!sorted.is_empty()).then(|| quantile(&sorted, 0.5))
}

impl Latency {
    /// `None` without samples.
    pub fn of(nanos: &[u64]) -> Option<Self> {
        let mut sorted: Vec<f64> = nanos.iter().map(|&time| time as f64).collect();
        sorted.sort_by(f64::total_cmp);
        let (min, max, count) = (*sorted.first()?, *sorted.last()?, sorted.len());
        let mean = sorted.iter().sum::<f64>() / count as f64;
        let squares: f64 = sorted.iter().map(|time| (time - mean).powi(2)).sum();
        let percentile = |per_mille: usize| {
            let supported = count * (1000 - per_mille) >= SUPPORT * 1000;
            supported.then(|| quantile(&sorted, per_mille as f64 / 1000.0).round())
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
        self.stddev.filter(|_| self.mean > 0.0).map(|stddev| stddev / self.mean)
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

    #[test]
    fn spread_is_the_relative_standard_deviation() {
        let latency = Latency::of(&[1100, 900, 1000]).unwrap();
        assert_eq!((latency.min, latency.p50, latency.max), (900.0, 1000.0, 1100.0));
        assert_eq!(latency.spread(), Some(0.1));
    }
}
