//! Decides which nodes of a graph compute in 16 bits, and lists the nodes that stay in FP32.

use std::collections::HashSet;

use trtbench_protocol::error::Result;
use trtbench_protocol::record::KeptNode;

use super::fp32_reasons::{Constraints, QUANTISED, fp32_reasons};
use super::input_dependence::depends_on_inputs;
use super::operators::{
    has_subgraph, only_moves_data, operand_follows_type, reads_only_shape, takes_any_float,
};
use super::view::View;
use crate::onnx::Node;

/// The division of a graph's nodes between 16 bits and FP32.
pub struct Choice {
    /// The outputs of the nodes that are converted to 16 bits.
    pub converted: HashSet<String>,
    /// The nodes that compute on the inputs and stay in FP32, each with the reason.
    pub kept: Vec<KeptNode>,
}

/// Chooses the nodes to convert to the 16-bit type of `constraints`.
pub fn choose_half_nodes(view: &View, constraints: &Constraints) -> Result<Choice> {
    let reasons = fp32_reasons(view, constraints)?;
    let input_dependent = depends_on_inputs(view);
    let mut is_half = Vec::new();
    for (node, reason) in view.nodes.iter().zip(&reasons) {
        is_half.push(reason.is_none() && produces_fp32(view, node));
    }
    match_sources_to_readers(view, &input_dependent, &mut is_half);
    let is_half = without_movement_only_groups(view, &is_half);

    let mut choice = Choice { converted: HashSet::new(), kept: Vec::new() };
    for (position, node) in view.nodes.iter().enumerate() {
        if is_half[position] {
            choice.converted.extend(node.output.iter().filter(|name| !name.is_empty()).cloned());
        }
        let computes = input_dependent[position]
            && produces_fp32(view, node)
            && !only_moves_data(node)
            && !has_subgraph(node);
        if computes
            && let Some(reason) = reasons[position]
            && reason != QUANTISED
        {
            choice.kept.push(KeptNode {
                node: node.label().to_owned(),
                op: node.op_type.clone(),
                reason: reason.to_owned(),
            });
        }
    }
    Ok(choice)
}

fn produces_fp32(view: &View, node: &Node) -> bool {
    node.output.iter().any(|name| view.is_float(name))
}

/// Keeps each constant-folded node, and each cast from another type, in FP32 unless all its readers
/// want 16 bits.
fn match_sources_to_readers(view: &View, input_dependent: &[bool], is_half: &mut [bool]) {
    let computes_sizes = computes_from_shapes(view, input_dependent);
    for (position, node) in view.nodes.iter().enumerate().rev() {
        let casts_from_other_type =
            node.op() == "Cast" && !node.input.iter().any(|name| view.is_float(name));
        if input_dependent[position] && !casts_from_other_type {
            continue;
        }
        let readers_want_half =
            node.output.iter().all(|name| all_readers_want_half(view, is_half, name));
        // Sizes of tensors must stay exact, so they are neither cast to 16 bits nor computed in them.
        let would_round_sizes =
            computes_sizes[position] && (casts_from_other_type || !only_moves_data(node));
        if !readers_want_half || would_round_sizes {
            is_half[position] = false;
        }
    }
}

/// For each node, whether it is constant-folded and depends on the shape of a tensor.
fn computes_from_shapes(view: &View, input_dependent: &[bool]) -> Vec<bool> {
    let mut from_shapes = vec![false; view.nodes.len()];
    for (position, node) in view.nodes.iter().enumerate() {
        let mut producers = node.input.iter().filter_map(|name| view.position(name));
        let reads_sizes = producers.any(|producer| from_shapes[producer]);
        from_shapes[position] =
            !input_dependent[position] && (reads_sizes || reads_only_shape(node));
    }
    from_shapes
}

fn all_readers_want_half(view: &View, is_half: &[bool], value: &str) -> bool {
    if view.results.contains(value) {
        return false;
    }
    view.readers(value).iter().all(|&(position, slot)| {
        let reader = view.nodes[position];
        reader.op() == "Shape" || (is_half[position] && operand_follows_type(reader, slot))
    })
}

/// Returns `is_half` without the connected groups of 16-bit nodes that only move data. Such a group
/// would need casts, and would gain nothing.
fn without_movement_only_groups(view: &View, is_half: &[bool]) -> Vec<bool> {
    let mut stays_half = vec![false; is_half.len()];
    let mut pending = Vec::new();
    for (position, node) in view.nodes.iter().enumerate() {
        if is_half[position] && !only_moves_data(node) && !takes_any_float(node) {
            stays_half[position] = true;
            pending.push(position);
        }
    }
    while let Some(position) = pending.pop() {
        let node = view.nodes[position];
        let producers = node.input.iter().filter_map(|name| view.position(name));
        let readers =
            node.output.iter().flat_map(|name| view.readers(name)).map(|&(reader, _)| reader);
        for neighbour in producers.chain(readers) {
            if is_half[neighbour] && !stays_half[neighbour] {
                stays_half[neighbour] = true;
                pending.push(neighbour);
            }
        }
    }
    stays_half
}
