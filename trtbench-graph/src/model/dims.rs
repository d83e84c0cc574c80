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

/// Returns the sizes that `shapes` give to named dimensions. Axes before `first_axis` are ignored.
pub fn sizes_of_named_dims<'a>(
    signature: &'a Signature,
    shapes: &ShapesByInput,
    first_axis: usize,
) -> SizesByDim<'a> {
    let mut sizes = SizesByDim::new();
    for input in &signature.inputs {
        let (Some(dims), Some(shape)) = (&input.dims, shapes.get(&input.name)) else { continue };
        if dims.len() != shape.len() {
            continue;
        }
        for (dim, &size) in dims.iter().zip(shape.iter()).skip(first_axis) {
            if let Some(name) = dim.name() {
                sizes.insert(name, size);
            }
        }
    }
    sizes
}

/// Pairs the name of each input with a shape. `shapes` must be in the order of the inputs.
pub fn by_input_name(signature: &Signature, shapes: impl Iterator<Item = Shape>) -> ShapesByInput {
    signature.inputs.iter().map(|input| input.name.clone()).zip(shapes).collect()
}
