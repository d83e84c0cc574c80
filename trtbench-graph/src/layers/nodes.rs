//! Finds the nodes of the model from which each layer was made.

use std::collections::HashMap;

use trtbench_protocol::record::Layer;

use super::category::{category_of, of_operators};
use crate::onnx::{Model, Node};

/// Finds the nodes of the main graph by the names that backends give their layers.
pub(super) struct NodeIndex<'a> {
    by_name: HashMap<&'a str, &'a Node>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(model: &'a Model) -> Self {
        let nodes = model.graph.node.iter();
        let by_output =
            nodes.clone().filter_map(|node| Some((node.output.first()?.as_str(), node)));
        let by_label = nodes.map(|node| (node.label(), node));
        Self { by_name: by_output.chain(by_label).collect() }
    }

    pub fn nodes_of(&self, layer: &Layer) -> Vec<&'a Node> {
        if layer.nodes.is_empty() {
            return Vec::from_iter(self.named_by(&layer.name));
        }
        let mut nodes: Vec<&Node> = Vec::new();
        for node in layer.nodes.iter().filter_map(|name| self.by_name.get(name.as_str())) {
            if !nodes.iter().any(|known| std::ptr::eq(*known, *node)) {
                nodes.push(node);
            }
        }
        nodes
    }

    /// ONNX Runtime names a fused node after one of its parts, or after its output, with a suffix.
    fn named_by(&self, name: &str) -> Option<&'a Node> {
        let shorter = name.rmatch_indices(['/', '_']).map(|(end, _)| &name[..end]);
        std::iter::once(name).chain(shorter).find_map(|stem| self.by_name.get(stem).copied())
    }
}

/// Gives each layer its category, and its nodes with the one that does most first.
pub fn link_to_nodes(model: &Model, layers: &mut [Layer]) {
    let index = NodeIndex::new(model);
    for layer in layers {
        let mut nodes = index.nodes_of(layer);
        // A layer that only prepares data for a node carries that node's name too.
        if layer.reformat || nodes.is_empty() {
            layer.category = Some(category_of(layer));
            continue;
        }
        let mut operators: Vec<&str> = nodes.iter().map(|node| node.op_type.as_str()).collect();
        if layer.nodes.is_empty() {
            // This is the operator that ONNX Runtime ran, of which the node may be only a part.
            operators.push(&layer.kind);
        }
        layer.category = Some(of_operators(&operators));
        let is_main = |node: &&Node| Some(of_operators(&[&node.op_type])) == layer.category;
        nodes.sort_by_key(|node| !is_main(node));
        layer.nodes = nodes.iter().map(|node| node.label().to_owned()).collect();
    }
}
