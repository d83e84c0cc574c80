//! Brings a graph into the form that the other passes rely on, and cleans up after those passes.
//!
//! In a tidy graph, the nodes are in running order, constants are initializers, and the name of each
//! value is unique across all subgraphs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use crate::onnx::{Graph, Model, Node, TensorProto, ValueInfo};

/// The first IR version in which an initializer need not be listed as an input.
const OLDEST_IR: i64 = 4;

/// Hands out names that a model does not use yet, for new values and nodes.
pub struct Names(HashSet<String>);

impl Names {
    pub fn of(model: &Model) -> Self {
        let mut used = HashSet::new();
        for graph in model.graph.with_subgraphs() {
            used.extend(defined_values(graph).cloned());
            used.extend(graph.node.iter().map(|node| node.name.clone()));
        }
        Self(used)
    }

    /// Reserves and returns the name `base_suffix`, with underscores appended if that name is taken.
    pub fn fresh(&mut self, base: &str, suffix: &str) -> String {
        let mut name = format!("{base}_{suffix}");
        while self.0.contains(&name) {
            name.push('_');
        }
        self.0.insert(name.clone());
        name
    }
}

/// The names of a graph's inputs, its initializers and the outputs of its nodes.
fn defined_values(graph: &Graph) -> impl Iterator<Item = &String> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let initializers = graph.initializer.iter().map(|tensor| &tensor.name);
    let computed = graph.node.iter().flat_map(|node| &node.output);
    inputs.chain(initializers).chain(computed).filter(|name| !name.is_empty())
}

/// Sorts a model's nodes, turns its constants into initializers, and makes its names unique.
pub fn tidy(model: &mut Model) -> Result<()> {
    model.header.ir_version = model.header.ir_version.max(Some(OLDEST_IR));
    model.graph.input = model.graph.fed_inputs().into_iter().cloned().collect();
    name_unnamed_nodes(model);
    let mut names = Names::of(model);
    tidy_graph(&mut model.graph, &mut names, &mut HashSet::new(), HashMap::new())
}

/// Names each unnamed node of the main graph after its first output. Conversion renames outputs, and
/// a backend's error message must still lead the user to the original node.
fn name_unnamed_nodes(model: &mut Model) {
    let taken: HashSet<String> = model.nodes().into_iter().map(|node| node.name.clone()).collect();
    for node in &mut model.graph.node {
        if node.name.is_empty() && !taken.contains(node.label()) {
            node.name = node.label().to_owned();
        }
    }
}

/// Tidies a graph and its subgraphs. `defined` holds the values of all graphs that were visited
/// before. `renamed` holds the new names of values in the enclosing graphs.
fn tidy_graph(
    graph: &mut Graph,
    names: &mut Names,
    defined: &mut HashSet<String>,
    mut renamed: HashMap<String, String>,
) -> Result<()> {
    // ONNX lets the two branches of an `If` define the same name.
    let own_values: BTreeSet<&String> = defined_values(graph).collect();
    for name in own_values {
        let is_new = defined.insert(name.clone());
        if !is_new {
            renamed.insert(name.clone(), names.fresh(name, "inner"));
        }
    }
    rename_values(graph, &renamed);

    for mut node in std::mem::take(&mut graph.node) {
        for subgraph in node.subgraphs_mut() {
            tidy_graph(subgraph, names, defined, renamed.clone())?;
        }
        let is_output = |name: &str| graph.output.iter().any(|output| output.name == name);
        match as_initializer(&node)? {
            Some(tensor) if !is_output(&tensor.name) => graph.initializer.push(tensor),
            _ => graph.node.push(node),
        }
    }
    sort_nodes(graph)
}

/// Renames values in one graph, but not in its subgraphs.
fn rename_values(graph: &mut Graph, renamed: &HashMap<String, String>) {
    let rename = |name: &mut String| {
        if let Some(new_name) = renamed.get(name) {
            name.clone_from(new_name);
        }
    };
    for value in graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info) {
        rename(&mut value.name);
    }
    for node in &mut graph.node {
        for name in node.input.iter_mut().chain(&mut node.output) {
            rename(name);
        }
    }
    for tensor in &mut graph.initializer {
        rename(&mut tensor.name);
    }
}

/// The initializer that can replace a node, if the node is a `Constant` of a tensor or of floats.
fn as_initializer(node: &Node) -> Result<Option<TensorProto>> {
    let ("Constant", [value], [name]) = (node.op(), &node.attribute[..], &node.output[..]) else {
        return Ok(None);
    };
    let tensor = match value.name.as_str() {
        "value" => {
            return Ok(value.t.clone().map(|tensor| TensorProto { name: name.clone(), ..tensor }));
        }
        "value_float" => Tensor::new(&[], &[value.f.unwrap_or(0.0)])?,
        "value_floats" => Tensor::new(&[value.floats.len()], &value.floats)?,
        _ => return Ok(None),
    };
    Ok(Some(TensorProto::from_tensor(name, tensor)))
}

fn sort_nodes(graph: &mut Graph) -> Result<()> {
    let order = running_order(&graph.node)?;
    let mut nodes = std::mem::take(&mut graph.node);
    graph.node = order.into_iter().map(|position| std::mem::take(&mut nodes[position])).collect();
    Ok(())
}

/// The positions of the nodes in topological order. The given order is kept wherever it is valid.
fn running_order(nodes: &[Node]) -> Result<Vec<usize>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            producers.insert(name.as_str(), position);
        }
    }
    let mut missing_operands = vec![0; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
    for (position, node) in nodes.iter().enumerate() {
        for &producer in node.reads().into_iter().filter_map(|name| producers.get(name)) {
            missing_operands[position] += 1;
            readers[producer].push(position);
        }
    }

    let mut ready: BinaryHeap<Reverse<usize>> =
        (0..nodes.len()).filter(|&position| missing_operands[position] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(position)) = ready.pop() {
        order.push(position);
        for &reader in &readers[position] {
            missing_operands[reader] -= 1;
            if missing_operands[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    if let Some(position) = missing_operands.iter().position(|&count| count > 0) {
        bail!(
            "the graph has a cycle before node `{}`", nodes[position].label();
            "export the model again"
        );
    }
    Ok(order)
}

/// The names of the values that the nodes read, or that are outputs of the graph.
fn used_values<'a>(nodes: &'a [Node], outputs: &'a [ValueInfo]) -> impl Iterator<Item = &'a str> {
    nodes.iter().flat_map(Node::reads).chain(outputs.iter().map(|output| output.name.as_str()))
}

/// Removes the `Identity` nodes whose results are not used. After a pass has replaced some weights,
/// an `Identity` that passed on the old weights would keep them in the file.
pub fn drop_unread_identities(graph: &mut Graph) {
    let used: HashSet<String> =
        used_values(&graph.node, &graph.output).map(str::to_owned).collect();
    let is_used = |node: &Node| node.output.iter().any(|name| used.contains(name));
    graph.node.retain(|node| node.op() != "Identity" || is_used(node));
}

/// Removes the unused initializers and type declarations from a graph and its subgraphs.
pub fn sweep(graph: &mut Graph) {
    for subgraph in graph.node.iter_mut().flat_map(Node::subgraphs_mut) {
        sweep(subgraph);
    }
    let used: HashSet<&str> = used_values(&graph.node, &graph.output).collect();
    graph.initializer.retain(|tensor| used.contains(tensor.name.as_str()));
    graph.value_info.retain(|value| used.contains(value.name.as_str()));
}
