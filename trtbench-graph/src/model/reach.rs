//! Finds which values of a graph depend on a given value, in their contents or in their size.

use std::collections::{HashMap, HashSet};

use super::flow::shape_operands;
use crate::onnx::{Graph, Model, Node};

/// Operators whose output's size depends on the contents of their operands.
pub const SIZED_BY_VALUES: [&str; 4] = ["NonZero", "NonMaxSuppression", "Unique", "Compress"];

/// How a change in one value affects a value that is computed from it.
#[derive(Clone, Copy)]
enum Edge<'a> {
    /// A change of contents changes the contents, and a change of size changes the size.
    Plain,
    /// Only the size of the first value is read, and it becomes the contents of the second.
    ReadsSize,
    /// The contents of the first value also decide the size of the second, at this node.
    DecidesSize(&'a Node),
}

/// Maps the name of each value to the values that are computed directly from it.
pub struct Dependencies<'a>(HashMap<&'a str, Vec<(&'a str, Edge<'a>)>>);

/// The values that depend on a set of source values.
#[derive(Default)]
pub struct Reached<'a> {
    /// The values whose contents may change with the sources.
    pub values: HashSet<&'a str>,
    /// The values whose size may change with the sources, each with the node that first turns
    /// contents into a size.
    pub sizes: HashMap<&'a str, &'a Node>,
}

impl<'a> Dependencies<'a> {
    pub fn of(model: &'a Model) -> Self {
        let mut dependencies = Self(HashMap::new());
        for graph in model.graph.with_subgraphs() {
            for node in &graph.node {
                dependencies.add_operands(node);
                dependencies.add_subgraph_results(node);
            }
        }
        dependencies
    }

    fn link(
        &mut self,
        from: &'a str,
        targets: impl IntoIterator<Item = &'a String>,
        edge: Edge<'a>,
    ) {
        // An empty name stands for an omitted operand.
        if from.is_empty() {
            return;
        }
        let edges = self.0.entry(from).or_default();
        edges.extend(targets.into_iter().map(|target| (target.as_str(), edge)));
    }

    /// Links each operand of a node to the node's outputs, and to the inputs of its subgraphs.
    fn add_operands(&mut self, node: &'a Node) {
        for (slot, operand) in node.input.iter().enumerate() {
            let subgraph_inputs = node.subgraphs().flat_map(input_names);
            self.link(operand, node.output.iter().chain(subgraph_inputs), operand_edge(node, slot));
        }
    }

    /// Links the results of a node's subgraphs to the node's outputs. The results of a loop's body
    /// are also linked to the body's inputs, because they feed its next step.
    fn add_subgraph_results(&mut self, node: &'a Node) {
        for body in node.subgraphs() {
            for (slot, result) in body.output.iter().enumerate() {
                if node.op() == "If" {
                    self.link(&result.name, node.output.get(slot), Edge::Plain);
                    continue;
                }
                let is_loop_condition = node.op() == "Loop" && slot == 0;
                let edge = if is_loop_condition { Edge::DecidesSize(node) } else { Edge::Plain };
                self.link(&result.name, node.output.iter().chain(input_names(body)), edge);
            }
        }
    }

    /// Returns the values that are affected when the contents of `sources` change.
    pub fn reached_from(&self, sources: impl IntoIterator<Item = &'a str>) -> Reached<'a> {
        // If the size of a pending value may change, it is stored with the node that causes that.
        let mut pending: Vec<(&str, Option<&Node>)> =
            sources.into_iter().map(|name| (name, None)).collect();
        let mut reached = Reached::default();
        while let Some((name, sizing_node)) = pending.pop() {
            let mut is_new = reached.values.insert(name);
            if let Some(node) = sizing_node
                && !reached.sizes.contains_key(name)
            {
                reached.sizes.insert(name, node);
                is_new = true;
            }
            if !is_new {
                continue;
            }
            let Some(edges) = self.0.get(name) else { continue };
            for &(next, edge) in edges {
                match edge {
                    Edge::Plain => pending.push((next, sizing_node)),
                    Edge::ReadsSize if sizing_node.is_some() => pending.push((next, None)),
                    Edge::ReadsSize => {}
                    Edge::DecidesSize(node) => pending.push((next, sizing_node.or(Some(node)))),
                }
            }
        }
        reached
    }
}

fn input_names(graph: &Graph) -> impl Iterator<Item = &String> {
    graph.input.iter().map(|input| &input.name)
}

/// Returns how the operand at `slot` affects the outputs of a node.
fn operand_edge(node: &Node, slot: usize) -> Edge<'_> {
    let op = node.op();
    if matches!(op, "Shape" | "Size") {
        return Edge::ReadsSize;
    }
    // The choice of a branch, or the number of a loop's steps, may decide a size too.
    let controls_flow = matches!((op, slot), ("If", 0) | ("Loop", 0 | 1));
    if controls_flow || SIZED_BY_VALUES.contains(&op) || shape_operands(op).contains(&slot) {
        Edge::DecidesSize(node)
    } else {
        Edge::Plain
    }
}
