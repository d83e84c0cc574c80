//! Loads a model on the CPU so that it returns intermediate values in place of its outputs.
//!
//! The time that ONNX Runtime takes to load a graph grows with the square of its number of outputs.
//! So a long graph is cut into pieces, which run one after the other.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::tensor::{DType, Tensor, TensorSet};

use super::cache_shapes;
use super::view::View;
use crate::evaluator::{Evaluation, Evaluator, LoadGraph};
use crate::onnx::{Model, Node, TensorProto, ValueInfo};

/// Each piece but the last has at least this many nodes.
const NODES_IN_PIECE: usize = 3000;

/// Loads a model, and returns an evaluator that gives `values` in this order.
///
/// The model's nodes must be in running order. The files that are written into `scratch` are deleted
/// before the function returns.
pub fn load_exposing(
    mut model: Model,
    values: &[String],
    scratch: &Path,
    cpu: LoadGraph,
) -> Result<Evaluator> {
    let view = View::new(&model);
    let lengths = piece_lengths(&view);
    let possible_inputs = possible_piece_inputs(&view);
    model.graph.output.clear();
    cache_shapes::declare(&mut model);
    let mut nodes = std::mem::take(&mut model.graph.node).into_iter();
    let node_groups: Vec<Vec<Node>> =
        lengths.into_iter().map(|length| nodes.by_ref().take(length).collect()).collect();
    let builder = PieceBuilder::new(model, possible_inputs);

    // The pieces are built from the last to the first, since a piece must also give the values that
    // later pieces read.
    let mut wanted: BTreeSet<String> = values.iter().cloned().collect();
    let mut pieces = Vec::new();
    for nodes in node_groups.into_iter().rev() {
        let Some(model) = builder.build(nodes, &wanted) else { continue };
        let inputs: Vec<String> = model.graph.input.iter().map(|info| info.name.clone()).collect();
        wanted.extend(inputs.iter().cloned());
        pieces.push(Piece { inputs, evaluate: load(model, scratch, cpu)? });
    }
    pieces.reverse();

    let values = values.to_vec();
    Ok(Box::new(move |inputs| run_pieces(&mut pieces, inputs, &values)))
}

/// A declaration of a value that gives only its name, and leaves the type to the backend.
pub fn untyped_value(name: &str) -> ValueInfo {
    ValueInfo { name: name.to_owned(), ..ValueInfo::default() }
}

/// A loaded run of consecutive nodes.
struct Piece {
    inputs: Vec<String>,
    evaluate: Evaluator,
}

fn run_pieces(pieces: &mut [Piece], inputs: &TensorSet, values: &[String]) -> Result<TensorSet> {
    let mut known: HashMap<String, Tensor> = inputs.iter().cloned().collect();
    for piece in pieces {
        let mut piece_inputs = TensorSet::new();
        for name in &piece.inputs {
            if let Some(tensor) = known.get(name) {
                piece_inputs.push((name.clone(), tensor.clone()));
            }
        }
        known.extend((piece.evaluate)(&piece_inputs)?);
    }
    let mut results = TensorSet::new();
    for name in values {
        let Some(named_tensor) = known.remove_entry(name) else {
            bail!("the model did not produce the value `{name}` when it ran on the CPU");
        };
        results.push(named_tensor);
    }
    Ok(results)
}

/// Makes a model of its own from a run of consecutive nodes.
struct PieceBuilder {
    /// The original model with its nodes, inputs, initializers and declared types removed.
    template: Model,
    possible_inputs: HashMap<String, ValueInfo>,
    initializers: HashMap<String, TensorProto>,
    value_info: Vec<ValueInfo>,
}

impl PieceBuilder {
    /// The nodes of `model` must have been taken out.
    fn new(mut model: Model, possible_inputs: HashMap<String, ValueInfo>) -> Self {
        let graph = &mut model.graph;
        graph.input.clear();
        let initializers =
            graph.initializer.drain(..).map(|tensor| (tensor.name.clone(), tensor)).collect();
        let value_info = std::mem::take(&mut graph.value_info);
        Self { template: model, possible_inputs, initializers, value_info }
    }

    /// A model of `nodes` whose outputs are the wanted values that they produce. Returns `None` if
    /// the nodes produce no wanted value.
    fn build(&self, nodes: Vec<Node>, wanted: &BTreeSet<String>) -> Option<Model> {
        let produced: BTreeSet<&str> =
            nodes.iter().flat_map(|node| &node.output).map(String::as_str).collect();
        let outputs: Vec<ValueInfo> = produced
            .iter()
            .filter(|&&name| wanted.contains(name))
            .map(|name| untyped_value(name))
            .collect();
        if outputs.is_empty() {
            return None;
        }
        let read_from_outside: BTreeSet<&str> =
            nodes.iter().flat_map(Node::reads).filter(|name| !produced.contains(name)).collect();

        let mut model = self.template.clone();
        let graph = &mut model.graph;
        for name in read_from_outside {
            graph.input.extend(self.possible_inputs.get(name).cloned());
            graph.initializer.extend(self.initializers.get(name).cloned());
        }
        let is_produced = |info: &&ValueInfo| produced.contains(info.name.as_str());
        graph.value_info = self.value_info.iter().filter(is_produced).cloned().collect();
        graph.output = outputs;
        graph.node = nodes;
        Some(model)
    }
}

fn load(model: Model, scratch: &Path, cpu: LoadGraph) -> Result<Evaluator> {
    let folder = tempfile::tempdir_in(scratch)?;
    let path = folder.path().join("probe.onnx");
    model.write(&path, Some("probe.data"))?;
    cpu(&path, Evaluation::Plain).context("the model must run on the CPU to be converted")
}

/// How many nodes of the main graph go into each piece. The graph is cut only where every value
/// that crosses the cut is a plain tensor.
fn piece_lengths(view: &View) -> Vec<usize> {
    let nodes = &view.model.graph.node;
    let mut last_reader = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.reads().into_iter().filter(|name| !name.is_empty()) {
            last_reader.insert(name, position);
        }
    }

    let mut lengths = Vec::new();
    let mut piece_start = 0;
    let mut no_cut_until = 0;
    for (position, node) in nodes.iter().enumerate() {
        if position > no_cut_until && position >= piece_start + NODES_IN_PIECE {
            lengths.push(position - piece_start);
            piece_start = position;
        }
        for name in &node.output {
            if plain_tensor_type(view, name).is_none()
                && let Some(&reader) = last_reader.get(name.as_str())
            {
                no_cut_until = no_cut_until.max(reader);
            }
        }
    }
    lengths.push(nodes.len() - piece_start);
    lengths
}

/// A declaration for each value that a piece can take as an input: the model's own inputs, and the
/// plain tensors that the main graph computes.
fn possible_piece_inputs(view: &View) -> HashMap<String, ValueInfo> {
    let graph = &view.model.graph;
    let mut declarations = HashMap::new();
    for name in graph.node.iter().flat_map(|node| &node.output) {
        if let Some(dtype) = plain_tensor_type(view, name) {
            declarations.insert(name.clone(), ValueInfo::of_any_shape(name, dtype));
        }
    }
    for input in &graph.input {
        declarations.insert(input.name.clone(), input.clone());
    }
    declarations
}

/// The element type of a value, if a [`Tensor`] can hold the value.
fn plain_tensor_type(view: &View, value: &str) -> Option<DType> {
    DType::from_onnx(view.type_of(value)?)
}
