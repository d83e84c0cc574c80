//! Records any number of latencies in a fixed amount of memory.

use trtbench_protocol::serving::Distribution;

/// Three significant digits make each bin at most 0.1% wide.
const SIGNIFICANT_DIGITS: u8 = 3;
/// A percentile above the median is reported only with this many latencies above it.
const MIN_SAMPLES_ABOVE: f64 = 10.0;

/// The latencies of a load run, in nanoseconds.
pub struct Histogram {
    bins: hdrhistogram::Histogram<u64>,
    /// The exact sum, since the bins would give a rounded mean.
    sum: f64,
    /// The exact maximum, which the bins would round up.
    max: u64,
}

impl Histogram {
    pub fn new() -> Self {
        // The bins cover every `u64` from the start, so that recording never allocates.
        let bins = hdrhistogram::Histogram::new_with_max(u64::MAX, SIGNIFICANT_DIGITS)
            .expect("the range and the precision are valid constants");
        Self { bins, sum: 0.0, max: 0 }
    }

    /// The number of latencies that have been added.
    pub fn count(&self) -> u64 {
        self.bins.len()
    }

    pub fn add(&mut self, nanos: u64) {
        self.bins.saturating_record(nanos);
        self.sum += nanos as f64;
        self.max = self.max.max(nanos);
    }

    /// The quantile at `share` (0 to 1), taken as the middle of its bin.
    fn quantile(&self, share: f64) -> f64 {
        let top_of_bin = self.bins.value_at_quantile(share);
        self.bins.median_equivalent(top_of_bin).min(self.max) as f64
    }

    /// The quantile at `share`, or `None` if too few latencies lie above it.
    fn tail_quantile(&self, share: f64) -> Option<f64> {
        let samples_above = (1.0 - share) * self.count() as f64;
        // The margin absorbs the rounding error of `1.0 - share`.
        (samples_above >= MIN_SAMPLES_ABOVE - 1e-6).then(|| self.quantile(share))
    }

    pub fn distribution(&self) -> Distribution {
        Distribution {
            mean: (self.sum / self.count().max(1) as f64).round(),
            min: Some(self.quantile(0.0)),
            p50: self.quantile(0.5),
            p80: self.tail_quantile(0.8),
            p95: self.tail_quantile(0.95),
            p90: self.tail_quantile(0.9),
            p99: self.tail_quantile(0.99),
            p99_9: self.tail_quantile(0.999),
            max: self.max as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_near_at_every_size() {
        for step in [1, 37, 1_000_003, u64::MAX / 1000] {
            let mut histogram = Histogram::new();
            let bins = histogram.bins.distinct_values();
            for multiple in 1..=1000 {
                histogram.add(multiple * step);
            }
            let found = histogram.distribution();
            let is_near =
                |found: f64, multiple: u64| (found / (multiple * step) as f64 - 1.0).abs() < 0.0005;
            assert!(is_near(found.min.unwrap(), 1) && is_near(found.p50, 500), "{found:?}");
            assert!(is_near(found.p99.unwrap(), 990), "{found:?}");
            assert_eq!(found.p99_9, None);
            assert_eq!(found.max, (1000 * step) as f64);
            assert_eq!(histogram.bins.distinct_values(), bins);
        }
    }

    #[test]
    fn an_empty_histogram_has_no_tail() {
        let found = Histogram::new().distribution();
        assert_eq!((found.mean, found.p50, found.p90), (0.0, 0.0, None));
    }
}
