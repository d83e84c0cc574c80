//! Finds out how the graph computes each output, which decides how the accuracy check judges it.

use std::collections::{BTreeMap, HashSet};

use trtbench_protocol::job::{Choice, Rule, Traits};

use super::flow::Flow;
use super::heads::{find_head, is_linear_layer};
use super::reach::{Dependencies, Reached};
use crate::onnx::{Function, Graph, Model, Node};

/// Operators that keep the values of their first operand, in the same order.
const KEEPS_ORDER: [&str; 6] = ["Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"];
/// Operators whose result holds positions.
const MAKES_INDICES: [&str; 4] = ["ArgMax", "ArgMin", "NonZero", "Multinomial"];
/// Operators whose result holds ids if their first operand does.
const KEEPS_INDICES: [&str; 11] = [
    "Transpose",
    "Slice",
    "Concat",
    "Gather",
    "Expand",
    "Tile",
    "Resize",
    "Pad",
    "Add",
    "Sub",
    "Mod",
];
/// The `accuracy_level` at which `MatMulNBits` computes in INT8.
const INT8_ACCURACY_LEVEL: i64 = 4;
/// The prefixes of the names of operators that round their first operand to 8 bits or fewer.
const QUANTISING_PREFIXES: [&str; 6] =
    ["QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention", "QGemm", "QMoE"];
/// The most nodes to step back through from an output. A limit is needed because a damaged graph
/// can have a cycle.
const MAX_STEPS: usize = 16;

type NodePredicate<'a> = &'a dyn Fn(&Node) -> bool;

/// Names a node in a message, as in "NonZero node `where`".
pub fn describe_node(node: &Node) -> String {
    format!("{} node `{}`", node.op_type, node.label())
}

/// Returns the traits of each output, keyed by the output's name.
///
/// `data_inputs` are the inputs whose values differ from one input set to the next. An output
/// counts as random here if a random operator reaches it. Only running the model shows whether it is.
pub fn of_outputs<'a>(
    model: &'a Model,
    flow: &Flow<'a>,
    data_inputs: &[&'a str],
) -> BTreeMap<String, Traits> {
    let dependencies = Dependencies::of(model);
    let from_data = dependencies.reached_from(data_inputs.iter().copied());
    let downstream_of = |predicate: NodePredicate| {
        let outputs = matching_nodes(model, predicate).into_iter().flat_map(|node| &node.output);
        dependencies.reached_from(outputs.map(String::as_str))
    };
    let random = downstream_of(&|node| may_be_random(node, flow));
    let ranked = downstream_of(&|node| matches!(node.op(), "TopK" | "NonMaxSuppression"));
    let quantised = downstream_of(&|node| quantises_data(node, flow, &from_data));
    let after_layers = downstream_of(&|node| is_linear_layer(node, flow));

    let mut traits_by_output = BTreeMap::new();
    for output in &model.graph.output {
        let name = output.name.as_str();
        let origin = find_origin(flow, name);
        let sizing_node = random.sizes.get(name).or(from_data.sizes.get(name));
        let traits = Traits {
            random: random.values.contains(name),
            indices: holds_indices(flow, name),
            quantised: quantised.values.contains(name),
            ranked: ranked.values.contains(name),
            probabilities: origin
                .is_some_and(|origin| matches!(origin.node.op(), "Sigmoid" | "Softmax")),
            head: find_head(flow, name, &after_layers.values),
            choice: origin.and_then(|origin| find_choice(model, flow, origin)),
            sized_by: sizing_node.copied().map(describe_node),
            randomly_sized: random.sizes.contains_key(name),
            ..Traits::default()
        };
        traits_by_output.insert(output.name.clone(), traits);
    }
    traits_by_output
}

/// Returns the nodes that match `predicate`, and the nodes that call a function which contains such
/// a node, directly or through other functions.
fn matching_nodes<'a>(model: &'a Model, predicate: NodePredicate) -> Vec<&'a Node> {
    let is_match = |node: &Node, matching_functions: &HashSet<(&str, &str)>| {
        predicate(node)
            || matching_functions.contains(&(node.domain.as_str(), node.op_type.as_str()))
    };
    // Functions may call each other in any order, so the search repeats until it finds no more.
    let mut matching_functions = HashSet::new();
    let mut found_more = true;
    while found_more {
        found_more = false;
        for function in &model.header.functions {
            if function_nodes(function).any(|node| is_match(node, &matching_functions)) {
                let id = (function.domain.as_str(), function.name.as_str());
                found_more |= matching_functions.insert(id);
            }
        }
    }
    let nodes = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.node);
    nodes.filter(|node| is_match(node, &matching_functions)).collect()
}

/// Returns the nodes of a function, including the nodes of their subgraphs.
fn function_nodes(function: &Function) -> impl Iterator<Item = &Node> {
    let subgraphs = function.node.iter().flat_map(Node::subgraphs).flat_map(Graph::with_subgraphs);
    function.node.iter().chain(subgraphs.flat_map(|graph| &graph.node))
}

fn may_be_random(node: &Node, flow: &Flow) -> bool {
    // ONNX Runtime's own operators count too, so the domain is not looked at.
    let op = node.op_type.as_str();
    if !op.ends_with("Dropout") {
        return op.starts_with("Random") || matches!(op, "Bernoulli" | "Multinomial" | "Sampling");
    }
    // Exported models are full of dropouts that never train, and those need no extra runs.
    let training_mode = node.operand(if op.ends_with("BiasDropout") { 4 } else { 2 });
    training_mode.is_some_and(|mode| flow.scalar(mode) != Some(0.0))
}

/// Returns whether a node quantises a value that depends on the input data, unlike a weight.
fn quantises_data(node: &Node, flow: &Flow, from_data: &Reached) -> bool {
    let quantises = match node.op_type.as_str() {
        // At this accuracy level, a product with packed weights rounds its other operand to 8 bits.
        "MatMulNBits" => node.int("accuracy_level") == Some(INT8_ACCURACY_LEVEL),
        // ONNX Runtime fuses a product with quantised weights into a `MatMulNBits` of that level.
        "MatMul" | "Gemm" => {
            let weights = node.operand(1).and_then(|weights| find_origin(flow, weights));
            weights.is_some_and(|weights| weights.node.op_type == "DequantizeLinear")
        }
        op => QUANTISING_PREFIXES.iter().any(|prefix| op.starts_with(prefix)),
    };
    quantises && node.operand(0).is_some_and(|operand| from_data.values.contains(operand))
}

/// Returns whether a value is made of positions, which have at most been moved about or renumbered.
fn holds_indices(flow: &Flow, value: &str) -> bool {
    let mut name = value;
    for _ in 0..MAX_STEPS {
        let Some(Origin { node, .. }) = find_origin(flow, name) else { return false };
        match node.operand(0) {
            Some(operand) if KEEPS_INDICES.contains(&node.op()) => name = operand,
            _ => return MAKES_INDICES.contains(&node.op()),
        }
    }
    false
}

/// The node that computes a value, and the output of that node which holds the value.
#[derive(Clone, Copy)]
struct Origin<'a> {
    node: &'a Node,
    output: &'a str,
}

/// Finds the node that computes a value, looking through nodes that only cast or reshape it.
fn find_origin<'a>(flow: &Flow<'a>, value: &'a str) -> Option<Origin<'a>> {
    let mut output = value;
    for _ in 0..MAX_STEPS {
        let node = flow.producer(output)?;
        if !KEEPS_ORDER.contains(&node.op()) {
            return Some(Origin { node, output });
        }
        output = node.operand(0)?;
    }
    None
}

/// If a value is chosen by comparing scores, as a predicted class is, returns how it is chosen.
fn find_choice(model: &Model, flow: &Flow, origin: Origin) -> Option<Choice> {
    let node = origin.node;
    if matches!(node.op_type.as_str(), "Gather" | "ArrayFeatureExtractor") {
        return find_choice_of_label(model, flow, node);
    }
    let rule = choice_rule(flow, origin)?;
    // The accuracy check exposes the scores as an output, which works only in the main graph.
    let is_in_main_graph = model.graph.node.iter().any(|other| std::ptr::eq(other, node));
    if !is_in_main_graph {
        return None;
    }
    Some(Choice { scores: node.operand(0)?.to_owned(), rule, labels: Vec::new() })
}

/// Returns the choice of a node that looks up a chosen position in a constant list of labels.
fn find_choice_of_label(model: &Model, flow: &Flow, lookup: &Node) -> Option<Choice> {
    let labels = flow.list(lookup.operand(0)?)?;
    let position = find_origin(flow, lookup.operand(1)?)?;
    let op = position.node.op();
    if !op.starts_with("Arg") && op != "TopK" {
        return None;
    }
    let choice = find_choice(model, flow, position)?;
    Some(Choice { labels, ..choice })
}

fn choice_rule(flow: &Flow, Origin { node, output }: Origin) -> Option<Rule> {
    match node.op() {
        "Round" => {
            let rounds_probability = flow.producer(node.operand(0)?)?.op() == "Sigmoid";
            rounds_probability.then_some(Rule::Threshold(0.5))
        }
        "ArgMax" | "ArgMin" => Some(Rule::Position(node.int("axis").unwrap_or(0))),
        "TopK" => {
            let is_indices = node.output.get(1)? == output;
            is_indices.then_some(Rule::Position(node.int("axis").unwrap_or(-1)))
        }
        "Greater" | "Less" | "GreaterOrEqual" | "LessOrEqual" => {
            let threshold = flow.scalar(node.operand(1)?)?;
            threshold.is_finite().then_some(Rule::Threshold(threshold))
        }
        _ => None,
    }
}
