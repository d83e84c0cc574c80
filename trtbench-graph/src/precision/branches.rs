//! Makes values inside the branches of an `If` visible outside it, so that they can be calibrated.

use std::collections::HashMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{DType, Tensor};

use super::tidy::Names;
use crate::onnx::{Graph, Node, TensorProto, ValueInfo};

/// Turns each wanted value that lies in a branch into an extra output of its `If`. The output is an
/// empty tensor when the other branch runs. `wanted` must be sorted.
///
/// Returns a map from each wanted value in `graph` or its branches to the name that it has in `graph`.
pub fn expose_branch_values(
    graph: &mut Graph,
    wanted: &[String],
    names: &mut Names,
) -> Result<HashMap<String, String>> {
    let mut visible_names = HashMap::new();
    let inputs = graph.input.iter().map(|input| &input.name);
    let computed = graph.node.iter().flat_map(|node| &node.output);
    for name in inputs.chain(computed) {
        if wanted.binary_search(name).is_ok() {
            visible_names.insert(name.clone(), name.clone());
        }
    }

    for node in graph.node.iter_mut().filter(|node| node.op() == "If") {
        let mut by_branch = Vec::new();
        for branch in node.subgraphs_mut() {
            by_branch.push(expose_branch_values(branch, wanted, names)?);
        }
        for (branch_index, values) in by_branch.into_iter().enumerate() {
            for (value, name_in_branch) in values {
                let output = add_if_output(node, branch_index, &value, &name_in_branch, names)?;
                visible_names.insert(value, output);
            }
        }
    }
    Ok(visible_names)
}

/// Adds an output to an `If` node, and returns the output's name. The branch at `source_branch`
/// gives `name_in_branch` for that output, and the other branch gives an empty tensor.
fn add_if_output(
    node: &mut Node,
    source_branch: usize,
    value: &str,
    name_in_branch: &str,
    names: &mut Names,
) -> Result<String> {
    for (branch_index, branch) in node.subgraphs_mut().enumerate() {
        let source = if branch_index == source_branch {
            name_in_branch.to_owned()
        } else {
            let empty = names.fresh(value, "absent");
            branch.initializer.push(TensorProto::new(&empty, &Tensor::new::<f32>(&[0], &[])?));
            empty
        };
        let branch_output = names.fresh(value, "branch");
        branch.node.push(Node::new("Identity", &[&source], &branch_output));
        branch.output.push(ValueInfo::of_any_shape(&branch_output, DType::Float32));
    }
    let output = names.fresh(value, "outside");
    node.output.push(output.clone());
    Ok(output)
}
