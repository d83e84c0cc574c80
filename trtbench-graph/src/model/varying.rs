//! Sets up one dynamic engine for shapes that change during a benchmark: with the length of each
//! input file, or with the number of requests in a batch.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Dim, Input, Shapes, Signature, Usage};
use trtbench_protocol::spec::Spec;
use trtbench_protocol::tensor::{Shape, TensorSet};

use super::columns::Column;
use super::dims::{dim_at, dim_name, sizes_of_named_dims};
use super::fit::with_batch_axis;

/// Sets the engine's range to cover every file of each input whose files differ in shape. Returns
/// whether there is such an input.
///
/// The files may differ only in open dimensions that the user has not set. The batch dimension
/// counts rows, so it is not compared.
pub fn extend_range_for_files(
    signature: &Signature,
    columns: &BTreeMap<String, Column>,
    spec: &mut Spec,
) -> Result<bool> {
    let mut shapes_vary = false;
    let dims_with_range = sizes_of_named_dims(signature, &spec.settings.profile.max);
    for input in &signature.inputs {
        let Some(column) = columns.get(&input.name) else { continue };
        let Some([mut min, mut max]) = varying_range(input, column, spec) else { continue };
        if spec.batch.is_some_and(|batch| batch > 1) {
            bail!(
                "the files of `{}` range from {min} to {max}, so they cannot share a batch",
                input.name;
                "pad them to one shape, or use batch 1; under load, --max-batch pads each batch"
            );
        }
        shapes_vary = true;
        let rows = match dim_at(input, input.batch_axis) {
            Some(&Dim::Fixed(rows)) => rows,
            _ => 1,
        };
        min.0[input.batch_axis] = rows;
        max.0[input.batch_axis] = rows;
        // An input follows the range that the user gave another input with the same dimensions.
        let follows_given_range = (0..min.len()).all(|axis| {
            min[axis] == max[axis]
                || dim_name(input, axis).is_some_and(|name| dims_with_range.contains_key(name))
        });
        if signature.profiles.is_empty() && !follows_given_range {
            spec.settings.profile.min.entry(input.name.clone()).or_insert(min);
            spec.settings.profile.max.entry(input.name.clone()).or_insert(max);
        }
    }
    Ok(shapes_vary)
}

/// Returns the smallest and the largest shape of an input's files, if they differ and may do so.
fn varying_range(input: &Input, column: &Column, spec: &Spec) -> Option<[Shape; 2]> {
    if input.usage == Usage::Shape || spec.shapes.contains_key(&input.name) {
        return None;
    }
    let [min, max] = column.shape_range.clone()?.map(|shape| with_batch_axis(input, shape));
    let differs = |&axis: &usize| axis != input.batch_axis && min[axis] != max[axis];
    let differing_axes: Vec<usize> = (0..min.len()).filter(differs).collect();
    if differing_axes.is_empty() || min.len() <= input.batch_axis {
        return None;
    }
    let is_allowed = differing_axes.into_iter().all(|axis| may_vary(input, axis, spec));
    is_allowed.then_some([min, max])
}

/// Returns whether neither the model nor the user has fixed the size of one dimension.
fn may_vary(input: &Input, axis: usize, spec: &Spec) -> bool {
    match dim_at(input, axis) {
        Some(Dim::Fixed(_)) => false,
        Some(Dim::Named(name)) => !spec.dims.contains_key(name),
        Some(Dim::Open) | None => true,
    }
}

/// Returns the shape of a generated input in one input set. A named dimension that the input shares
/// with a tensor in `from_files` takes that tensor's size. The other sizes come from `default`.
pub fn matching_shape(
    signature: &Signature,
    from_files: &TensorSet,
    input: &Input,
    default: &Shape,
) -> Shape {
    let mut shape = default.clone();
    for (axis, size) in shape.0.iter_mut().enumerate() {
        if let Some(name) = dim_name(input, axis)
            && let Some(file_size) = size_in_set(signature, from_files, name)
        {
            *size = file_size;
        }
    }
    shape
}

/// Returns the size of the dimension `name` in the first tensor of `set` that has this dimension.
fn size_in_set(signature: &Signature, set: &TensorSet, name: &str) -> Option<usize> {
    set.iter().find_map(|(input_name, tensor)| {
        let dims = signature.input(input_name).ok()?.dims.as_ref()?;
        let axis = dims.iter().position(|dim| dim.name() == Some(name))?;
        tensor.shape.get(axis).copied()
    })
}

/// Extends the engine's range to batches of `max_requests` requests, and tunes it for that size.
pub fn extend_range_for_batching(
    signature: &Signature,
    shapes: &mut Shapes,
    max_requests: usize,
) -> Result<()> {
    if max_requests == 1 {
        return Ok(());
    }
    if let Some(input) = input_preventing_batching(signature, &shapes.run) {
        bail!(
            "requests cannot be batched, since the first dimension of `{input}` is fixed";
            "export the model with an open dimension named `batch` in each input, or leave --max-batch out"
        );
    }
    let is_prebuilt = !signature.profiles.is_empty();
    for ((input, shape), range) in signature.inputs.iter().zip(&shapes.run).zip(&mut shapes.ranges)
    {
        if !input.has_rows() || shape.is_empty() {
            continue;
        }
        let axis = input.batch_axis;
        let rows = shape[axis] * max_requests;
        if range.max[axis] < rows {
            if is_prebuilt {
                bail!(
                    "the engine takes at most {} rows of `{}`, but the largest batch has {rows}",
                    range.max[axis], input.name;
                    "lower --max-batch, or build the engine for more rows"
                );
            }
            range.opt.0[axis] = rows;
            range.max.0[axis] = rows;
        }
        // This call fails if the largest tensor would exceed the size limit.
        range.max.bytes(input.dtype)?;
    }
    Ok(())
}

/// Refuses to pad the requests of a batch unless a mask grows with them. Without one, the model would
/// take the padding for data.
pub fn require_mask(signature: &Signature, shapes: &Shapes) -> Result<()> {
    let has_mask = signature.inputs.iter().zip(&shapes.ranges).any(|(input, range)| {
        input.name.to_lowercase().contains("mask")
            && input.has_rows()
            && !range.min.matches_except(&range.max, input.batch_axis)
    });
    if !has_mask {
        bail!(
            "the requests differ in length, and the model has no mask of that length with which to \
             pad them; its inputs are {}", quoted(&signature.inputs);
            "export it with an `attention_mask`, give all requests one length, or leave --max-batch out"
        );
    }
    Ok(())
}

/// Returns an input whose fixed first dimension prevents dynamic batching. A fixed scalar or vector
/// is shared by all requests, so it prevents batching only if no input at all has rows.
fn input_preventing_batching<'a>(signature: &'a Signature, shapes: &[Shape]) -> Option<&'a Input> {
    for (input, shape) in signature.inputs.iter().zip(shapes) {
        if !input.has_rows() && shape.len() > 1 {
            return Some(input);
        }
    }
    if signature.inputs.iter().any(Input::has_rows) { None } else { signature.inputs.first() }
}
