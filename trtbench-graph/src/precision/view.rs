//! An index over a model: all its nodes in running order, and each value's type, producer and
//! readers. The model should have been through `tidy`, which sorts nodes and makes names unique.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{DType, Tensor};

use super::operators::{fixed_output_type, is_fused};
use crate::onnx::{Graph, Model, Node, TensorProto};

/// ONNX's number for an element type. A graph may use more types than [`DType`] has.
pub type TypeCode = i64;
pub const FLOAT: TypeCode = DType::Float32.onnx();
/// The code of FP8 E4M3, which is the first of ONNX's four FP8 types.
pub const FLOAT8: TypeCode = 17;

/// The search for a constant looks at no more values than this, since a graph that has not been
/// through `tidy` can have a cycle.
const LONGEST_IDENTITY_CHAIN: usize = 8;

pub struct View<'a> {
    pub model: &'a Model,
    /// All nodes in running order. A subgraph's nodes come just before the node that holds them.
    pub nodes: Vec<&'a Node>,
    /// For each of `nodes` that lies in a subgraph, the node of the main graph that contains it.
    pub holders: Vec<Option<&'a Node>>,
    /// The initializers of all graphs, by name.
    pub constants: HashMap<&'a str, &'a TensorProto>,
    /// The names of the outputs of the model and of its subgraphs.
    pub results: HashSet<&'a str>,
    types: HashMap<&'a str, TypeCode>,
    producers: HashMap<&'a str, usize>,
    readers: HashMap<&'a str, Vec<(usize, usize)>>,
}

impl<'a> View<'a> {
    pub fn new(model: &'a Model) -> Self {
        let mut view = Self {
            model,
            nodes: Vec::new(),
            holders: Vec::new(),
            constants: HashMap::new(),
            results: HashSet::new(),
            types: HashMap::new(),
            producers: HashMap::new(),
            readers: HashMap::new(),
        };
        view.add_graph(&model.graph, None);
        view
    }

    fn add_graph(&mut self, graph: &'a Graph, holder: Option<&'a Node>) {
        self.results.extend(graph.output.iter().map(|output| output.name.as_str()));
        for value in graph.input.iter().chain(&graph.output).chain(&graph.value_info) {
            if let Some(code) = value.tensor_type().and_then(|tensor| tensor.elem_type) {
                self.types.insert(&value.name, code);
            }
        }
        for tensor in &graph.initializer {
            self.constants.insert(&tensor.name, tensor);
            if let Some(code) = tensor.data_type {
                self.types.insert(&tensor.name, code);
            }
        }
        for node in &graph.node {
            for subgraph in node.subgraphs() {
                self.add_graph(subgraph, holder.or(Some(node)));
            }
            self.add_node(node, holder);
        }
    }

    fn add_node(&mut self, node: &'a Node, holder: Option<&'a Node>) {
        let position = self.nodes.len();
        self.nodes.push(node);
        self.holders.push(holder);
        for (slot, name) in node.input.iter().enumerate() {
            self.readers.entry(name).or_default().push((position, slot));
        }
        for (slot, name) in node.output.iter().enumerate() {
            if name.is_empty() {
                continue;
            }
            self.producers.insert(name, position);
            if let Some(code) = self.infer_output_type(node, slot) {
                self.types.entry(name).or_insert(code);
            }
        }
    }

    /// The type of one output of a node, by the rules of the standard and the fused operators.
    /// Returns `None` if the type cannot be inferred.
    fn infer_output_type(&self, node: &Node, slot: usize) -> Option<TypeCode> {
        const BOOL: Option<TypeCode> = Some(DType::Bool.onnx());
        const UINT8: Option<TypeCode> = Some(DType::Uint8.onnx());
        const INT32: Option<TypeCode> = Some(DType::Int32.onnx());
        const INT64: Option<TypeCode> = Some(DType::Int64.onnx());

        let operand_type = |operand: usize| self.type_of(node.operand(operand)?);
        if is_fused(node) {
            return self.fused_output_type(node, slot);
        }
        match (node.op(), slot) {
            ("Cast", _) => node.int("to"),
            ("Constant", _) => {
                let integers = node.attr("value_int").or(node.attr("value_ints"));
                value_attribute_type(node).or(integers.and(INT64))
            }
            ("ConstantOfShape", _) => value_attribute_type(node).or(Some(FLOAT)),
            ("CastLike" | "Where", _) => operand_type(1),
            ("OneHot", _) => operand_type(2),
            ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _) => INT64,
            ("TopK" | "MaxPool" | "Unique", 1..) => INT64,
            ("Equal" | "Less" | "Greater" | "LessOrEqual" | "GreaterOrEqual", _) => BOOL,
            ("IsNaN" | "IsInf", _) => BOOL,
            ("MatMulInteger" | "ConvInteger", _) => INT32,
            ("QLinearConv" | "QLinearMatMul", _) => operand_type(7),
            ("QuantizeLinear", _) => operand_type(2).or(node.int("output_dtype")).or(UINT8),
            ("DequantizeLinear", _) => node.int("output_dtype").or(operand_type(1)),
            ("DynamicQuantizeLinear", 1) => Some(FLOAT),
            ("DynamicQuantizeLinear", _) => UINT8,
            ("RandomNormal" | "RandomUniform", _) => node.int("dtype").or(Some(FLOAT)),
            ("Multinomial", _) => node.int("dtype").or(INT32),
            ("RandomNormalLike" | "RandomUniformLike" | "EyeLike" | "Bernoulli", _) => {
                node.int("dtype").or(operand_type(0))
            }
            ("HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix", _) => {
                node.int("output_datatype").or(Some(FLOAT))
            }
            ("If", _) => self.subgraph_output_type(node, "then_branch", slot),
            // The first output of a loop's body is its condition.
            ("Loop", _) => self.subgraph_output_type(node, "body", slot + 1),
            ("Scan", _) => self.subgraph_output_type(node, "body", slot),
            ("" | "TfIdfVectorizer" | "SplitToSequence" | "BitCast", _)
            | ("Dropout" | "LayerNormalization", 1..) => None,
            (op, _) if op.starts_with("Sequence") || op.starts_with("Optional") => None,
            _ => operand_type(0),
        }
    }

    /// A fused operator computes in the type of its first float operand.
    fn fused_output_type(&self, node: &Node, slot: usize) -> Option<TypeCode> {
        let mut operand_types =
            node.input.iter().filter_map(|name| DType::from_onnx(self.type_of(name)?));
        let dtype = fixed_output_type(node, slot).or(operand_types.find(|dtype| dtype.is_float()));
        dtype.map(DType::onnx)
    }

    fn subgraph_output_type(&self, node: &Node, attribute: &str, slot: usize) -> Option<TypeCode> {
        let subgraph = node.attr(attribute)?.g.as_ref()?;
        self.type_of(&subgraph.output.get(slot)?.name)
    }

    /// The element type of a value, if it is declared or can be inferred.
    pub fn type_of(&self, value: &str) -> Option<TypeCode> {
        self.types.get(value).copied()
    }

    /// Whether a value is known to be FP32.
    pub fn is_float(&self, value: &str) -> bool {
        self.type_of(value) == Some(FLOAT)
    }

    /// The position in `nodes` of the node that produces a value.
    pub fn position(&self, value: &str) -> Option<usize> {
        self.producers.get(value).copied()
    }

    /// The node that produces a value.
    pub fn producer(&self, value: &str) -> Option<&'a Node> {
        self.position(value).map(|position| self.nodes[position])
    }

    /// The node that produces a value, if that node has the operator `op`.
    pub fn producer_with_op(&self, value: &str, op: &str) -> Option<&'a Node> {
        self.producer(value).filter(|node| node.op() == op)
    }

    /// The nodes that read a value. Each is given as its position in `nodes` and its input slot.
    pub fn readers(&self, value: &str) -> &[(usize, usize)] {
        if value.is_empty() {
            return &[];
        }
        self.readers.get(value).map_or(&[], Vec::as_slice)
    }

    /// The initializer that a value comes from. The search follows `Identity` nodes, through which
    /// PyTorch shares equal weights.
    pub fn constant(&self, value: &str) -> Option<&'a TensorProto> {
        let mut name = value;
        for _ in 0..LONGEST_IDENTITY_CHAIN {
            if let Some(tensor) = self.constants.get(name) {
                return Some(tensor);
            }
            name = self.producer_with_op(name, "Identity")?.operand(0)?;
        }
        None
    }

    /// Reads the values of one of the model's tensors.
    pub fn load(&self, tensor: &TensorProto) -> Result<Tensor> {
        tensor.load(&self.model.path)
    }
}

/// The element type of the tensor in a node's `value` attribute.
fn value_attribute_type(node: &Node) -> Option<TypeCode> {
    node.attr("value")?.t.as_ref()?.data_type
}
