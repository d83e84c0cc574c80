//! Adds channels between convolutions, up to a multiple that tensor cores run efficiently.
//!
//! The added channels repeat the first channels, so calibration sees the same value ranges as
//! before. The convolutions that read the added channels give them weights of zero. Every node
//! between those convolutions must process each channel independently of the others.

use std::collections::HashSet;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Shape, Tensor};

use super::edit::Edit;
use super::feature_maps::{Convolution, is_activation, is_arithmetic};
use super::padding::pad_or_crop;
use super::scope::Scope;
use crate::onnx::Node;

pub fn widen_channels<const MULTIPLE: i64>(scope: &Scope, edit: &mut Edit) -> Result<()> {
    let widened = values_to_widen(scope, MULTIPLE);
    for node in scope.nodes() {
        widen_node(scope, edit, node, &widened, MULTIPLE)?;
    }
    Ok(())
}

/// Returns the values whose channel count is not a multiple of `multiple` and can be increased.
fn values_to_widen<'a>(scope: &Scope<'a>, multiple: i64) -> HashSet<&'a str> {
    let mut visited = HashSet::new();
    let mut widened = HashSet::new();
    for convolution in scope.convolutions() {
        let needs_widening = convolution.groups == 1 && convolution.filters % multiple != 0;
        if !needs_widening || visited.contains(convolution.node.output[0].as_str()) {
            continue;
        }
        let region = find_region(scope, &convolution);
        if region.can_widen {
            widened.extend(region.values.iter().copied());
        }
        visited.extend(region.values);
    }
    widened
}

/// Values that share their channels, so that either all of them are widened or none is.
struct Region<'a> {
    values: HashSet<&'a str>,
    can_widen: bool,
}

/// Finds the values that share their channels with the output of `start`. They can be widened if
/// only dense convolutions lead into and out of the region, and none of them is a graph's output.
fn find_region<'a>(scope: &Scope<'a>, start: &Convolution<'a>) -> Region<'a> {
    let view = &scope.maps.view;
    let mut values = HashSet::new();
    let mut can_widen = true;
    let mut pending = vec![start.node.output[0].as_str()];
    while let Some(value) = pending.pop() {
        if !values.insert(value) {
            continue;
        }
        if view.results.contains(value) {
            can_widen = false;
        }

        let producer = view.producer(value);
        if let Some(convolution) = producer.and_then(|node| scope.dense_convolution(node)) {
            can_widen &= convolution.filters == start.filters;
        } else if let Some(operands) = producer.and_then(|node| channelwise_operands(scope, node)) {
            pending.extend(operands);
        } else {
            can_widen = false;
        }

        for &(position, slot) in view.readers(value) {
            let reader = view.nodes[position];
            let is_in_subgraph = view.holders[position].is_some();
            if is_in_subgraph {
                can_widen = false;
            }
            let ends_region = slot == 0 && scope.dense_convolution(reader).is_some();
            if ends_region {
                continue;
            }
            match channelwise_operands(scope, reader) {
                Some(operands) if operands.contains(&value) => pending.push(&reader.output[0]),
                _ => can_widen = false,
            }
        }
    }
    Region { values, can_widen }
}

/// If a node processes each channel independently, returns the operands whose channels it passes
/// on to its output. Returns `None` for any other node.
fn channelwise_operands<'a>(scope: &Scope<'a>, node: &'a Node) -> Option<Vec<&'a str>> {
    let mut operands = node.input.iter().map(String::as_str);
    if is_arithmetic(node) {
        return Some(operands.filter(|name| !is_scalar_constant(scope, name)).collect());
    }
    let data = operands.next()?;
    let is_channelwise = match node.op() {
        "Conv" => scope.convolution(node).as_ref().is_some_and(is_depthwise),
        "BatchNormalization" => operands.all(|name| is_float_vector_constant(scope, name)),
        "MaxPool" | "AveragePool" => true,
        _ => is_activation(node) || scope.maps.is_global_pooling(node),
    };
    (is_channelwise && node.output.len() == 1).then(|| vec![data])
}

fn is_depthwise(convolution: &Convolution) -> bool {
    convolution.channels == 1 && convolution.groups == convolution.filters
}

fn is_scalar_constant(scope: &Scope, name: &str) -> bool {
    let Some(constant) = scope.maps.view.constant(name) else { return false };
    constant.dims.iter().all(|&size| size == 1)
}

fn is_float_vector_constant(scope: &Scope, name: &str) -> bool {
    let Some(constant) = scope.maps.view.constant(name) else { return false };
    constant.dims.len() == 1 && scope.maps.view.is_float(name)
}

/// Replaces a node that reads or writes a widened value with a copy whose weights fit that value.
fn widen_node<'a>(
    scope: &Scope<'a>,
    edit: &mut Edit,
    node: &'a Node,
    widened: &HashSet<&str>,
    multiple: i64,
) -> Result<()> {
    let input_is_widened = node.input.first().is_some_and(|name| widened.contains(name.as_str()));
    let output_is_widened = node.output.first().is_some_and(|name| widened.contains(name.as_str()));
    if !input_is_widened && !output_is_widened {
        return Ok(());
    }
    let mut new = node.clone();
    if !matches!(node.op(), "Conv" | "BatchNormalization") {
        // The node has no weights. Replacing it with itself removes its outdated declared shape.
        edit.replace(node, [new]);
        return Ok(());
    }

    let round_up = |count: i64| (count + multiple - 1) / multiple * multiple;
    let is_dense = scope.dense_convolution(node).is_some();
    for (slot, name) in node.input.iter().enumerate().skip(1) {
        let Some(constant) = scope.maps.view.constant(name) else { continue };
        let is_kernel = node.op() == "Conv" && slot == 1;
        let mut tensor = scope.load(constant)?;
        let mut dims = constant.dims.clone();
        if is_kernel && is_dense && input_is_widened {
            dims[1] = round_up(dims[1]);
            tensor = pad_or_crop(&tensor, &dims, &[0; 4])?;
        }
        if output_is_widened && !dims.is_empty() {
            dims[0] = round_up(dims[0]);
            tensor = repeat_rows(&tensor, &dims)?;
        }
        if is_kernel && !is_dense {
            // A depthwise convolution has one group for each channel.
            new = new.with_int("group", dims[0]);
        }
        new.input[slot] = edit.add_constant(node, tensor);
    }
    edit.replace(node, [new]);
    Ok(())
}

/// Repeats the rows of `old` until the tensor has the shape `dims`.
fn repeat_rows(old: &Tensor, dims: &[i64]) -> Result<Tensor> {
    let shape = Shape::from_signed(dims)?;
    let count = shape.bytes(old.dtype)? / old.dtype.size();
    let values: Vec<f32> = old.floats().into_iter().cycle().take(count).collect();
    Tensor::new(&shape.0, &values)
}
