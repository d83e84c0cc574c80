//! Making, and asking small questions about, graphs, nodes and values.

use trtbench_protocol::tensor::DType;

use super::{Attribute, Dimension, Graph, Node, ShapeProto, TensorType, TypeProto, ValueInfo};

impl Graph {
    /// This graph and all that are nested in it.
    pub fn with_subgraphs(&self) -> Vec<&Self> {
        let nested = self.node.iter().flat_map(Node::subgraphs).flat_map(Self::with_subgraphs);
        [self].into_iter().chain(nested).collect()
    }

    /// How many levels of subgraphs lie below this graph.
    pub fn depth(&self) -> usize {
        self.node.iter().flat_map(Node::subgraphs).map(|graph| graph.depth() + 1).max().unwrap_or(0)
    }

    /// The inputs that a caller must feed. One that has an initializer keeps its weights.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let sparse = self.sparse_initializer.iter().flat_map(|tensor| &tensor.values);
        let weights: std::collections::HashSet<&str> =
            self.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str()).collect();
        self.input.iter().filter(|input| !weights.contains(input.name.as_str())).collect()
    }
}

impl Node {
    /// A standard operator with one output, after which it is named.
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

    /// The operator, or nothing if it is not a standard one.
    pub fn op(&self) -> &str {
        if super::is_standard(&self.domain) { &self.op_type } else { "" }
    }

    /// Its operands, and every value that its subgraphs read or give.
    pub fn reads(&self) -> Vec<&str> {
        let inner = self.subgraphs().flat_map(|graph| {
            let results = graph.output.iter().map(|output| output.name.as_str());
            graph.node.iter().flat_map(Self::reads).chain(results)
        });
        self.input.iter().map(String::as_str).filter(|name| !name.is_empty()).chain(inner).collect()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attr(name)?.s.as_ref()?).ok()
    }

    pub fn set_text(&mut self, name: &str, value: &str) {
        let (s, kind) = (Some(value.into()), Some(Attribute::STRING));
        self.set_attr(Attribute { name: name.to_owned(), s, kind, ..Attribute::default() });
    }

    pub fn attr(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attr(name).map(|attribute| attribute.i.unwrap_or(0))
    }

    /// The input at `index`, unless it is left out.
    pub fn operand(&self, index: usize) -> Option<&str> {
        self.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The node's name, or that of its first output where the exporter gave it none.
    pub fn label(&self) -> &str {
        match self.output.first() {
            Some(output) if self.name.is_empty() => output,
            _ => &self.name,
        }
    }
}

impl Attribute {
    pub const FLOAT: i64 = 1;
    pub const INT: i64 = 2;
    pub const STRING: i64 = 3;
    pub const TENSOR: i64 = 4;
    pub const GRAPH: i64 = 5;
    pub const INTS: i64 = 7;
}

impl ValueInfo {
    /// A tensor whose dimensions are each a number or a name.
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

    pub fn of_any_shape(name: &str, dtype: DType) -> Self {
        let mut value = Self::new(name, dtype, &[]);
        value.forget_shape();
        value
    }

    pub fn forget_shape(&mut self) {
        self.kind.iter_mut().flat_map(|it| &mut it.tensor).for_each(|it| it.shape = None);
    }

    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor.as_ref()
    }
}
