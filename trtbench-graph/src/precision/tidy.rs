//! Brings a graph into the form that the other passes rely on: nodes in running order, every
//! constant an initializer, and every value's name unique across all subgraphs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use crate::onnx::{Graph, Model, Node, TensorProto, ValueInfo};

/// The first version in which an initializer need not be an input.
const OLDEST_IR: i64 = 4;

/// Hands out names that the model does not use yet.
pub struct Names(HashSet<String>);

impl Names {
    pub fn of(model: &Model) -> Self {
        let graphs = model.graph.with_subgraphs();
        let nodes = graphs.iter().flat_map(|graph| &graph.node).map(|node| &node.name);
        Self(graphs.iter().flat_map(|graph| defined(graph)).chain(nodes).cloned().collect())
    }

    pub fn fresh(&mut self, base: &str, suffix: &str) -> String {
        let mut name = format!("{base}_{suffix}");
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

fn defined(graph: &Graph) -> impl Iterator<Item = &String> {
    let outputs = graph.node.iter().flat_map(|node| &node.output);
    let weights = graph.initializer.iter().map(|tensor| &tensor.name);
    graph
        .input
        .iter()
        .map(|input| &input.name)
        .chain(weights)
        .chain(outputs)
        .filter(|name| !name.is_empty())
}

pub fn tidy(model: &mut Model) -> Result<()> {
    model.header.ir_version = model.header.ir_version.max(Some(OLDEST_IR));
    model.graph.input = model.graph.fed_inputs().into_iter().cloned().collect();
    let taken: HashSet<String> = model.nodes().into_iter().map(|node| node.name.clone()).collect();
    // Conversion renames outputs. A backend's message must still lead to the user's node.
    for node in model.graph.node.iter_mut().filter(|node| node.name.is_empty()) {
        if !taken.contains(node.label()) {
            node.name = node.label().to_owned();
        }
    }
    let mut names = Names::of(model);
    tidy_graph(&mut model.graph, &mut names, &mut HashSet::new(), HashMap::new())
}

fn tidy_graph(
    graph: &mut Graph,
    names: &mut Names,
    seen: &mut HashSet<String>,
    mut renamed: HashMap<String, String>,
) -> Result<()> {
    // The two branches of an `If` may each define the same name.
    for name in defined(graph).cloned().collect::<std::collections::BTreeSet<_>>() {
        if !seen.insert(name.clone()) {
            renamed.insert(name.clone(), names.fresh(&name, "inner"));
        }
    }
    let values = graph
        .input
        .iter_mut()
        .chain(&mut graph.output)
        .chain(&mut graph.value_info)
        .map(|value| &mut value.name);
    let in_nodes =
        graph.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output));
    for name in
        values.chain(in_nodes).chain(graph.initializer.iter_mut().map(|tensor| &mut tensor.name))
    {
        if let Some(new) = renamed.get(name) {
            name.clone_from(new);
        }
    }
    for mut node in std::mem::take(&mut graph.node) {
        node.subgraphs_mut()
            .try_for_each(|inner| tidy_graph(inner, names, seen, renamed.clone()))?;
        match constant(&node)?
            .filter(|tensor| graph.output.iter().all(|output| output.name != tensor.name))
        {
            Some(tensor) => graph.initializer.push(tensor),
            None => graph.node.push(node),
        }
    }
    sort(graph)
}

fn constant(node: &Node) -> Result<Option<TensorProto>> {
    let ("Constant", [value], [name]) = (node.op(), &node.attribute[..], &node.output[..]) else {
        return Ok(None);
    };
    Ok(match value.name.as_str() {
        "value" => value.t.clone().map(|tensor| TensorProto { name: name.clone(), ..tensor }),
        "value_float" => {
            Some(TensorProto::new(name, &Tensor::new(&[], &[value.f.unwrap_or(0.0)])?))
        }
        "value_floats" => {
            Some(TensorProto::new(name, &Tensor::new(&[value.floats.len()], &value.floats)?))
        }
        _ => None,
    })
}

/// Keeps the order wherever it is valid already.
fn sort(graph: &mut Graph) -> Result<()> {
    let nodes = &graph.node;
    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.output.iter().map(move |name| (name.as_str(), index)));
    let producers: HashMap<&str, usize> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    let (mut waiting, mut readers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for &producer in node.reads().into_iter().filter_map(|name| producers.get(name)) {
            waiting[index] += 1;
            readers[producer].push(index);
        }
    }
    let mut free: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = free.pop() {
        order.push(index);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            free.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some(index) = waiting.iter().position(|&count| count > 0) {
        bail!("the graph has a cycle before node `{}`", nodes[index].label(); "export the model again");
    }
    let mut nodes = std::mem::take(&mut graph.node);
    graph.node = order.into_iter().map(|index| std::mem::take(&mut nodes[index])).collect();
    Ok(())
}

/// The names that the nodes read, or that leave the graph.
fn used<'a>(nodes: &'a [Node], outputs: &'a [ValueInfo]) -> impl Iterator<Item = &'a str> {
    nodes.iter().flat_map(Node::reads).chain(outputs.iter().map(|output| output.name.as_str()))
}

/// An `Identity` that only passed weights on would keep them in the file once a pass has replaced them.
pub fn drop_unread_identities(graph: &mut Graph) {
    let read: HashSet<String> = used(&graph.node, &graph.output).map(str::to_owned).collect();
    graph
        .node
        .retain(|it| it.op() != "Identity" || it.output.iter().any(|name| read.contains(name)));
}

/// Removes the initializers and the declared types that a pass has left without a use.
pub fn sweep(graph: &mut Graph) {
    graph.node.iter_mut().flat_map(Node::subgraphs_mut).for_each(sweep);
    let used: HashSet<&str> = used(&graph.node, &graph.output).collect();
    graph.initializer.retain(|tensor| used.contains(tensor.name.as_str()));
    graph.value_info.retain(|value| used.contains(value.name.as_str()));
}
