//! Small lookups on the dimensions of a model's inputs, which the other modules here share.

use std::collections::BTreeMap;

use trtbench_protocol::job::{Dim, Input, Signature};
use trtbench_protocol::tensor::Shape;

/// Maps the name of an input to a shape.
pub type ShapesByInput = BTreeMap<String, Shape>;

/// Maps the name of a dimension to its size.
pub type SizesByDim<'a> = BTreeMap<&'a str, usize>;

/// Returns one dimension of an input, or `None` if the input has no such axis or an unknown rank.
pub fn dim_at(input: &Input, axis: usize) -> Option<&Dim> {
    input.dims.as_ref()?.get(axis)
}

/// Returns the name of one dimension of an input, if the model names that dimension.
pub fn dim_name(input: &Input, axis: usize) -> Option<&str> {
    dim_at(input, axis)?.name()
}

/// Returns whether the model fixes the size of one dimension of an input.
pub fn is_fixed(input: &Input, axis: usize) -> bool {
    matches!(dim_at(input, axis), Some(Dim::Fixed(_)))
}

/// Returns the name of every named dimension of every input. A shared name appears several times.
pub fn all_dim_names(signature: &Signature) -> Vec<&str> {
    let dims = signature.inputs.iter().flat_map(|input| input.dims.iter().flatten());
    dims.filter_map(Dim::name).collect()
}

/// Returns the name of each input's batch dimension, where it has one.
pub fn batch_dim_names(signature: &Signature) -> impl Iterator<Item = &str> {
    signature.inputs.iter().filter_map(|input| dim_name(input, input.batch_axis))
}

/// Returns the sizes that `shapes` give to named dimensions.
pub fn sizes_of_named_dims<'a>(signature: &'a Signature, shapes: &ShapesByInput) -> SizesByDim<'a> {
    sizes_along(signature, shapes, |_, _| true)
}

/// Returns the sizes that the shapes of files give to named dimensions. A file may hold several
/// batches, so its batch axis is ignored.
pub fn sizes_from_files<'a>(signature: &'a Signature, shapes: &ShapesByInput) -> SizesByDim<'a> {
    sizes_along(signature, shapes, |input, axis| axis != input.batch_axis)
}

fn sizes_along<'a>(
    signature: &'a Signature,
    shapes: &ShapesByInput,
    is_wanted: impl Fn(&Input, usize) -> bool,
) -> SizesByDim<'a> {
    let mut sizes = SizesByDim::new();
    for input in &signature.inputs {
        let (Some(dims), Some(shape)) = (&input.dims, shapes.get(&input.name)) else { continue };
        if dims.len() != shape.len() {
            continue;
        }
        for (axis, dim) in dims.iter().enumerate() {
            if let Some(name) = dim.name()
                && is_wanted(input, axis)
            {
                sizes.insert(name, shape[axis]);
            }
        }
    }
    sizes
}

/// Pairs the name of each input with a shape. `shapes` must be in the order of the inputs.
pub fn by_input_name(signature: &Signature, shapes: impl Iterator<Item = Shape>) -> ShapesByInput {
    signature.inputs.iter().map(|input| input.name.clone()).zip(shapes).collect()
}
