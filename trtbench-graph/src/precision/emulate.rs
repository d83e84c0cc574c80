//! Builds a graph for the CPU that computes in FP32, and rounds wherever a lower precision would.
//!
//! Without this rewrite, ONNX Runtime runs a chain of FP16 nodes wholly in FP32, which hides their
//! rounding error.

use std::collections::HashMap;
use std::path::PathBuf;

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::Artifact;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::{DType, Tensor};

use super::cache_shapes;
use super::cached::{CONVERTER, GRAPH_FILE, side_file_for};
use super::tidy::{self, Names};
use super::view::{FLOAT, TypeCode, View};
use crate::onnx::{Graph, Model, Node, TensorProto};

/// The operators that keep their 16-bit operands. Each either computes nothing in the type of its
/// operands, or has attributes or subgraphs that fix that type.
const NEVER_WIDENED: [&str; 13] = [
    "Cast",
    "CastLike",
    "Shape",
    "Size",
    "If",
    "Loop",
    "Scan",
    "QuantizeLinear",
    "DequantizeLinear",
    "RandomNormalLike",
    "RandomUniformLike",
    "EyeLike",
    "Bernoulli",
];

/// The first opset that has `IsNaN` and `Where`.
const OPSET_WITH_WHERE: i64 = 9;

/// The path of a cached ONNX file that emulates `graph` on the CPU. Returns `None` for a precision
/// that needs no such file.
pub fn emulated(graph: &Artifact, precision: Precision, label: &str) -> Result<Option<PathBuf>> {
    if !matches!(precision, Precision::Tf32 | Precision::Fp16 | Precision::Bf16) {
        return Ok(None);
    }
    let key =
        Key::new("emulations").field("graph", &graph.digest).field("how", &(precision, CONVERTER));
    let entry = key.get_or_create(label, |folder| {
        let mut model = Model::read(&graph.path)?;
        let side_file = side_file_for(&model);
        tidy::tidy(&mut model)?;
        Emulator::new(&model, precision).emulate_graph(&mut model.graph)?;
        cache_shapes::declare(&mut model);
        model.write(&folder.join(GRAPH_FILE), side_file)
    })?;
    Ok(Some(entry.folder.join(GRAPH_FILE)))
}

struct Emulator {
    /// The type of each value of the original graph, where the type is known.
    types: HashMap<String, TypeCode>,
    names: Names,
    precision: Precision,
    opset: i64,
}

/// For each value of one graph, the name of the widened or rounded copy that its readers share.
type Copies = HashMap<String, String>;

impl Emulator {
    fn new(model: &Model, precision: Precision) -> Self {
        let view = View::new(model);
        let mut types = HashMap::new();
        for name in view.nodes.iter().flat_map(|node| node.input.iter().chain(&node.output)) {
            if let Some(code) = view.type_of(name) {
                types.insert(name.clone(), code);
            }
        }
        Self { types, names: Names::of(model), precision, opset: model.opset() }
    }

    fn emulate_graph(&mut self, graph: &mut Graph) -> Result<()> {
        let mut copies = Copies::new();
        for mut node in std::mem::take(&mut graph.node) {
            for subgraph in node.subgraphs_mut() {
                self.emulate_graph(subgraph)?;
            }
            if self.precision == Precision::Tf32 {
                self.add_tf32_node(node, graph, &mut copies)?;
            } else {
                self.add_half_node(node, graph, &mut copies);
            }
        }
        Ok(())
    }

    /// Adds a node to `graph`. A 16-bit node is changed to compute in FP32 and to round its results.
    fn add_half_node(&mut self, mut node: Node, graph: &mut Graph, copies: &mut Copies) {
        let has_typed_outputs =
            node.output.iter().all(|name| name.is_empty() || self.types.contains_key(name));
        let reads_half = node.input.iter().any(|name| self.half_type(name).is_some());
        if !has_typed_outputs || !reads_half || NEVER_WIDENED.contains(&node.op()) {
            graph.node.push(node);
            return;
        }

        for name in &mut node.input {
            if self.half_type(name).is_none() {
                continue;
            }
            if !copies.contains_key(name) {
                let wide = self.names.fresh(name, "wide");
                graph.node.push(Node::new("Cast", &[name], &wide).with_int("to", FLOAT));
                copies.insert(name.clone(), wide);
            }
            *name = copies[name].clone();
        }

        let mut output_casts = Vec::new();
        for name in &mut node.output {
            let Some(half) = self.half_type(name) else { continue };
            let unrounded = self.names.fresh(name, "unrounded");
            let mut cast = Node::new("Cast", &[&unrounded], name).with_int("to", half);
            cast.name = self.names.fresh(name, "round");
            output_casts.push(cast);
            *name = unrounded;
        }
        graph.node.push(node);
        graph.node.extend(output_casts);
    }

    /// The type of a value, if the type is FP16 or BF16.
    fn half_type(&self, value: &str) -> Option<TypeCode> {
        let code = *self.types.get(value)?;
        let is_half = code == DType::Float16.onnx() || code == DType::Bfloat16.onnx();
        is_half.then_some(code)
    }

    /// Adds a node to `graph`, and rounds the operands that a tensor core would read as TF32.
    fn add_tf32_node(
        &mut self,
        mut node: Node,
        graph: &mut Graph,
        copies: &mut Copies,
    ) -> Result<()> {
        let operands = tf32_operand_count(node.op());
        for name in node.input.iter_mut().take(operands) {
            if self.types.get(name) != Some(&FLOAT) {
                continue;
            }
            if !copies.contains_key(name) {
                let rounded = self.round_to_tf32(name, graph)?;
                copies.insert(name.clone(), rounded);
            }
            *name = copies[name].clone();
        }
        graph.node.push(node);
        Ok(())
    }

    /// Adds nodes that round a value to TF32's 11 significant bits, by Veltkamp's splitting. Returns
    /// the name of the rounded value.
    fn round_to_tf32(&mut self, value: &str, graph: &mut Graph) -> Result<String> {
        /// The value is divided by this number during the splitting, so that it cannot overflow.
        const HEADROOM: f32 = 16_384.0;
        /// Splitting with the factor 2^13 + 1 removes 13 of FP32's 24 significant bits.
        const SPLIT_FACTOR: f32 = 8193.0;

        let mut steps = RoundingSteps { base: value, names: &mut self.names, graph };
        let scaled = steps.multiply(value, 1.0 / HEADROOM)?;
        let spread = steps.multiply(&scaled, SPLIT_FACTOR)?;
        let difference = steps.add_node("Sub", &[&spread, &scaled]);
        let high_bits = steps.add_node("Sub", &[&spread, &difference]);
        let rounded = steps.multiply(&high_bits, HEADROOM)?;
        if self.opset < OPSET_WITH_WHERE {
            return Ok(rounded);
        }
        // The splitting turns an infinity into NaN, so the original value is used in that case.
        let is_nan = steps.names.fresh(value, "lost");
        steps.graph.node.push(Node::new("IsNaN", &[&rounded], &is_nan));
        Ok(steps.add_node("Where", &[&is_nan, value, &rounded]))
    }
}

/// How many of an operator's first operands a tensor core reads as TF32.
fn tf32_operand_count(op: &str) -> usize {
    match op {
        "MatMul" | "Gemm" | "Conv" | "ConvTranspose" | "Einsum" => 2,
        "LSTM" | "GRU" | "RNN" => 3,
        _ => 0,
    }
}

/// Adds the nodes that round one value to TF32. Each method returns the name of the new node's output.
struct RoundingSteps<'a> {
    /// The name of the value that is rounded. All new names start with it.
    base: &'a str,
    names: &'a mut Names,
    graph: &'a mut Graph,
}

impl RoundingSteps<'_> {
    fn add_node(&mut self, op: &str, inputs: &[&str]) -> String {
        let output = self.names.fresh(self.base, "tf32");
        self.graph.node.push(Node::new(op, inputs, &output));
        output
    }

    fn multiply(&mut self, input: &str, factor: f32) -> Result<String> {
        let constant = self.names.fresh(self.base, "factor");
        self.graph.initializer.push(TensorProto::new(&constant, &Tensor::new(&[], &[factor])?));
        Ok(self.add_node("Mul", &[input, &constant]))
    }
}
