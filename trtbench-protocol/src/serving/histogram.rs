//! Latencies in a fixed amount of memory, each to within 0.2%.

use super::Distribution;

/// Each power of two has two to the power of this many bins.
const BITS: u32 = 8;
const SUPPORT: f64 = 10.0;

pub struct Histogram {
    counts: Vec<u64>,
    total: u64,
    sum: f64,
    max: u64,
}

impl Histogram {
    pub fn new() -> Self {
        Self { counts: vec![0; 64 << BITS], total: 0, sum: 0.0, max: 0 }
    }

    /// The number of latencies that have been added.
    pub fn count(&self) -> u64 {
        self.total
    }

    pub fn add(&mut self, nanos: u64) {
        let shift = (nanos | 1).ilog2().saturating_sub(BITS);
        self.counts[((shift as usize) << BITS) + (nanos >> shift) as usize] += 1;
        self.total += 1;
        self.sum += nanos as f64;
        self.max = self.max.max(nanos);
    }

    fn quantile(&self, share: f64) -> f64 {
        let mut left = share * self.total as f64;
        let reached = |&count: &u64| {
            left -= count as f64;
            left <= 0.0
        };
        let bin = self.counts.iter().position(reached).unwrap_or(0);
        let shift = (bin >> BITS).saturating_sub(1);
        ((((bin - (shift << BITS)) << shift) + ((1 << shift) >> 1)) as f64).min(self.max as f64)
    }

    pub fn distribution(&self) -> Distribution {
        let tail = |share: f64| {
            ((1.0 - share) * self.total as f64 >= SUPPORT - 1e-6).then(|| self.quantile(share))
        };
        let mean = (self.sum / self.total.max(1) as f64).round();
        Distribution {
            mean,
            p50: self.quantile(0.5),
            p90: tail(0.9),
            p99: tail(0.99),
            p99_9: tail(0.999),
            max: self.max as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_near_at_every_size() {
        for step in [1, 37, 1_000_003] {
            let mut histogram = Histogram::new();
            (1..=1000).for_each(|at| histogram.add(at * step));
            let found = histogram.distribution();
            let is_near =
                |found: f64, wanted: u64| (found / (wanted * step) as f64 - 1.0).abs() < 0.0025;
            assert!(
                is_near(found.p50, 500)
                    && is_near(found.p99.unwrap(), 990)
                    && found.p99_9.is_none(),
                "{found:?}"
            );
        }
    }
}
