//! Runs the FP32 model on samples, to learn the sizes and ranks of its intermediate values.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::expose::load_exposing;
use super::magnitude::Magnitude;
use super::masks::SMALLEST_MASK;
use super::tidy::Names;
use super::view::View;
use crate::evaluator::LoadGraph;
use crate::onnx::{Model, Node, TensorProto};

/// What the samples showed about the values of a model's main graph.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observations {
    /// The magnitude of each FP32 value whose magnitude is not [`Magnitude::Fine`].
    pub sizes: BTreeMap<String, Magnitude>,
    /// The rank of each `Softmax` input. The rank is needed to raise a model to opset 13, in which
    /// the `axis` of a `Softmax` changed its meaning.
    pub ranks: BTreeMap<String, usize>,
    /// Whether a mask hid a whole row of a `Softmax`. The result then depends on the mask's size.
    pub blank_rows: bool,
}

/// Runs a tidy model on `samples`.
pub fn observe(
    model: &Model,
    samples: impl Iterator<Item = Result<TensorSet>>,
    scratch: &Path,
    cpu: LoadGraph,
) -> Result<Observations> {
    let fp32_values = fp32_values(model);
    let softmax_inputs = softmax_inputs(model);
    let mut probes = Probes::new(model);
    for value in &fp32_values {
        probes.add_largest_absolute(value);
    }
    for value in &softmax_inputs {
        probes.add_shape(value);
    }
    for value in &softmax_inputs {
        probes.add_row_maxima(value)?;
    }
    let mut observations = Observations::default();
    if probes.outputs.is_empty() {
        return Ok(observations);
    }
    let outputs = probes.outputs.clone();
    let mut evaluate = load_exposing(probes.into_model(), &outputs, scratch, cpu)?;

    let mut largest_so_far = vec![0.0_f32; fp32_values.len()];
    for sample in samples {
        let results = evaluate(&sample?)?;
        let (largest_in_sample, rest) = results.split_at(fp32_values.len());
        let (shapes, row_maxima) = rest.split_at(softmax_inputs.len());
        for (largest, (_, tensor)) in largest_so_far.iter_mut().zip(largest_in_sample) {
            *largest = tensor.iter_floats().fold(*largest, f32::max);
        }
        for (&name, (_, shape)) in softmax_inputs.iter().zip(shapes) {
            observations.ranks.insert(name.to_owned(), shape.values().len());
        }
        let mut best_scores = row_maxima.iter().flat_map(|(_, tensor)| tensor.values());
        observations.blank_rows |= best_scores.any(|score| score < f64::from(-SMALLEST_MASK));
    }

    for (name, largest) in fp32_values.into_iter().zip(largest_so_far) {
        let magnitude = Magnitude::of(largest);
        if magnitude != Magnitude::Fine {
            observations.sizes.insert(name.to_owned(), magnitude);
        }
    }
    Ok(observations)
}

/// The FP32 inputs of the main graph, and the FP32 values that its nodes produce.
fn fp32_values(model: &Model) -> Vec<&str> {
    let view = View::new(model);
    let inputs = model.graph.input.iter().map(|input| &input.name);
    let computed = model.graph.node.iter().flat_map(|node| &node.output);
    inputs.chain(computed).map(String::as_str).filter(|name| view.is_float(name)).collect()
}

/// The input of each `Softmax`, `LogSoftmax` and `Hardmax` of the main graph.
fn softmax_inputs(model: &Model) -> Vec<&str> {
    let is_softmax = |node: &&Node| node.op().ends_with("Softmax") || node.op() == "Hardmax";
    model.graph.node.iter().filter(is_softmax).filter_map(|node| node.operand(0)).collect()
}

/// Extra nodes that summarise values inside the graph. Returning the values themselves would keep
/// all activations in memory at once.
struct Probes<'a> {
    model: &'a Model,
    names: Names,
    /// For each computed value, how many of the model's nodes must have run before it exists.
    available_after: HashMap<&'a str, usize>,
    /// The element at index `n` holds the extra nodes that run after `n` of the model's nodes.
    nodes: Vec<Vec<Node>>,
    initializers: Vec<TensorProto>,
    /// The names of the summaries, in the order in which they were added.
    outputs: Vec<String>,
}

impl<'a> Probes<'a> {
    fn new(model: &'a Model) -> Self {
        let mut available_after = HashMap::new();
        for (position, node) in model.graph.node.iter().enumerate() {
            for name in &node.output {
                available_after.insert(name.as_str(), position + 1);
            }
        }
        Self {
            model,
            names: Names::of(model),
            available_after,
            nodes: vec![Vec::new(); model.graph.node.len() + 1],
            initializers: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Adds a node right after the producer of `value`.
    fn add_after(&mut self, value: &str, node: Node) {
        let position = self.available_after.get(value).copied().unwrap_or(0);
        self.nodes[position].push(node);
    }

    fn add_largest_absolute(&mut self, value: &str) {
        let absolute = self.names.fresh(value, "abs");
        let output = self.names.fresh(value, "max");
        let reduce = Node::new("ReduceMax", &[&absolute], &output).with_int("keepdims", 0);
        self.add_after(value, Node::new("Abs", &[value], &absolute));
        self.add_after(value, reduce);
        self.outputs.push(output);
    }

    fn add_shape(&mut self, value: &str) {
        let output = self.names.fresh(value, "shape");
        self.add_after(value, Node::new("Shape", &[value], &output));
        self.outputs.push(output);
    }

    /// Adds an output with the maximum of a value along its last axis.
    fn add_row_maxima(&mut self, value: &str) -> Result<()> {
        let output = self.names.fresh(value, "best");
        // The axes of a `ReduceMax` are an attribute before opset 18, and an operand from then on.
        let reduce = if self.model.opset() >= 18 {
            let axes = self.names.fresh(value, "axes");
            self.initializers.push(TensorProto::new(&axes, &Tensor::new(&[1], &[-1_i64])?));
            Node::new("ReduceMax", &[value, &axes], &output)
        } else {
            Node::new("ReduceMax", &[value], &output).with_ints("axes", &[-1])
        };
        self.add_after(value, reduce);
        self.outputs.push(output);
        Ok(())
    }

    /// A copy of the model with the extra nodes in their places.
    fn into_model(self) -> Model {
        let mut model = self.model.clone();
        model.graph.initializer.extend(self.initializers);
        let mut original_nodes = std::mem::take(&mut model.graph.node).into_iter();
        for extra_nodes in self.nodes {
            model.graph.node.extend(extra_nodes);
            model.graph.node.extend(original_nodes.next());
        }
        model
    }
}
