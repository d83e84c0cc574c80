//! Converts a tensor from a user's file to the type and rank of a model's input.

use trtbench_protocol::error::{Result, bail, error};
use trtbench_protocol::job::{Input, Usage};
use trtbench_protocol::spec::ImageOptions;
use trtbench_protocol::tensor::{Shape, Tensor};
use trtbench_protocol::warning::{Warning, WarningCode};

use super::data::{FileTensor, Kind};
use super::dims::is_fixed;
use super::images;

/// Adds a batch axis of size 1 to a file's shape if it lacks one, as a file of one item may.
pub fn with_batch_axis(input: &Input, mut shape: Shape) -> Shape {
    if input.dims.as_ref().is_some_and(|dims| dims.len() == shape.len() + 1) {
        shape.0.insert(input.batch_axis, 1);
    }
    shape
}

/// Returns `shape` with the file's own size for each open dimension but the batch. This lets the
/// files of one input differ, as sentences do in length.
pub fn with_file_sizes(input: &Input, shape: &Shape, found: &FileTensor) -> Shape {
    let file_shape = with_batch_axis(input, found.tensor.shape.clone());
    let mut shape = shape.clone();
    if found.kind != Kind::Typed || file_shape.len() != shape.len() {
        return shape;
    }
    for axis in 0..shape.len() {
        if axis != input.batch_axis && !is_fixed(input, axis) {
            shape.0[axis] = file_shape[axis];
        }
    }
    shape
}

/// Gives a file's tensor the type and the rank of `input`, and checks it against `shape`. The
/// result may still have another number of rows than `shape`.
pub fn fit(
    input: &Input,
    shape: &Shape,
    found: FileTensor,
    image_options: &ImageOptions,
    warnings: &mut Vec<Warning>,
) -> Result<Tensor> {
    let FileTensor { origin, mut tensor, kind } = found;
    if kind == Kind::Image {
        if input.batch_axis > 0 {
            bail!(
                "pictures cannot feed `{input}`, since its batch is not its first dimension";
                "save the pictures as .npy files in the input's layout"
            );
        }
        return images::load(&origin, input, shape, image_options);
    }
    let name = &input.name;
    let dtype = input.dtype;
    let contents = if kind == Kind::Raw {
        format!("{} bytes", tensor.data.len())
    } else {
        format!("{} {}", tensor.dtype, tensor.shape)
    };
    let mismatch_error = || {
        let exception = if input.whole_files { "" } else { "; only the number of rows may differ" };
        error!(
            "input `{name}` expects {dtype} {shape}, but `{}` holds {contents}", origin.display();
            "save the file with the expected type and shape{exception}"
        )
    };

    if kind == Kind::Raw {
        let raw_shape = shape_of_raw_bytes(tensor.data.len(), input, shape)?;
        tensor = Tensor::from_bytes(dtype, raw_shape, tensor.data).map_err(|_| mismatch_error())?;
    } else if shape.is_empty() && *tensor.shape == [1] {
        // A list of one value is accepted for a scalar input.
        tensor.shape = Shape::default();
    } else {
        tensor.shape = with_batch_axis(input, tensor.shape);
    }
    if !rows_fit(input, &tensor.shape, shape)
        || !tensor.shape.matches_except(shape, input.batch_axis)
    {
        return Err(mismatch_error());
    }
    if tensor.dtype == dtype {
        return Ok(tensor);
    }

    let text = format!("input `{name}` is converted from {} to {dtype}", tensor.dtype);
    let warning = WarningCode::ConvertedInput.says(text);
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
    tensor.converted(dtype).ok_or_else(mismatch_error)
}

/// Returns `shape` with as many rows as fit into a raw file of `byte_count` bytes.
fn shape_of_raw_bytes(byte_count: usize, input: &Input, shape: &Shape) -> Result<Shape> {
    let mut shape = shape.clone();
    if !shape.is_empty() {
        shape.0[input.batch_axis] = 1;
        let row_bytes = shape.bytes(input.dtype)?;
        shape.0[input.batch_axis] = byte_count / row_bytes.max(1);
    }
    Ok(shape)
}

/// Returns whether the rows of a file can be cut or repeated into batches of the `wanted` shape.
fn rows_fit(input: &Input, file_shape: &Shape, wanted: &Shape) -> bool {
    let axis = input.batch_axis;
    if file_shape.get(axis) == wanted.get(axis) {
        return true;
    }
    if input.whole_files || input.usage == Usage::Shape {
        return false;
    }
    let (Some(&file_rows), Some(&wanted_rows)) = (file_shape.get(axis), wanted.get(axis)) else {
        return false;
    };
    if file_rows == 0 || wanted_rows == 0 {
        return false;
    }
    if !is_fixed(input, axis) {
        return true;
    }
    // The elements of a vector of fixed length are features, and not the rows of a batch.
    let is_feature_vector = wanted.len() == 1 && wanted_rows > 1;
    !is_feature_vector && (file_rows == 1 || file_rows % wanted_rows == 0)
}
