//! A histogram of one activation's absolute values, from which calibration methods choose a range.

const BINS: usize = 2048;
/// How many levels a signed 8-bit integer has on either side of zero.
const LEVELS: usize = 128;

/// Counts of absolute values, in bins of equal width from zero to `largest`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Histogram {
    largest: f32,
    counts: Vec<u64>,
}

impl Histogram {
    /// An empty histogram for absolute values up to `largest`.
    pub fn up_to(largest: f32) -> Self {
        Self { largest, counts: vec![0; BINS] }
    }

    pub fn add(&mut self, values: impl Iterator<Item = f32>) {
        let bins_per_unit = BINS as f64 / f64::from(self.largest);
        for value in values {
            let bin = (f64::from(value.abs()) * bins_per_unit) as usize;
            self.counts[bin.min(BINS - 1)] += 1;
        }
    }

    /// The range that the first `bins` bins cover.
    fn range_of(&self, bins: usize) -> f32 {
        self.largest * bins as f32 / BINS as f32
    }

    /// The smallest range that holds a percentage of the values.
    pub fn percentile(&self, percentage: f64) -> f32 {
        let total: u64 = self.counts.iter().sum();
        let mut remaining = total as f64 * percentage / 100.0;
        for (bin, &count) in self.counts.iter().enumerate() {
            remaining -= count as f64;
            if remaining <= 0.0 {
                return self.range_of(bin + 1);
            }
        }
        self.range_of(BINS)
    }

    /// The range at which clipping and rounding change the distribution least, by KL divergence.
    pub fn entropy(&self) -> f32 {
        let mut counts: Vec<f64> = self.counts.iter().map(|&count| count as f64).collect();
        // The zeros after a ReLU are exact at any range, and would outweigh all other values.
        counts[0] = counts[1];
        // The widest range comes first, so that it wins a tie.
        let candidates = (LEVELS..=BINS).rev().map(|bins| (bins, divergence(&counts, bins)));
        let best = candidates.min_by(|(_, left), (_, right)| left.total_cmp(right));
        self.range_of(best.map_or(BINS, |(bins, _)| bins))
    }
}

/// The KL divergence between two distributions over the first `bins` bins. In the first, all larger
/// values are clipped into the last of those bins. In the second, the bins are merged into the
/// levels of INT8.
fn divergence(counts: &[f64], bins: usize) -> f64 {
    let kept = &counts[..bins];
    let kept_total: f64 = kept.iter().sum();
    let outliers: f64 = counts[bins..].iter().sum();
    let last_bin = bins - 1;
    if (outliers > 0.0 && kept[last_bin] == 0.0) || kept_total == 0.0 {
        return f64::INFINITY;
    }
    let mut sum = 0.0;
    for level in 0..LEVELS {
        let start = (level * bins).div_ceil(LEVELS);
        let end = ((level + 1) * bins).div_ceil(LEVELS);
        let occupied_bins = (start..end).filter(|&bin| kept[bin] > 0.0);
        let level_total: f64 = kept[start..end].iter().sum();
        let merged_probability = level_total / occupied_bins.clone().count() as f64 / kept_total;
        for bin in occupied_bins {
            let count = if bin == last_bin { kept[bin] + outliers } else { kept[bin] };
            let clipped_probability = count / (kept_total + outliers);
            sum += clipped_probability * (clipped_probability / merged_probability).ln();
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram_of(values: &[f32]) -> Histogram {
        let mut histogram = Histogram::up_to(values.iter().copied().fold(0.0, f32::max));
        histogram.add(values.iter().copied());
        histogram
    }

    fn uniform_values() -> Vec<f32> {
        (0..=100_000).map(|index| index as f32 / 1e5).collect()
    }

    #[test]
    fn a_uniform_distribution_keeps_its_whole_range() {
        let histogram = histogram_of(&uniform_values());
        assert!(histogram.entropy() > 0.99);
        assert!((histogram.percentile(90.0) - 0.9).abs() < 1e-3);
    }

    #[test]
    fn a_far_outlier_is_clipped() {
        let exponential = |uniform: f32| -(1.0 - uniform * 0.9999).ln();
        let mut values: Vec<f32> = uniform_values().into_iter().map(exponential).collect();
        values.push(100.0);
        assert!(histogram_of(&values).entropy() < 15.0);
    }

    #[test]
    fn a_constant_keeps_its_size() {
        assert_eq!(histogram_of(&[3.0; 9]).entropy(), 3.0);
        assert_eq!(histogram_of(&[0.0; 9]).entropy(), 0.0);
    }
}
