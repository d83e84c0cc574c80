//! What is known about a detector apart from the values of its outputs.

use trtbench_protocol::tensor::TensorSet;

use super::boxes::Size;

/// What helps to recognise a layout.
pub struct Hints<'a> {
    /// An output that the user named, which the layout must use.
    pub output: Option<&'a str>,
    /// The width and the height of the model's image input.
    pub input_size: Option<Size>,
    /// The numbers of mask prototypes that the model's outputs may hold.
    pub prototype_counts: Vec<usize>,
}

/// The sizes of the first and the last axis of each stack of pictures, in ascending order. A model
/// that segments has one mask coefficient for each picture in its stack of prototypes.
pub fn prototype_counts(outputs: &TensorSet) -> Vec<usize> {
    let mut counts = Vec::new();
    for (_, tensor) in outputs {
        if let [1, first, _, last] | [first @ (2..), _, last] = *tensor.shape() {
            counts.extend([first, last]);
        }
    }
    counts.sort_unstable();
    counts.dedup();
    counts
}
