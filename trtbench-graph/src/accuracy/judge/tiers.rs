//! Groups the values of a tensor into tiers by their magnitude. Each tier is judged on its own, so
//! that large values cannot hide errors in small ones.

use serde::{Deserialize, Serialize};
use trtbench_protocol::record::Content;

use super::anchors::Anchors;
use super::pair::is_probability;

/// Magnitudes that are this many times apart, with none in between, belong to different tiers. A
/// magnitude below 1 counts as 1, since an ordinary output has small values by chance.
const GAP_RATIO: f64 = 16.0;
/// A logit at or below this value is a mask. How far below it lies depends on the precision.
pub const MASK_THRESHOLD: f64 = -9000.0;
/// A table of boxes has at most this many columns.
const MAX_BOX_TABLE_COLUMNS: usize = 8;

/// A group of values of similar magnitude.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// The largest values, or all values if there is only one tier.
    #[default]
    Main,
    Middle,
    Small,
    /// Values from 0 to 1 in a tensor that also has larger values.
    Scores,
    /// Logits that the model has masked out with a very negative number.
    Mask,
}

impl Tier {
    pub const ALL: [Self; 5] = [Self::Main, Self::Middle, Self::Small, Self::Scores, Self::Mask];
}

/// Whether a value is an ordinary number: finite, and too high to be a mask.
pub fn is_ordinary(value: f64) -> bool {
    value.is_finite() && value > MASK_THRESHOLD
}

/// Returns the tier of each value of an output that holds `content`.
pub fn assign(values: &[f64], shape: &[usize], content: Content) -> Vec<Tier> {
    if content == Content::Anchors
        && let Some(anchors) = Anchors::of(shape)
    {
        let tier_at = |index| if anchors.is_score(index) { Tier::Scores } else { Tier::Main };
        return (0..values.len()).map(tier_at).collect();
    }
    let masking = Masking::detect(values);
    let mut tiers = if values.iter().any(|&value| masking.magnitude(value) >= GAP_RATIO) {
        by_slice(values, shape, masking).unwrap_or_else(|| by_value(values, masking))
    } else {
        vec![Tier::Main; values.len()]
    };

    let small_values_are_scores = content == Content::NumbersAndScores
        && (tiers.iter().zip(values))
            .filter(|&(&tier, &value)| tier == Tier::Small && !masking.is_mask(value))
            .all(|(_, value)| is_probability(value));
    for (tier, &value) in tiers.iter_mut().zip(values) {
        if masking.is_mask(value) {
            *tier = Tier::Mask;
        } else if *tier == Tier::Small && small_values_are_scores {
            *tier = Tier::Scores;
        }
    }
    tiers
}

/// Tells the masks of one tensor from its other values.
#[derive(Clone, Copy)]
struct Masking {
    /// Whether the ordinary values are so small that a finite value below the threshold is a mask.
    has_finite_masks: bool,
}

impl Masking {
    fn detect(values: &[f64]) -> Self {
        let ordinary = values.iter().copied().filter(|&value| is_ordinary(value));
        let peak = ordinary.map(f64::abs).reduce(f64::max);
        Self { has_finite_masks: peak.is_some_and(|peak| peak * GAP_RATIO < -MASK_THRESHOLD) }
    }

    fn is_mask(self, value: f64) -> bool {
        value == f64::NEG_INFINITY || (self.has_finite_masks && value <= MASK_THRESHOLD)
    }

    /// The absolute value, or zero for a mask and for a value that is not finite.
    fn magnitude(self, value: f64) -> f64 {
        if value.is_finite() && !self.is_mask(value) { value.abs() } else { 0.0 }
    }
}

/// The wide gaps in a sorted list of magnitudes, which separate the tiers.
#[derive(Clone, Copy)]
struct Gaps {
    /// The magnitude just below the lowest gap.
    below_lowest: f64,
    /// The magnitude just below the highest gap.
    below_highest: f64,
    /// The ratio of the two magnitudes around the widest gap.
    widest_ratio: f64,
}

impl Gaps {
    fn find(magnitudes: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = magnitudes.map(|magnitude| magnitude.max(1.0)).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let mut gaps = None;
        for &[below, above] in sorted.array_windows() {
            let ratio = above / below;
            if ratio >= GAP_RATIO {
                let first = Self { below_lowest: below, below_highest: below, widest_ratio: ratio };
                let gaps = gaps.get_or_insert(first);
                gaps.below_highest = below;
                gaps.widest_ratio = gaps.widest_ratio.max(ratio);
            }
        }
        gaps
    }

    fn tier(self, magnitude: f64) -> Tier {
        if magnitude <= self.below_lowest {
            Tier::Small
        } else if magnitude <= self.below_highest {
            Tier::Middle
        } else {
            Tier::Main
        }
    }
}

/// A tier for each slice along one axis.
struct AxisTiers {
    tiers: Vec<Tier>,
    /// The number of consecutive values that belong to one slice.
    stride: usize,
    /// How clearly the slices differ: the ratio across their widest gap.
    widest_ratio: f64,
}

/// Gives each slice one tier, along the axis whose slices differ most, as boxes and scores do.
fn by_slice(values: &[f64], shape: &[usize], masking: Masking) -> Option<Vec<Tier>> {
    // A slice of fewer than four values may be small by chance.
    let axes = (0..shape.len()).filter(|&axis| shape[axis] > 1 && values.len() >= 4 * shape[axis]);
    let AxisTiers { tiers, stride, .. } = axes
        .filter_map(|axis| tiers_along(values, shape, axis, masking))
        .max_by(|first, second| first.widest_ratio.total_cmp(&second.widest_ratio))?;
    Some((0..values.len()).map(|index| tiers[index / stride % tiers.len()]).collect())
}

/// Returns `None` if all slices along `axis` belong to one tier.
fn tiers_along(
    values: &[f64],
    shape: &[usize],
    axis: usize,
    masking: Masking,
) -> Option<AxisTiers> {
    let slice_count = shape[axis];
    let stride = shape[axis + 1..].iter().product();
    let mut peaks = vec![0.0_f64; slice_count];
    let mut has_negatives = vec![false; slice_count];
    for (index, run) in values.chunks(stride).enumerate() {
        let slice = index % slice_count;
        for &value in run {
            peaks[slice] = peaks[slice].max(masking.magnitude(value));
            has_negatives[slice] |= value < 0.0;
        }
    }

    // In a table of boxes, the class numbers may bridge the gap between pixels and scores. So a
    // column of scores after the four columns of the box is recognised by its range.
    let may_be_box_table = (5..=MAX_BOX_TABLE_COLUMNS).contains(&slice_count);
    let gaps = Gaps::find(peaks.iter().copied());
    let mut tiers = Vec::new();
    for (slice, &peak) in peaks.iter().enumerate() {
        if may_be_box_table && slice >= 4 && peak <= 1.0 && !has_negatives[slice] {
            tiers.push(Tier::Scores);
        } else {
            tiers.push(gaps.map_or(Tier::Main, |gaps| gaps.tier(peak)));
        }
    }
    let widest_ratio = match gaps {
        Some(gaps) => gaps.widest_ratio,
        None if tiers.contains(&Tier::Scores) => GAP_RATIO,
        None => return None,
    };
    Some(AxisTiers { tiers, stride, widest_ratio })
}

/// Gives each value its own tier, for a tensor whose outliers follow no axis. The small values form
/// a tier only if they are the majority or are all scores.
fn by_value(values: &[f64], masking: Masking) -> Vec<Tier> {
    let magnitudes = values.iter().map(|&value| masking.magnitude(value));
    if let Some(gaps) = Gaps::find(magnitudes.clone()) {
        let mut small =
            values.iter().filter(|&&value| masking.magnitude(value) <= gaps.below_lowest);
        if 2 * small.clone().count() > values.len() || small.all(is_probability) {
            return magnitudes.map(|magnitude| gaps.tier(magnitude)).collect();
        }
    }
    vec![Tier::Main; values.len()]
}
