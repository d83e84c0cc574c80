//! Finds the nodes of the model from which each layer was made.

use std::collections::HashMap;

use trtbench_protocol::record::{Category, Layer};

use super::category::{category_of, of_operators};
use crate::onnx::{Model, Node};

/// The most nodes that ONNX Runtime fuses behind a convolution: a normalisation, a sum and an activation.
const MAX_FUSED_FOLLOWERS: usize = 3;

/// Finds the nodes of the main graph by the names that backends give their layers.
pub(super) struct NodeIndex<'a> {
    by_name: HashMap<&'a str, &'a Node>,
    /// Each node, by the name of its first output.
    producers: HashMap<&'a str, &'a Node>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(model: &'a Model) -> Self {
        let nodes = model.graph.node.iter();
        let by_output =
            nodes.clone().filter_map(|node| Some((node.output.first()?.as_str(), node)));
        let by_label = nodes.map(|node| (node.label(), node));
        Self {
            by_name: by_output.clone().chain(by_label).collect(),
            producers: by_output.collect(),
        }
    }

    pub fn nodes_of(&self, layer: &Layer) -> Vec<&'a Node> {
        if layer.nodes.is_empty() {
            let named = self.named_by(&layer.name);
            return named
                .map(|node| self.with_fused_producers(node, &layer.kind))
                .unwrap_or_default();
        }
        let mut nodes: Vec<&Node> = Vec::new();
        for node in layer.nodes.iter().filter_map(|name| self.by_name.get(name.as_str())) {
            if !nodes.iter().any(|known| std::ptr::eq(*known, *node)) {
                nodes.push(node);
            }
        }
        nodes
    }

    /// A convolution or a product that is fused with the nodes after it may be named after the last of those.
    /// This returns them all, if the chain leads back to a node of the kind of `operator`.
    fn with_fused_producers(&self, named: &'a Node, operator: &str) -> Vec<&'a Node> {
        let wanted = of_operators(&[operator]);
        let mut chain = vec![named];
        if !matches!(wanted, Category::Convolution | Category::Product) {
            return chain;
        }
        for _ in 0..=MAX_FUSED_FOLLOWERS {
            if of_operators(&[&chain[0].op_type]) == wanted {
                return chain;
            }
            let input = chain[0].operand(0).unwrap_or_default();
            let Some(producer) = self.producers.get(input) else { break };
            chain.insert(0, producer);
        }
        Vec::new()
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
