//! Follows an input through the graph to learn which values are valid for that input.

use std::collections::HashSet;

use trtbench_protocol::job::{Dim, Usage};
use trtbench_protocol::tensor::DType;

use super::flow::Flow;
use crate::onnx::Node;

/// The longest vector of floats that may be the scales of a `Resize`. A longer vector is taken to
/// be data, such as an audio signal.
const MAX_RESIZE_SCALES: usize = 8;

/// Operators whose outputs hold values of their first operand, at most rounded or without the sign.
const PASSES_VALUES_ON: &[&str] = &[
    "Cast",
    "CastLike",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Expand",
    "Tile",
    "Slice",
    "Split",
    "Gather",
    "Pad",
    "Abs",
    "Floor",
    "Ceil",
    "Round",
];

/// Finds out whether the graph uses an input as a shape, as an index, as a number that must be
/// positive, or as plain data.
pub fn usage<'a>(flow: &Flow<'a>, input: &'a str, dtype: DType, dims: Option<&[Dim]>) -> Usage {
    if flow.decides_shapes(input) && !is_too_large_for_shape(dtype, dims) {
        return Usage::Shape;
    }
    let mut valid_indices: Option<i64> = None;
    let mut must_be_positive = false;
    // Each pending value equals the input plus at most the offset that is stored with it.
    let mut pending = vec![(input, 0_i64)];
    let mut visited = HashSet::from([input]);
    while let Some((name, offset)) = pending.pop() {
        for &(node, slot) in flow.readers(name) {
            if needs_positive_operand(node, slot) {
                must_be_positive = true;
            } else if is_index_operand(node, slot) {
                let count = table_rows(flow, node).saturating_sub(offset.max(0));
                valid_indices = Some(valid_indices.unwrap_or(count).min(count));
            } else if let Some(added) = added_offset(flow, node, slot) {
                for output in &node.output {
                    if visited.insert(output) {
                        pending.push((output, offset.saturating_add(added)));
                    }
                }
            }
        }
    }
    match valid_indices {
        Some(count) => Usage::Index(count.max(1) as usize),
        None if must_be_positive => Usage::Positive,
        None => Usage::Data,
    }
}

/// Returns whether an input is too large to be a list of sizes or scales. Such an input is ordinary
/// data even if it decides a shape, as a mask does whose sum is a length.
fn is_too_large_for_shape(dtype: DType, dims: Option<&[Dim]>) -> bool {
    match dims {
        Some([Dim::Fixed(length)]) => dtype.is_float() && *length > MAX_RESIZE_SCALES,
        Some(dims) => dims.len() > 1,
        None => false,
    }
}

fn needs_positive_operand(node: &Node, slot: usize) -> bool {
    match node.op_type.as_str() {
        "Log" | "Sqrt" | "Reciprocal" | "Pow" => slot == 0,
        "Div" | "Mod" => slot == 1,
        _ => false,
    }
}

fn is_index_operand(node: &Node, slot: usize) -> bool {
    slot == 1 && (node.op_type.starts_with("Gather") || node.op_type.starts_with("Scatter"))
}

/// If a node passes the values of one operand on to its outputs, returns the most that the node
/// adds to those values. Returns `None` if the node computes something else from them.
fn added_offset(flow: &Flow, node: &Node, slot: usize) -> Option<i64> {
    match (node.op_type.as_str(), slot) {
        ("Add", 0 | 1) => flow.largest_integer(node.operand(1 - slot)?),
        ("Concat", _) | ("Where", 1 | 2) => Some(0),
        (op, 0) if PASSES_VALUES_ON.contains(&op) => Some(0),
        _ => None,
    }
}

/// Returns how many indices a gather or scatter node accepts. If the table's size is unknown, only
/// the index 0 is safe, so the result is 1.
fn table_rows(flow: &Flow, node: &Node) -> i64 {
    let Some(dims) = node.operand(0).and_then(|table| flow.dims(table)) else { return 1 };
    if node.op_type.ends_with("ND") {
        return dims.iter().copied().min().unwrap_or(1);
    }
    let axis = node.int("axis").unwrap_or(0);
    let axis = if axis < 0 { axis + dims.len() as i64 } else { axis };
    dims.get(axis as usize).copied().unwrap_or(1)
}

/// If an input selects the branch of an `If` or the number of steps of a `Loop`, returns a value to
/// suggest for it. The value is the constant that the graph compares the input with, or else 1.
pub fn branch_value<'a>(flow: &Flow<'a>, input: &'a str) -> Option<f64> {
    // Each pending value is stored with the first constant that it was compared with on its way.
    let mut pending = vec![(input, None)];
    let mut visited = HashSet::from([input]);
    while let Some((name, compared_with)) = pending.pop() {
        for &(node, slot) in flow.readers(name) {
            let compared_with = match (node.op(), slot) {
                ("If", 0) | ("Loop", 0 | 1) => return Some(compared_with.unwrap_or(1.0)),
                ("Equal" | "Less" | "Greater" | "LessOrEqual" | "GreaterOrEqual", 0 | 1) => {
                    compared_with.or_else(|| flow.scalar(node.operand(1 - slot)?))
                }
                ("Not" | "And" | "Or" | "Add" | "Sub" | "Mul" | "Div" | "Mod", _) => compared_with,
                (op, 0) if PASSES_VALUES_ON.contains(&op) || op.starts_with("Reduce") => {
                    compared_with
                }
                _ => continue,
            };
            for output in &node.output {
                if visited.insert(output) {
                    pending.push((output, compared_with));
                }
            }
        }
    }
    None
}
