//! Adds the outputs that an emulation needs besides the model's own, and finds them in its results.

use std::collections::HashMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::job::Signature;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use crate::onnx::{Graph, Node, TensorProto};
use crate::precision::expose::untyped_value;
use crate::precision::switches::{Switch, Switched};
use crate::precision::tidy::Names;
use crate::products::{ProductShapes, is_product, multiply_adds};

/// The outputs of at most this many nodes are sampled, to show how the error grows along the graph.
const MOST_SAMPLED_NODES: usize = 64;
/// At most this many evenly spaced values are sampled from the output of a node.
const MOST_SAMPLED_VALUES: i64 = 2048;

/// The order of an emulation's results, which is:
///
/// 1. the model's own outputs;
/// 2. the scores from which the model chooses its labels;
/// 3. sampled values from the node of each of `sampled_switches`;
/// 4. three shapes for each of `products`: those of its first two operands and of its output.
pub struct OutputLayout {
    model_output_count: usize,
    /// The number of the model's own outputs and scores together.
    compared_count: usize,
    /// The positions of the switches whose nodes are sampled.
    pub sampled_switches: Vec<usize>,
    /// The matrix products and convolutions of the main graph.
    products: Vec<Node>,
}

impl OutputLayout {
    /// Adds the extra outputs to `switched.model`.
    pub fn add_extra_outputs(switched: &mut Switched, signature: &Signature) -> Result<Self> {
        let model_output_count = switched.model.graph.output.len();
        add_score_outputs(&mut switched.model.graph, signature);
        let compared_count = switched.model.graph.output.len();

        let names = Names::of(&switched.model);
        let mut builder = OutputBuilder { names, graph: &mut switched.model.graph };
        let sampled_switches = evenly_spaced_switches(&switched.switches);
        let sampled_values =
            sampled_switches.iter().map(|&position| &switched.switches[position].node.output[0]);
        builder.add_sample_outputs(sampled_values)?;

        let products: Vec<Node> =
            switched.plain.graph.node.iter().filter(|node| is_product(node)).cloned().collect();
        for product in &products {
            for value in [&product.input[0], &product.input[1], &product.output[0]] {
                builder.add_output("Shape", &[value]);
            }
        }
        Ok(Self { model_output_count, compared_count, sampled_switches, products })
    }

    /// The model's own outputs.
    pub fn model_outputs<'a>(&self, results: &'a TensorSet) -> &'a [(String, Tensor)] {
        &results[..self.model_output_count]
    }

    /// The results on which the error is measured: the model's own outputs and their scores.
    pub fn compared<'a>(&self, results: &'a TensorSet) -> &'a [(String, Tensor)] {
        &results[..self.compared_count]
    }

    /// The sampled values for each of `sampled_switches`.
    pub fn samples<'a>(&self, results: &'a TensorSet) -> &'a [(String, Tensor)] {
        &results[self.compared_count..][..self.sampled_switches.len()]
    }

    /// The multiply-adds of each product of the main graph, by the name of the product's output.
    pub fn multiply_adds(&self, results: &TensorSet) -> HashMap<&str, f64> {
        let shape_results = &results[self.compared_count + self.sampled_switches.len()..];
        let shapes: Vec<Vec<f64>> = shape_results.iter().map(|(_, shape)| shape.to_f64()).collect();
        let (triples, _) = shapes.as_chunks::<3>();
        let mut counts = HashMap::new();
        for (product, [left, right, output]) in self.products.iter().zip(triples) {
            let count = multiply_adds(product, &ProductShapes { left, right, output });
            counts.insert(product.output[0].as_str(), count);
        }
        counts
    }
}

/// Makes the scores behind each label output an output too. Lowering one node rarely changes a label,
/// but always changes the scores.
fn add_score_outputs(graph: &mut Graph, signature: &Signature) {
    for choice in signature.traits.values().filter_map(|traits| traits.choice.as_ref()) {
        if graph.output.iter().all(|output| output.name != choice.scores) {
            graph.output.push(untyped_value(&choice.scores));
        }
    }
}

/// The positions of evenly spaced switches of the main graph, which end with its last switch.
fn evenly_spaced_switches(switches: &[Switch]) -> Vec<usize> {
    let in_main_graph: Vec<usize> =
        (0..switches.len()).filter(|&position| !switches[position].is_nested).collect();
    let spacing = in_main_graph.len().div_ceil(MOST_SAMPLED_NODES).max(1);
    let mut positions: Vec<usize> = in_main_graph.into_iter().rev().step_by(spacing).collect();
    positions.reverse();
    positions
}

/// Appends nodes and outputs to a graph.
struct OutputBuilder<'a> {
    names: Names,
    graph: &'a mut Graph,
}

impl OutputBuilder<'_> {
    /// Adds an output for each of `values`, with evenly spaced elements of that value.
    fn add_sample_outputs<'v>(&mut self, values: impl Iterator<Item = &'v String>) -> Result<()> {
        let flat_shape = self.add_constant(-1)?;
        let zero = self.add_constant(0)?;
        let one = self.add_constant(1)?;
        let most_values = self.add_constant(MOST_SAMPLED_VALUES)?;
        let end = self.add_constant(i64::MAX)?;
        for value in values {
            let flat = self.add_node("Reshape", &[value, &flat_shape]);
            let length = self.add_node("Shape", &[&flat]);
            let gap = self.add_node("Div", &[&length, &most_values]);
            let step = self.add_node("Add", &[&gap, &one]);
            self.add_output("Slice", &[&flat, &zero, &end, &zero, &step]);
        }
        Ok(())
    }

    /// Adds a constant of one integer, and returns its name.
    fn add_constant(&mut self, value: i64) -> Result<String> {
        let name = self.names.fresh("tap", &value.to_string());
        self.graph.initializer.push(TensorProto::new(&name, &Tensor::new(&[1], &[value])?));
        Ok(name)
    }

    /// Adds a node, and returns the name of its result.
    fn add_node(&mut self, op: &str, inputs: &[&str]) -> String {
        let result = self.names.fresh(inputs[0], op);
        self.graph.node.push(Node::new(op, inputs, &result));
        result
    }

    /// Adds a node whose result is an output of the graph.
    fn add_output(&mut self, op: &str, inputs: &[&str]) {
        let result = self.add_node(op, inputs);
        self.graph.output.push(untyped_value(&result));
    }
}
