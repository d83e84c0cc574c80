//! Constructors and accessors for ONNX graphs, nodes and values.

use std::collections::HashSet;

use trtbench_protocol::tensor::DType;

use super::schema::{
    Attribute, Dimension, Graph, Node, ShapeProto, TensorType, TypeProto, ValueInfo,
};

/// Returns whether `domain` names the standard ONNX operator set.
pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Graph {
    /// Returns this graph and every graph that is nested in it.
    pub fn with_subgraphs(&self) -> Vec<&Self> {
        let nested = self.node.iter().flat_map(Node::subgraphs).flat_map(Self::with_subgraphs);
        [self].into_iter().chain(nested).collect()
    }

    /// Returns how many levels of subgraphs lie below this graph.
    pub fn depth(&self) -> usize {
        let subgraphs = self.node.iter().flat_map(Node::subgraphs);
        subgraphs.map(|subgraph| subgraph.depth() + 1).max().unwrap_or(0)
    }

    /// Returns the inputs that a caller must feed. An input that has an initializer is left out,
    /// because it keeps the stored weights.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let sparse = self.sparse_initializer.iter().flat_map(|tensor| &tensor.values);
        let weights: HashSet<&str> =
            self.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str()).collect();
        self.input.iter().filter(|input| !weights.contains(input.name.as_str())).collect()
    }
}

impl Node {
    /// Creates a node of a standard operator with one output. The node is named after its output.
    pub fn new(op: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            op_type: op.to_owned(),
            name: output.to_owned(),
            input: inputs.iter().map(|&input| input.to_owned()).collect(),
            output: vec![output.to_owned()],
            ..Self::default()
        }
    }

    /// Sets an integer attribute.
    #[must_use]
    pub fn with_int(mut self, name: &str, value: i64) -> Self {
        self.set_attr(Attribute {
            name: name.to_owned(),
            i: Some(value),
            kind: Some(Attribute::INT),
            ..Attribute::default()
        });
        self
    }

    /// Sets an attribute that is a list of integers.
    #[must_use]
    pub fn with_ints(mut self, name: &str, values: &[i64]) -> Self {
        self.set_attr(Attribute {
            name: name.to_owned(),
            ints: values.to_vec(),
            kind: Some(Attribute::INTS),
            ..Attribute::default()
        });
        self
    }

    /// Adds an attribute, replacing any attribute of the same name.
    pub fn set_attr(&mut self, attribute: Attribute) {
        self.attribute.retain(|old| old.name != attribute.name);
        self.attribute.push(attribute);
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().flat_map(|attribute| &attribute.g)
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attribute.iter_mut().flat_map(|attribute| &mut attribute.g)
    }

    /// Returns the operator's name, or an empty string if the operator is not a standard one.
    pub fn op(&self) -> &str {
        if is_standard(&self.domain) { &self.op_type } else { "" }
    }

    /// Returns the node's inputs, and every value that its subgraphs read or return.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.input.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        for subgraph in self.subgraphs() {
            names.extend(subgraph.node.iter().flat_map(Self::reads));
            names.extend(subgraph.output.iter().map(|output| output.name.as_str()));
        }
        names
    }

    /// Returns the value of a string attribute.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attr(name)?.s.as_ref()?).ok()
    }

    /// Sets a string attribute.
    pub fn set_text(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.set_attr(Attribute {
            name: name.to_owned(),
            s: Some(value.into()),
            kind: Some(Attribute::STRING),
            ..Attribute::default()
        });
    }

    pub fn attr(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    /// Returns the value of an integer attribute.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.attr(name).map(|attribute| attribute.i.unwrap_or(0))
    }

    /// Returns the name of the input at `index`, or `None` if the node omits that input.
    pub fn operand(&self, index: usize) -> Option<&str> {
        self.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Returns the node's name, or the name of its first output if the exporter left it unnamed.
    pub fn label(&self) -> &str {
        match self.output.first() {
            Some(output) if self.name.is_empty() => output,
            _ => &self.name,
        }
    }
}

/// These constants are ONNX's codes for the type of an attribute.
impl Attribute {
    pub const FLOAT: i64 = 1;
    pub const INT: i64 = 2;
    pub const STRING: i64 = 3;
    pub const TENSOR: i64 = 4;
    pub const GRAPH: i64 = 5;
    pub const INTS: i64 = 7;
}

impl ValueInfo {
    /// Declares a tensor. Each item of `dims` is a number or the name of an open dimension.
    pub fn new(name: &str, dtype: DType, dims: &[&str]) -> Self {
        let dimension = |text: &&str| match text.parse() {
            Ok(size) => Dimension { value: Some(size), ..Dimension::default() },
            Err(_) => Dimension { param: (*text).to_owned(), ..Dimension::default() },
        };
        let shape =
            ShapeProto { dim: dims.iter().map(dimension).collect(), ..ShapeProto::default() };
        let tensor = TensorType {
            elem_type: Some(dtype.onnx()),
            shape: Some(shape),
            ..TensorType::default()
        };
        Self {
            name: name.to_owned(),
            kind: Some(TypeProto { tensor: Some(tensor), ..TypeProto::default() }),
            ..Self::default()
        }
    }

    /// Declares a tensor of unknown rank.
    pub fn of_any_shape(name: &str, dtype: DType) -> Self {
        let mut value = Self::new(name, dtype, &[]);
        value.forget_shape();
        value
    }

    /// Removes the declared shape, and keeps the element type.
    pub fn forget_shape(&mut self) {
        if let Some(kind) = &mut self.kind
            && let Some(tensor) = &mut kind.tensor
        {
            tensor.shape = None;
        }
    }

    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor.as_ref()
    }
}
