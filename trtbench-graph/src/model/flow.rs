//! Indexes the data flow of a graph: which node computes each value, and which nodes read it.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::tensor::DType;

use crate::onnx::{Graph, Model, Node, TensorProto};

/// The most nodes to step back through when tracing a value to its source. A limit is needed
/// because a damaged graph can have a cycle.
const MAX_STEPS: usize = 8;

/// Operators whose output has the shape of their first operand.
const KEEPS_SHAPE: [&str; 4] = ["Cast", "Identity", "DequantizeLinear", "QuantizeLinear"];

/// Returns the positions of the operands of `op` whose values decide the shape of its output.
pub fn shape_operands(op: &str) -> &'static [usize] {
    match op {
        "ConstantOfShape" | "HannWindow" | "HammingWindow" | "BlackmanWindow" => &[0],
        "Range" => &[0, 1, 2],
        "Reshape" | "Expand" | "Tile" | "TopK" | "Squeeze" | "Unsqueeze" | "Split" | "OneHot"
        | "Upsample" | "CenterCropPad" | "AffineGrid" => &[1],
        "Slice" => &[1, 2, 3, 4],
        "Pad" | "STFT" => &[1, 3],
        "Resize" => &[2, 3],
        "Col2Im" => &[1, 2],
        _ if op.starts_with("Reduce") => &[1],
        _ => &[],
    }
}

/// An index of the values in a model's main graph and all its subgraphs, keyed by their names.
pub struct Flow<'a> {
    model: &'a Model,
    producers: HashMap<&'a str, &'a Node>,
    /// The nodes that read each value, each with the position of the operand.
    readers: HashMap<&'a str, Vec<(&'a Node, usize)>>,
    constants: HashMap<&'a str, &'a TensorProto>,
    /// The shapes that the model declares, with -1 for an open dimension.
    declared_dims: HashMap<&'a str, Vec<i64>>,
    /// The values whose contents decide the shape of some tensor, directly or through other nodes.
    shape_deciding: HashSet<&'a str>,
}

impl<'a> Flow<'a> {
    pub fn new(model: &'a Model) -> Self {
        let mut flow = Self {
            model,
            producers: HashMap::new(),
            readers: HashMap::new(),
            constants: HashMap::new(),
            declared_dims: HashMap::new(),
            shape_deciding: HashSet::new(),
        };
        let graphs = model.graph.with_subgraphs();
        for graph in &graphs {
            flow.add_graph(graph);
        }
        for node in graphs.iter().flat_map(|graph| &graph.node) {
            flow.mark_shape_deciding(node);
        }
        flow
    }

    fn add_graph(&mut self, graph: &'a Graph) {
        for tensor in &graph.initializer {
            self.constants.insert(&tensor.name, tensor);
        }
        for value in graph.input.iter().chain(&graph.value_info) {
            if let Some(shape) = value.tensor_type().and_then(|tensor| tensor.shape.as_ref()) {
                let dims = shape.dim.iter().map(|dim| dim.value.unwrap_or(-1));
                self.declared_dims.insert(&value.name, dims.collect());
            }
        }
        for node in &graph.node {
            self.add_node(node);
        }
    }

    fn add_node(&mut self, node: &'a Node) {
        for name in &node.output {
            self.producers.insert(name, node);
        }
        for (slot, name) in node.input.iter().enumerate() {
            self.readers.entry(name).or_default().push((node, slot));
        }
        if node.op_type == "Constant"
            && let [name] = &node.output[..]
            && let Some(tensor) = node.attr("value").and_then(|value| value.t.as_ref())
        {
            self.constants.insert(name, tensor);
        }
    }

    /// Marks the operands that decide the shape of a node's output, and every value that those
    /// operands are computed from.
    fn mark_shape_deciding(&mut self, node: &'a Node) {
        let slots = shape_operands(&node.op_type);
        let mut pending: Vec<&str> = slots.iter().filter_map(|&slot| node.operand(slot)).collect();
        while let Some(name) = pending.pop() {
            if !self.shape_deciding.insert(name) {
                continue;
            }
            let Some(producer) = self.producer(name) else { continue };
            // `Shape` and `Size` do not read the contents of their operand.
            if !matches!(producer.op_type.as_str(), "Shape" | "Size") {
                pending.extend(producer.input.iter().map(String::as_str));
            }
        }
    }

    /// Returns whether the contents of a value decide the shape of some tensor.
    pub fn decides_shapes(&self, value: &str) -> bool {
        self.shape_deciding.contains(value)
    }

    /// Returns the node that computes a value.
    pub fn producer(&self, value: &str) -> Option<&'a Node> {
        self.producers.get(value).copied()
    }

    /// Returns the nodes that read a value, each with the position of the operand.
    pub fn readers(&self, value: &str) -> &[(&'a Node, usize)] {
        self.readers.get(value).map_or(&[], Vec::as_slice)
    }

    /// Returns the number in a constant of one element, looking through `Identity` and `Cast`
    /// nodes.
    pub fn scalar(&self, value: &str) -> Option<f64> {
        let mut name = value;
        for _ in 0..MAX_STEPS {
            if let Some(number) = self.scalar_attribute(name).or_else(|| self.scalar_tensor(name)) {
                return Some(number);
            }
            let producer = self.producer(name)?;
            if !matches!(producer.op(), "Identity" | "Cast") {
                return None;
            }
            name = producer.operand(0)?;
        }
        None
    }

    /// Returns the number of a `Constant` node that stores it as `value_float` or `value_int`.
    fn scalar_attribute(&self, value: &str) -> Option<f64> {
        let node = self.producer(value).filter(|node| node.op() == "Constant")?;
        match node.attr("value_float") {
            Some(attribute) => Some(attribute.f.unwrap_or(0.0).into()),
            None => Some(node.int("value_int")? as f64),
        }
    }

    fn scalar_tensor(&self, value: &str) -> Option<f64> {
        let constant = self.constants.get(value)?;
        if constant.dims.iter().any(|&size| size != 1) {
            return None;
        }
        constant.load(&self.model.path).ok()?.values().next()
    }

    /// Returns the numbers in a constant of one dimension, if they are all finite.
    pub fn list(&self, value: &str) -> Option<Vec<f64>> {
        let constant = self.constants.get(value).filter(|constant| constant.dims.len() == 1)?;
        let numbers = constant.load(&self.model.path).ok()?.to_f64();
        numbers.iter().all(|number| number.is_finite()).then_some(numbers)
    }

    /// Returns the largest number in a constant, rounded up. Returns `None` for a constant that is
    /// still on disk.
    pub fn largest_integer(&self, value: &str) -> Option<i64> {
        let constant = self.constants.get(value)?;
        let is_on_disk = constant.extent(&self.model.path).ok()?.is_some();
        if is_on_disk {
            return None;
        }
        let largest = constant.load(&self.model.path).ok()?.values().reduce(f64::max)?;
        Some(largest.ceil() as i64)
    }

    /// Returns the shape of a constant or of a value with a declared shape, looking through nodes
    /// that keep the shape. An open dimension is -1.
    pub fn dims(&self, value: &str) -> Option<&[i64]> {
        let mut name = value;
        for _ in 0..MAX_STEPS {
            if let Some(constant) = self.constants.get(name) {
                return Some(&constant.dims);
            }
            if let Some(dims) = self.declared_dims.get(name) {
                return Some(dims);
            }
            let producer = self.producer(name)?;
            if !KEEPS_SHAPE.contains(&producer.op_type.as_str()) {
                return None;
            }
            name = producer.operand(0)?;
        }
        None
    }

    /// Returns whether any convolution reads weights that are dequantised from int8.
    pub fn has_int8_convolution(&self) -> bool {
        let convolutions = self.producers.values().filter(|node| node.op_type.starts_with("Conv"));
        let mut types = convolutions.filter_map(|node| self.quantised_type(node.operand(1)?));
        types.any(|dtype| dtype == DType::Int8)
    }

    /// Returns the type that a value is dequantised from, which is the type of its zero point.
    fn quantised_type(&self, value: &str) -> Option<DType> {
        let dequantise = self.producer(value).filter(|node| node.op_type == "DequantizeLinear")?;
        let zero_point = self.constants.get(dequantise.operand(2)?)?;
        zero_point.dtype()
    }
}
