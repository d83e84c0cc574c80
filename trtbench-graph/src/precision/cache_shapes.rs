//! Keeps ONNX Runtime from giving the new KV cache of a `GroupQueryAttention` a buffer that is too
//! small.
//!
//! Its shape inference takes the new cache to be as long as the old one. That is harmless for an
//! output of the model. Once a pass has made the cache an intermediate value, ONNX Runtime reuses
//! the buffer of another value that seems to have the same shape, and the run fails.

use std::collections::HashMap;

use trtbench_protocol::tensor::DType;

use super::view::View;
use crate::onnx::{Graph, Model, Node, ValueInfo};

/// Declares each such cache with dimensions that no other value has.
pub fn declare(model: &mut Model) {
    let view = View::new(model);
    let mut declarations = HashMap::new();
    for node in view.nodes.iter().filter(|node| node.op_type == "GroupQueryAttention") {
        for cache in node.output.iter().skip(1).take(2) {
            if let Some(dtype) = view.type_of(cache).and_then(DType::from_onnx)
                && !view.results.contains(cache.as_str())
            {
                let dims = [0, 1, 2, 3].map(|axis| format!("{cache}_axis_{axis}"));
                let declaration =
                    ValueInfo::new(cache, dtype, &dims.each_ref().map(String::as_str));
                declarations.insert(cache.clone(), declaration);
            }
        }
    }
    add_declarations(&mut model.graph, &mut declarations);
}

fn add_declarations(graph: &mut Graph, declarations: &mut HashMap<String, ValueInfo>) {
    for name in graph.node.iter().flat_map(|node| &node.output) {
        if let Some(declaration) = declarations.remove(name) {
            graph.value_info.retain(|value| value.name != *name);
            graph.value_info.push(declaration);
        }
    }
    for subgraph in graph.node.iter_mut().flat_map(Node::subgraphs_mut) {
        add_declarations(subgraph, declarations);
    }
}
