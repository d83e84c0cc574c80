//! Converts the chosen nodes of a graph to FP16 or BF16.
//!
//! The FP32 form of each value keeps the value's name, and a 16-bit copy gets a new name. If a reader
//! needs a form that does not exist yet, one `Cast` is added in the graph that defines the value.
//! So the inputs and outputs of the model and of its subgraphs keep their types, and no value is
//! cast to one type and back again.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{DType, Tensor};

use super::magnitude::LARGEST_FP16;
use super::operators::{operand_follows_type, takes_any_float};
use super::tidy::Names;
use super::view::View;
use crate::onnx::{Graph, Model, Node, TensorProto};

/// Converts each node that has an output in `converted` to the 16-bit type `half`.
pub fn convert_to_half(model: &mut Model, half: DType, converted: &HashSet<String>) -> Result<()> {
    let view = View::new(model);
    let values = view.nodes.iter().flat_map(|node| node.input.iter().chain(&node.output));
    let mut converter = HalfConverter {
        half,
        converted,
        fp32_values: values.filter(|name| view.is_float(name)).cloned().collect(),
        model_path: model.path.clone(),
        names: Names::of(model),
        open_graphs: Vec::new(),
        defining_depths: HashMap::new(),
        half_copies: HashMap::new(),
        only_in_half: HashSet::new(),
    };
    converter.convert_graph(&mut model.graph)
}

struct HalfConverter<'a> {
    half: DType,
    /// The outputs of the nodes to convert.
    converted: &'a HashSet<String>,
    /// The values that are FP32 in the original graph.
    fp32_values: HashSet<String>,
    model_path: PathBuf,
    names: Names,
    /// The graphs that are being rebuilt, from the main graph to the innermost subgraph.
    open_graphs: Vec<Graph>,
    /// For each value, the index in `open_graphs` of the graph that defines the value.
    defining_depths: HashMap<String, usize>,
    /// For each value that has a 16-bit copy, the name of the copy.
    half_copies: HashMap<String, String>,
    /// The values that have a 16-bit copy, but no FP32 form yet.
    only_in_half: HashSet<String>,
}

impl HalfConverter<'_> {
    fn convert_graph(&mut self, graph: &mut Graph) -> Result<()> {
        let depth = self.open_graphs.len();
        let inputs = graph.input.iter().map(|input| &input.name);
        let initializers = graph.initializer.iter().map(|tensor| &tensor.name);
        let computed = graph.node.iter().flat_map(|node| &node.output);
        for name in inputs.chain(initializers).chain(computed) {
            self.defining_depths.insert(name.clone(), depth);
        }

        let nodes = std::mem::take(&mut graph.node);
        let outputs: Vec<String> = graph.output.iter().map(|output| output.name.clone()).collect();
        self.open_graphs.push(std::mem::take(graph));
        for mut node in nodes {
            for subgraph in node.subgraphs_mut() {
                self.convert_graph(subgraph)?;
            }
            self.convert_node(&mut node)?;
            self.open_graphs[depth].node.push(node);
        }
        for output in &outputs {
            self.ensure_fp32(output);
        }
        *graph = self.open_graphs.pop().unwrap_or_default();
        Ok(())
    }

    fn convert_node(&mut self, node: &mut Node) -> Result<()> {
        let is_converted = node.output.iter().any(|name| self.converted.contains(name));
        self.connect_inputs(node, is_converted)?;
        if is_converted {
            if node.op() == "Cast" {
                self.retarget_cast(node);
            }
            self.rename_outputs(node);
        }
        Ok(())
    }

    /// Points each FP32 operand of a node at the form, FP32 or 16-bit, that the node needs.
    fn connect_inputs(&mut self, node: &mut Node, is_converted: bool) -> Result<()> {
        let accepts_either_form = takes_any_float(node) || node.op() == "Cast";
        for slot in 0..node.input.len() {
            let name = node.input[slot].clone();
            if !self.fp32_values.contains(&name) {
                continue;
            }
            let reads_half = if accepts_either_form {
                self.converted.contains(&name)
            } else {
                is_converted && operand_follows_type(node, slot)
            };
            if reads_half {
                node.input[slot] = self.half_copy(&name)?;
            } else {
                self.ensure_fp32(&name);
            }
        }
        Ok(())
    }

    /// Makes a `Cast` produce the 16-bit type. A `Cast` that reads that type becomes an `Identity`.
    fn retarget_cast(&self, node: &mut Node) {
        let reads_half = self.half_copies.values().any(|copy| node.input.contains(copy));
        if reads_half {
            node.op_type = "Identity".to_owned();
            node.attribute.clear();
        } else {
            *node = node.clone().with_int("to", self.half.onnx());
        }
    }

    /// Renames the FP32 outputs of a converted node, which makes them the 16-bit copies.
    fn rename_outputs(&mut self, node: &mut Node) {
        for name in &mut node.output {
            if !self.fp32_values.contains(name) {
                continue;
            }
            let copy = self.names.fresh(name, &self.half.to_string());
            self.only_in_half.insert(name.clone());
            self.half_copies.insert(name.clone(), copy.clone());
            *name = copy;
        }
    }

    fn defining_graph(&mut self, value: &str) -> &mut Graph {
        let depth = self.defining_depths.get(value).copied().unwrap_or(0);
        &mut self.open_graphs[depth]
    }

    /// Adds a `Cast` between two forms of `value`, in the graph that defines `value`.
    fn add_cast(&mut self, value: &str, from: &str, to: &str, dtype: DType) {
        let mut cast = Node::new("Cast", &[from], to).with_int("to", dtype.onnx());
        cast.name = self.names.fresh(to, "cast");
        self.defining_graph(value).node.push(cast);
    }

    /// Adds the FP32 form of a value, if only its 16-bit copy exists.
    fn ensure_fp32(&mut self, value: &str) {
        let lacked_fp32 = self.only_in_half.remove(value);
        if lacked_fp32 {
            let copy = self.half_copies[value].clone();
            self.add_cast(value, &copy, value, DType::Float32);
        }
    }

    /// The name of a value's 16-bit copy, which is created on first use. Weights are rounded here,
    /// and any other value gets a `Cast`.
    fn half_copy(&mut self, value: &str) -> Result<String> {
        if let Some(copy) = self.half_copies.get(value) {
            return Ok(copy.clone());
        }
        let half = self.half;
        let model_path = self.model_path.clone();
        let copy = self.names.fresh(value, &half.to_string());
        let graph = self.defining_graph(value);
        match graph.initializer.iter().find(|tensor| tensor.name == value) {
            Some(weights) => {
                let rounded = round_to_half(weights.load(&model_path)?, half)?;
                graph.initializer.push(TensorProto::from_tensor(&copy, rounded));
            }
            None => self.add_cast(value, value, &copy, half),
        }
        self.half_copies.insert(value.to_owned(), copy.clone());
        Ok(copy)
    }
}

/// Rounds an FP32 tensor to the nearest values of the 16-bit type `half`.
///
/// A finite value that is too large saturates, because the bound of a `Clip`, or FP32's lowest
/// number used as a mask, must not become infinite.
pub fn round_to_half(tensor: Tensor, half: DType) -> Result<Tensor> {
    // Working in chunks avoids a third copy of large weights in memory.
    const CHUNK: usize = 4096;
    let largest = if half == DType::Bfloat16 { bf16::MAX.to_f32() } else { LARGEST_FP16 };
    let saturate =
        |value: f32| if value.is_finite() { value.clamp(-largest, largest) } else { value };

    let mut data = Vec::with_capacity(tensor.data.len() / 2);
    let mut fp32_chunk = Vec::with_capacity(CHUNK);
    let mut fp16_buffer = [f16::ZERO; CHUNK];
    let (elements, _) = tensor.data.as_chunks::<4>();
    for chunk in elements.chunks(CHUNK) {
        fp32_chunk.clear();
        fp32_chunk.extend(chunk.iter().map(|&bytes| saturate(f32::from_le_bytes(bytes))));
        if half == DType::Bfloat16 {
            data.extend(fp32_chunk.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()));
        } else {
            let fp16_chunk = &mut fp16_buffer[..fp32_chunk.len()];
            fp16_chunk.convert_from_f32_slice(&fp32_chunk);
            data.extend(fp16_chunk.iter().flat_map(|value| value.to_le_bytes()));
        }
    }
    Tensor::from_bytes(half, tensor.shape, data)
}
