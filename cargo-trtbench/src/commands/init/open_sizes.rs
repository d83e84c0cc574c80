//! Finds the input sizes that a model leaves for its user to set.

use std::collections::BTreeSet;

use trtbench_protocol::job::{Dim, Signature};

/// The size that a generated file gives to an open dimension, for the user to change.
pub const EXAMPLE_SIZE: usize = 128;

/// The open dimensions of a model's inputs.
#[derive(Default)]
pub struct OpenSizes<'a> {
    /// Whether the batch dimension of any input is open.
    pub has_batch: bool,
    /// The names of the other open dimensions.
    pub named: BTreeSet<&'a str>,
    /// The inputs that have an open dimension with no name, each with a shape to start from.
    pub shapes: Vec<(&'a str, Vec<usize>)>,
}

impl<'a> OpenSizes<'a> {
    /// Reads a signature. An input that declares no shape is taken to have `fallback_dims`.
    pub fn of(signature: &'a Signature, fallback_dims: &'a [Dim]) -> Self {
        let mut open = Self::default();
        for input in &signature.inputs {
            let dims = input.dims.as_deref().unwrap_or(fallback_dims);
            let mut rest = dims.to_vec();
            if rest.is_empty() {
                continue;
            }
            open.has_batch |= !matches!(rest.remove(input.batch_axis), Dim::Fixed(_));
            if rest.contains(&Dim::Open) {
                open.shapes.push((&input.name, example_shape(dims, input.batch_axis)));
            }
            let others = dims.iter().enumerate().filter(|(axis, _)| *axis != input.batch_axis);
            open.named.extend(others.filter_map(|(_, dim)| dim.name()));
        }
        open
    }
}

/// A shape with 1 for an open batch, and [`EXAMPLE_SIZE`] for every other open dimension.
fn example_shape(dims: &[Dim], batch_axis: usize) -> Vec<usize> {
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        _ if axis == batch_axis => 1,
        _ => EXAMPLE_SIZE,
    };
    dims.iter().enumerate().map(size).collect()
}
