//! Collects the changes that a pass makes while it reads a graph, and applies them afterwards.

use std::collections::HashMap;

use trtbench_protocol::tensor::Tensor;

use crate::onnx::{Graph, Node, TensorProto};
use crate::precision::tidy::Names;

/// The node replacements and new constants of one pass.
pub struct Edit {
    /// The source of names that the graph does not use yet.
    pub names: Names,
    /// The new nodes, keyed by the first output of the node that they replace.
    replacements: HashMap<String, Vec<Node>>,
    constants: Vec<TensorProto>,
}

impl Edit {
    pub fn new(names: Names) -> Self {
        Self { names, replacements: HashMap::new(), constants: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.replacements.is_empty()
    }

    /// Adds a constant that is named after the node which reads it, and returns the name.
    pub fn add_constant(&mut self, reader: &Node, tensor: Tensor) -> String {
        let name = self.names.fresh(reader.label(), "constant");
        self.constants.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    /// Replaces `old` with the nodes `new`, and removes the declared shape of its first output.
    pub fn replace(&mut self, old: &Node, new: impl Into<Vec<Node>>) {
        if let Some(output) = old.output.first() {
            self.replacements.insert(output.clone(), new.into());
        }
    }

    pub fn apply(mut self, graph: &mut Graph) {
        graph.value_info.retain(|value| !self.replacements.contains_key(&value.name));
        for node in std::mem::take(&mut graph.node) {
            match node.output.first().and_then(|output| self.replacements.remove(output)) {
                Some(replacement) => graph.node.extend(replacement),
                None => graph.node.push(node),
            }
        }
        graph.initializer.extend(self.constants);
    }
}
