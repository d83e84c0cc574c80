//! Settles what an output holds, from the graph and from the reference's values.

use std::collections::HashSet;

use trtbench_protocol::job::Traits;
use trtbench_protocol::record::Content;
use trtbench_protocol::tensor::{DType, Tensor};

use super::anchors::Anchors;
use super::offsets;
use super::tiers::{self, Tier};

/// An integer tensor with no more distinct values than this holds class labels.
const MAX_CLASSES: usize = 24;
/// A picture is at least this high and this wide.
const MIN_PICTURE_SIDE: usize = 8;

/// What an output holds. Where that was not settled from a reference, its `first` tensor decides.
pub fn content_of(traits: &Traits, first: &Tensor) -> Content {
    traits.content.unwrap_or_else(|| settle_content(traits, &[first]))
}

/// Decides what an output holds, given its values for several input sets.
pub fn settle_content(traits: &Traits, tensors: &[&Tensor]) -> Content {
    if traits.choice.is_some() {
        Content::Labels
    } else if tensors.iter().all(|tensor| tensor.dtype.is_float()) {
        content_of_floats(traits, tensors)
    } else if !traits.ranked && !traits.indices && are_levels(tensors) {
        Content::Levels
    } else {
        Content::Labels
    }
}

fn content_of_floats(traits: &Traits, tensors: &[&Tensor]) -> Content {
    let mut sets_with_anchors = 0;
    let mut has_scores = false;
    let mut has_other_small_values = false;
    let mut offset = offsets::OffsetEvidence::default();
    for tensor in tensors {
        let values = tensor.to_f64();
        if Anchors::detect(&values, &tensor.shape) {
            sets_with_anchors += 1;
            continue;
        }
        let tiers = tiers::assign(&values, &tensor.shape, Content::NumbersAndScores);
        has_scores |= tiers.contains(&Tier::Scores);
        has_other_small_values |= tiers.contains(&Tier::Small);
        offset.add(&values, &tensor.shape, &tiers);
    }
    if 2 * sets_with_anchors > tensors.len() {
        Content::Anchors
    } else if traits.probabilities {
        Content::Probabilities
    } else if has_scores && !has_other_small_values {
        Content::NumbersAndScores
    } else if offset.dominates() {
        Content::Logits
    } else {
        Content::Numbers
    }
}

/// Whether integers are the levels of a picture or a sound. A set with few distinct values, such as
/// a black frame or silence, shows nothing either way.
fn are_levels(tensors: &[&Tensor]) -> bool {
    let varied: Vec<_> = tensors.iter().filter(|tensor| has_many_levels(tensor)).collect();
    let signals = varied.iter().filter(|tensor| is_picture_or_sound(tensor)).count();
    2 * signals > varied.len()
}

/// A narrow type alone is no evidence, since token ids and class ids are stored in such types too.
fn is_picture_or_sound(tensor: &Tensor) -> bool {
    let is_narrow =
        matches!(tensor.dtype, DType::Uint8 | DType::Int8 | DType::Uint16 | DType::Int16);
    let fits_in_bytes = tensor.values().all(|value| (0.0..256.0).contains(&value));
    let is_plane = |height: usize, width: usize| height.min(width) >= MIN_PICTURE_SIDE;
    let is_colour_picture = match tensor.shape[..] {
        [.., _, 3, height, width] | [.., _, height, width, 3] if is_plane(height, width) => {
            is_narrow || fits_in_bytes
        }
        _ => false,
    };
    if is_colour_picture {
        return true;
    }
    // These shapes suit a picture, but also a batch of masks or of ids.
    let may_be_picture = match tensor.shape[..] {
        [3, height, width] | [height, width, 3] if is_plane(height, width) => fits_in_bytes,
        [.., _, 1, height, width] | [.., _, height, width, 1] if is_plane(height, width) => true,
        _ => false,
    };
    if has_large_patches(tensor) {
        false
    } else if is_narrow {
        may_be_picture || swings_round_zero(tensor) || is_smooth(tensor)
    } else {
        may_be_picture && fits_in_bytes && is_smooth(tensor)
    }
}

fn has_many_levels(tensor: &Tensor) -> bool {
    let mut levels = HashSet::new();
    for value in tensor.values() {
        levels.insert(value.to_bits());
        if levels.len() > MAX_CLASSES {
            return true;
        }
    }
    false
}

/// The difference of each value from the one before it.
fn steps(tensor: &Tensor) -> impl Iterator<Item = f64> {
    tensor.values().zip(tensor.values().skip(1)).map(|(value, next)| next - value)
}

/// Whether fewer than a tenth of the values differ from the value before them.
fn has_large_patches(tensor: &Tensor) -> bool {
    10 * steps(tensor).filter(|&step| step != 0.0).count() < tensor.values().len()
}

/// A sound has many negative levels. The only negative id is the one that marks padding.
fn swings_round_zero(tensor: &Tensor) -> bool {
    let negatives = tensor.values().filter(|&value| value < 0.0);
    let levels: HashSet<u64> = negatives.map(f64::to_bits).collect();
    levels.len() > MAX_CLASSES / 4
}

/// Whether values lie near their neighbours, as those of a signal do. Ids jump about, and sorted
/// positions nearly always step the same way.
fn is_smooth(tensor: &Tensor) -> bool {
    let count = tensor.values().len() as f64;
    let mean = tensor.values().sum::<f64>() / count;
    let mean_deviation = tensor.values().map(|value| (value - mean).abs()).sum::<f64>() / count;
    let rises = steps(tensor).filter(|&step| step > 0.0).count();
    let falls = steps(tensor).filter(|&step| step < 0.0).count();
    let mean_step = steps(tensor).map(f64::abs).sum::<f64>() / (rises + falls) as f64;
    // Between unrelated values, the mean step is longer than the mean deviation.
    mean_step < mean_deviation / 2.0 && 4 * rises.min(falls) > rises.max(falls)
}
