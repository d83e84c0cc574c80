//! Writes tiny ONNX models and NumPy files.

use prost::Message;
pub use trtbench_graph::onnx::{Attribute, Entry, Graph, Model, Node, TensorProto, ValueInfo};
pub use trtbench_protocol::tensor::DType::{self, *};
use trtbench_runtime::{Element, Tensor};

#[derive(Clone)]
pub struct Net {
    pub graph: Graph,
    pub opset: i64,
}

impl Net {
    pub fn new() -> Self {
        Self { graph: Graph { name: "net".into(), ..Graph::default() }, opset: 17 }
    }

    /// `relu(x[N,width] @ w) @ w ...`, with seeded weights.
    pub fn dense(width: usize, layers: usize) -> Self {
        let mut net = Self::new().input("x", Float32, &format!("N,{width}"));
        let mut last = "x".to_owned();
        for layer in 0..layers {
            let [weights, product, active] =
                ["w", "dense", "relu"].map(|kind| format!("{kind}{layer}"));
            net = net.random(&weights, &[width, width], (6.0 / width as f32).sqrt());
            net = net.op("MatMul", &[&last, &weights], &product).op("Relu", &[&product], &active);
            last = active;
        }
        net.op("Identity", &[&last], "y").output("y", Float32)
    }

    /// `y = factor * x[N,4]`, so that its outputs show which model ran.
    pub fn scaling(factor: f32) -> Self {
        let net = Self::new().input("x", Float32, "N,4").constant("factor", &[], &[factor]);
        net.op("Mul", &["x", "factor"], "y").output("y", Float32)
    }

    /// Passes `x[N,4]` on to `result`, after about 5 ms of work if it has a value above `threshold`.
    pub fn slow_above(threshold: f32, result: &str) -> Self {
        let costly = Self::new()
            .op("Expand", &["largest", "square"], "wide")
            .op("MatMul", &["wide", "wide"], "product")
            .op("ReduceMin", &["product"], "least")
            .op("Min", &["x", "least"], "slow")
            .output("slow", Float32);
        let cheap = Self::new().op("Identity", &["x"], "fast").output("fast", Float32);
        let branches = [subgraph("then_branch", costly), subgraph("else_branch", cheap)];
        Self::new()
            .input("x", Float32, "N,4")
            .constant("threshold", &[], &[threshold])
            .constant("square", &[2], &[600_i64, 600])
            .op("ReduceMax", &["x"], "largest")
            .op("Greater", &["largest", "threshold"], "is_costly")
            .node(with(Node::new("If", &["is_costly"], result), branches))
    }

    /// `dims` is a comma list of sizes and names.
    pub fn input(mut self, name: &str, dtype: DType, dims: &str) -> Self {
        self.graph.input.push(ValueInfo::new(
            name,
            dtype,
            &dims.split_terminator(',').collect::<Vec<_>>(),
        ));
        self
    }

    pub fn output(mut self, name: &str, dtype: DType) -> Self {
        self.graph.output.push(ValueInfo::of_any_shape(name, dtype));
        self
    }

    pub fn output_of_shape(mut self, name: &str, dtype: DType, dims: &str) -> Self {
        let dims: Vec<&str> = dims.split_terminator(',').collect();
        self.graph.output.push(ValueInfo::new(name, dtype, &dims));
        self
    }

    pub fn constant<T: Element>(mut self, name: &str, shape: &[usize], values: &[T]) -> Self {
        self.graph.initializer.push(TensorProto::new(name, &Tensor::new(shape, values).unwrap()));
        self
    }

    /// Weights within `bound` of zero, seeded by how many came before.
    pub fn random(self, name: &str, shape: &[usize], bound: f32) -> Self {
        let values = noise(shape.iter().product(), bound, self.graph.initializer.len() as u64);
        self.constant(name, shape, &values)
    }

    pub fn op(self, op: &str, inputs: &[&str], output: &str) -> Self {
        self.node(Node::new(op, inputs, output))
    }

    pub fn cast(self, input: &str, to: DType, output: &str) -> Self {
        self.node(Node::new("Cast", &[input], output).with_int("to", to.onnx()))
    }

    pub fn node(mut self, node: Node) -> Self {
        self.graph.node.push(node);
        self
    }

    /// Declares float weights that lie at `offset` in a side file.
    pub fn external(mut self, name: &str, dims: &[i64], file: &str, offset: u64) -> Self {
        let entry =
            |(key, value): (&str, String)| Entry { key: key.into(), value, ..Entry::default() };
        let length = 4 * dims.iter().product::<i64>();
        self.graph.initializer.push(TensorProto {
            name: name.into(),
            dims: dims.into(),
            data_type: Some(Float32.onnx()),
            data_location: Some(1),
            external_data: [
                ("location", file.into()),
                ("offset", offset.to_string()),
                ("length", length.to_string()),
            ]
            .map(entry)
            .into(),
            ..TensorProto::default()
        });
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        Model::encode(self.graph, self.opset)
    }
}

pub fn noise(count: usize, bound: f32, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (random.f32() * 2.0 - 1.0) * bound).collect()
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute {
        name: name.into(),
        ints: values.into(),
        kind: Some(Attribute::INTS),
        ..Attribute::default()
    }
}

pub fn subgraph(name: &str, net: Net) -> Attribute {
    Attribute {
        name: name.into(),
        g: Some(net.graph),
        kind: Some(Attribute::GRAPH),
        ..Attribute::default()
    }
}

pub fn with(mut node: Node, attributes: impl IntoIterator<Item = Attribute>) -> Node {
    attributes.into_iter().for_each(|attribute| node.set_attr(attribute));
    node
}

pub fn raw(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn pb(name: &str, shape: &[usize], values: &[f32]) -> Vec<u8> {
    TensorProto::new(name, &Tensor::new(shape, values).unwrap()).encode_to_vec()
}

pub fn npy_of(descr: &str, fortran: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

pub fn npy(shape: &[usize], values: &[f32]) -> Vec<u8> {
    npy_of("<f4", false, shape, &raw(values))
}

pub fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
