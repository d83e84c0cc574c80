//! Detects models whose open first dimensions look like a batch but count something else.
//!
//! Examples are the voxels and the points of one lidar frame, or the chunks that belong to one
//! recurrent state. The files of such inputs must be fed whole, and not be cut into batches.

use trtbench_protocol::job::{Dim, Input, Signature, Usage};
use trtbench_protocol::spec::Spec;

use super::dims::{ShapesByInput, dim_at, dim_name};

/// The open first dimension of an input, with the size that the input's file has there.
#[derive(Clone, Copy)]
struct FirstDim<'a> {
    /// The name of the dimension, unless it has none or the exporter made one up.
    name: Option<&'a str>,
    rows: usize,
}

/// Returns a copy of the signature. If the files show that the open first dimensions are not a
/// batch, the copy fixes those dimensions at the sizes of the files.
pub fn fix_first_dims(
    signature: &Signature,
    spec: &Spec,
    file_shapes: &ShapesByInput,
) -> Signature {
    let first_dims: Vec<FirstDim> =
        signature.inputs.iter().filter_map(|input| first_dim(input, file_shapes)).collect();
    let has_false_batch =
        first_dims.iter().any(|&dim| cannot_be_batch(dim, &first_dims, signature, file_shapes));
    let mut fixed = signature.clone();
    if spec.batch.is_some() || !has_false_batch {
        return fixed;
    }

    for (input, fixed_input) in signature.inputs.iter().zip(&mut fixed.inputs) {
        let own_dim = first_dim(input, file_shapes);
        let Some(dim) = own_dim.or_else(|| shared_first_dim(input, &first_dims)) else { continue };
        let is_set_by_user = spec.shapes.contains_key(&input.name)
            || dim.name.is_some_and(|name| spec.dims.contains_key(name));
        if !is_set_by_user && let Some(dims) = &mut fixed_input.dims {
            dims[0] = Dim::Fixed(dim.rows);
            fixed_input.whole_files = true;
        }
    }
    fixed
}

/// Returns the first dimension of a data input, if that dimension is open and the input has a file.
fn first_dim<'a>(input: &'a Input, file_shapes: &ShapesByInput) -> Option<FirstDim<'a>> {
    let dim = dim_at(input, 0)?;
    if matches!(dim, Dim::Fixed(_)) || input.usage == Usage::Shape || input.batch_axis > 0 {
        return None;
    }
    let rows = *file_shapes.get(&input.name)?.first()?;
    let name = dim.name().filter(|name| !is_placeholder(name));
    Some(FirstDim { name, rows })
}

/// Returns whether an exporter made up the name of a dimension. Such exporters give every open
/// dimension a different number, even the batch, so different names mean nothing.
fn is_placeholder(name: &str) -> bool {
    name.starts_with("unk__") || name.contains("DynamicDimension")
}

/// Returns the item of `first_dims` that has the same name as the first dimension of `input`.
fn shared_first_dim<'a>(input: &Input, first_dims: &[FirstDim<'a>]) -> Option<FirstDim<'a>> {
    let name = dim_name(input, 0)?;
    first_dims.iter().copied().find(|dim| dim.name == Some(name))
}

fn cannot_be_batch(
    dim: FirstDim,
    first_dims: &[FirstDim],
    signature: &Signature,
    file_shapes: &ShapesByInput,
) -> bool {
    if first_dims.iter().any(|&other| count_different_things(dim, other)) {
        return true;
    }
    let depends_on_all_rows = |input: &Input| {
        has_rows_on_second_axis(input, dim.rows, file_shapes) || is_edge_list(input)
    };
    dim.rows > 1 && signature.inputs.iter().any(depends_on_all_rows)
}

fn count_different_things(left: FirstDim, right: FirstDim) -> bool {
    if left.rows == right.rows {
        return false;
    }
    match (left.name, right.name) {
        (Some(left_name), Some(right_name)) => left_name != right_name,
        // Without names to go by, a file of one row may be meant to be repeated for every item.
        _ => left.rows > 1 && right.rows > 1,
    }
}

/// Returns whether an input is a recurrent state of the shape `[layers, rows, width]`. Its second
/// axis has no name that shows it to be the batch, so files are not cut along that axis.
fn has_rows_on_second_axis(input: &Input, rows: usize, file_shapes: &ShapesByInput) -> bool {
    let Some(file_shape) = file_shapes.get(&input.name) else { return false };
    let looks_like_state = matches!(input.dims.as_deref(), Some([Dim::Fixed(2..), Dim::Open, ..]));
    looks_like_state && input.batch_axis == 0 && file_shape.get(1) == Some(&rows)
}

/// Returns whether an input is the edge list of a graph neural network. Such a list has the shape
/// `[2, edges]`, and its values index the rows of another input.
fn is_edge_list(input: &Input) -> bool {
    matches!(input.dims.as_deref(), Some([Dim::Fixed(2), Dim::Named(_) | Dim::Open]))
        && matches!(input.usage, Usage::Index(_))
}
