//! Chooses how an output is judged when the user has not chosen.

use std::collections::HashSet;

use trtbench_protocol::job::Traits;
use trtbench_protocol::spec::Judge;
use trtbench_protocol::tensor::{DType, Tensor};

/// An integer tensor with no more distinct values than this holds class labels.
const MAX_CLASSES: usize = 24;

/// The way of judging that suits an output, given its reference and what the graph shows about it.
pub fn default_judge(expected: &Tensor, traits: &Traits) -> Judge {
    if traits.choice.is_some() {
        Judge::Labels
    } else if expected.dtype.is_float() {
        Judge::Values
    } else if !traits.ranked && is_picture_or_sound(expected) {
        Judge::Levels
    } else {
        Judge::Labels
    }
}

/// Tells a picture or a sound, which has many levels, from a segmentation mask, which has a few
/// classes or large patches of one class.
fn is_picture_or_sound(tensor: &Tensor) -> bool {
    let is_narrow =
        matches!(tensor.dtype, DType::Uint8 | DType::Int8 | DType::Uint16 | DType::Int16);
    let has_colour_axis =
        tensor.shape.len() > 2 && tensor.shape.iter().rev().take(3).any(|&size| size == 3);
    let is_colour_picture =
        has_colour_axis && tensor.values().all(|value| (0.0..256.0).contains(&value));
    (is_narrow || is_colour_picture)
        && has_many_levels(tensor)
        && (has_colour_axis || !has_large_patches(tensor))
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

/// Whether fewer than a tenth of the values differ from the value before them.
fn has_large_patches(tensor: &Tensor) -> bool {
    let neighbours = tensor.values().zip(tensor.values().skip(1));
    let changes = neighbours.filter(|(value, next)| value != next).count();
    10 * changes < tensor.values().len()
}
