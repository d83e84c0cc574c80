//! Removes the operators that the CPU cannot run from a model, so that the rest can be sampled.

use std::collections::HashSet;

use trtbench_protocol::error::Result;

use super::tidy;
use crate::onnx::{Graph, Model, Node};

/// The part of a model that runs without some operators.
pub struct RunnablePart {
    pub model: Model,
    /// A pin for each node that was removed: the name of its first output.
    pub removed: Vec<String>,
}

/// Copies a model without the nodes of the operators `ops`, and without all that depends on them.
pub fn without_operators(model: &Model, ops: &[String]) -> Result<RunnablePart> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let mut missing_values = HashSet::<String>::new();
    let mut removed = Vec::new();
    for node in std::mem::take(&mut model.graph.node) {
        let group = with_nested_nodes(&node);
        let is_unsupported = group.iter().any(|member| ops.contains(&member.op_type));
        let reads_missing_value = node.reads().iter().any(|&name| missing_values.contains(name));
        if is_unsupported || reads_missing_value {
            missing_values.extend(node.output.iter().cloned());
            removed.extend(group.into_iter().filter_map(first_output).cloned());
        } else {
            model.graph.node.push(node);
        }
    }
    Ok(RunnablePart { model, removed })
}

/// The nodes in all of a node's subgraphs, followed by the node itself.
fn with_nested_nodes(node: &Node) -> Vec<&Node> {
    let subgraphs = node.subgraphs().flat_map(Graph::with_subgraphs);
    subgraphs.flat_map(|graph| &graph.node).chain([node]).collect()
}

fn first_output(node: &Node) -> Option<&String> {
    node.output.iter().find(|name| !name.is_empty())
}
