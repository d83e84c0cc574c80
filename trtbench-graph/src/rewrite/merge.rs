//! Merges convolutions that read the same feature map and whose outputs are then concatenated, as
//! in SqueezeNet, into one convolution.
//!
//! The smaller kernels are padded with zeros, so the result is exact for every input size.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::Edit;
use super::feature_maps::{Convolution, is_activation, is_channel_concat};
use super::padding::pad_or_crop;
use super::scope::Scope;
use super::window::{Axis, with_axes};
use crate::onnx::Node;

/// A convolution, with an optional activation after it, whose result is read only by a `Concat`.
struct Branch<'a> {
    convolution: Convolution<'a>,
    axes: [Axis; 2],
    activation: Option<&'a Node>,
}

impl Branch<'_> {
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.activation.into_iter().chain([self.convolution.node])
    }
}

/// One operand of a `Concat`, with the branch that computes it if there is such a branch.
struct Operand<'a> {
    name: &'a str,
    branch: Option<Branch<'a>>,
}

pub fn merge_branches(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for node in scope.nodes() {
        if is_channel_concat(node) && !scope.pins.hold(node) {
            merge_operands(scope, edit, node)?;
        }
    }
    Ok(())
}

/// Merges each group of adjacent, compatible branches of one `Concat`.
fn merge_operands<'a>(scope: &Scope<'a>, edit: &mut Edit, concat: &'a Node) -> Result<()> {
    let operands: Vec<Operand> = concat
        .input
        .iter()
        .map(|name| Operand { name, branch: find_branch(scope, name) })
        .collect();
    let mut nodes = Vec::new();
    let mut remaining_inputs = Vec::new();
    for group in operands.chunk_by(|previous, next| can_merge(scope, previous, next)) {
        remaining_inputs.push(group[0].name.to_owned());
        if group.len() > 1 {
            let branches: Vec<&Branch> =
                group.iter().filter_map(|operand| operand.branch.as_ref()).collect();
            nodes.extend(merge_group(scope, edit, &branches)?);
        }
    }
    if nodes.is_empty() {
        return Ok(());
    }
    if let [only_input] = &remaining_inputs[..] {
        let identity = Node::new("Identity", &[only_input], &concat.output[0]);
        nodes.push(Node { name: concat.name.clone(), ..identity });
    } else {
        nodes.push(Node { input: remaining_inputs, ..concat.clone() });
    }
    edit.replace(concat, nodes);
    Ok(())
}

/// Returns the branch that computes `value`, if its convolution has one group and no dilation.
fn find_branch<'a>(scope: &Scope<'a>, value: &str) -> Option<Branch<'a>> {
    let mut node = exclusive_producer(scope, value)?;
    let mut activation = None;
    if is_activation(node) {
        activation = Some(node);
        node = exclusive_producer(scope, node.operand(0)?)?;
    }
    let convolution = scope.dense_convolution(node)?;
    let axes = convolution.axes?;
    let is_dilated = axes.iter().any(|axis| axis.span() != axis.taps);
    if is_dilated {
        return None;
    }
    Some(Branch { convolution, axes, activation })
}

/// Returns the node that computes `value`, if the value has one reader and is not a graph's output.
fn exclusive_producer<'a>(scope: &Scope<'a>, value: &str) -> Option<&'a Node> {
    let view = &scope.maps.view;
    if view.readers(value).len() != 1 || view.results.contains(value) {
        return None;
    }
    view.producer(value)
}

fn can_merge(scope: &Scope, previous: &Operand, next: &Operand) -> bool {
    let (Some(previous), Some(next)) = (&previous.branch, &next.branch) else { return false };
    // The merged nodes keep the names of the group's first branch, so only that branch may be
    // pinned.
    if next.nodes().any(|node| scope.pins.hold(node)) {
        return false;
    }
    let same_input = previous.convolution.node.input[0] == next.convolution.node.input[0]
        && previous.convolution.channels == next.convolution.channels;
    let output_geometry = |axis: Axis| (axis.stride, axis.size_offset());
    let same_output_size = previous.axes.map(output_geometry) == next.axes.map(output_geometry);
    same_input && same_output_size && same_activation(scope, previous, next)
}

fn same_activation(scope: &Scope, left: &Branch, right: &Branch) -> bool {
    match (left.activation, right.activation) {
        (Some(left), Some(right)) => {
            let mut parameters = left.input.iter().zip(&right.input).skip(1);
            left.op() == right.op()
                && left.attribute == right.attribute
                && left.input.len() == right.input.len()
                && parameters.all(|(left, right)| same_value(scope, left, right))
        }
        (None, None) => true,
        _ => false,
    }
}

/// Returns whether two names stand for one value, or for constants with equal contents.
fn same_value(scope: &Scope, left: &str, right: &str) -> bool {
    if left == right {
        return true;
    }
    let load = |name| scope.load(scope.maps.view.constant(name)?).ok();
    match (load(left), load(right)) {
        (Some(left), Some(right)) => left == right,
        _ => false,
    }
}

/// Removes the nodes of all `branches`, and returns the nodes that do their work together. The new
/// nodes keep the names of the first branch.
fn merge_group(scope: &Scope, edit: &mut Edit, branches: &[&Branch]) -> Result<Vec<Node>> {
    let vertical = enclosing_window(branches, 0);
    let horizontal = enclosing_window(branches, 1);
    let mut weights = Vec::new();
    let mut bias = Vec::new();
    for branch in branches {
        let convolution = &branch.convolution;
        let dims = [convolution.filters, convolution.channels, vertical.taps, horizontal.taps];
        let top = vertical.pad_before - branch.axes[0].pad_before;
        let left = horizontal.pad_before - branch.axes[1].pad_before;
        let padded = pad_or_crop(&scope.load(convolution.weights)?, &dims, &[0, 0, top, left])?;
        weights.extend(padded.iter_floats());
        bias.extend(scope.bias(convolution)?.iter_floats());
        for node in branch.nodes() {
            edit.replace(node, []);
        }
    }

    let first = branches[0];
    let filters = bias.len();
    let channels = first.convolution.channels as usize;
    let shape = [filters, channels, vertical.taps as usize, horizontal.taps as usize];
    let mut merged = with_axes(first.convolution.node, [vertical, horizontal]);
    merged.input = vec![
        merged.input[0].clone(),
        edit.add_constant(&merged, Tensor::new(&shape, &weights)?),
        edit.add_constant(&merged, Tensor::new(&[filters], &bias)?),
    ];
    let mut nodes = vec![merged];
    nodes.extend(first.activation.cloned());
    Ok(nodes)
}

/// Returns the smallest window along one axis that contains the window of every branch.
fn enclosing_window(branches: &[&Branch], axis: usize) -> Axis {
    let windows: Vec<Axis> = branches.iter().map(|branch| branch.axes[axis]).collect();
    let pad_before = windows.iter().map(|window| window.pad_before).max().unwrap_or(0);
    let taps_needed = |window: &Axis| pad_before - window.pad_before + window.taps;
    let taps = windows.iter().map(taps_needed).max().unwrap_or(1);
    // The total padding grows by as much as the kernel does, so the output keeps its size.
    let first = windows[0];
    let pad_after = first.pad_after + (taps - first.taps) - (pad_before - first.pad_before);
    Axis { pad_before, taps, pad_after, dilation: 1, ..first }
}
