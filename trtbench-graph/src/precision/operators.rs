//! What the standard operators mean for precision. One that is not listed here keeps its types.

use trtbench_protocol::tensor::DType;

use crate::onnx::Node;

/// They rearrange values and compute nothing.
const MOVES: &[&str] = &[
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Expand",
    "Tile",
    "Slice",
    "Split",
    "Concat",
    "Gather",
    "GatherElements",
    "GatherND",
    "ScatterElements",
    "ScatterND",
    "Pad",
    "Where",
    "Trilu",
    "DepthToSpace",
    "SpaceToDepth",
    "Dropout",
    "Cast",
    "QuantizeLinear",
    "DequantizeLinear",
];

/// They compute, and TensorRT and ONNX Runtime have them in FP16.
const COMPUTES: &[&str] = &[
    "Conv",
    "ConvTranspose",
    "MatMul",
    "Gemm",
    "Einsum",
    "Attention",
    "LSTM",
    "GRU",
    "RNN",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sum",
    "Neg",
    "Abs",
    "Min",
    "Max",
    "Clip",
    "Pow",
    "Sqrt",
    "Reciprocal",
    "Exp",
    "Erf",
    "Relu",
    "LeakyRelu",
    "PRelu",
    "Elu",
    "Selu",
    "Gelu",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Softplus",
    "Softmax",
    "LogSoftmax",
    "MaxPool",
    "AveragePool",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "Resize",
    "Upsample",
    "ReduceMean",
    "ReduceMax",
    "ReduceMin",
    "ReduceSum",
    "BatchNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "LRN",
];

/// They read one tensor of any float type, and give no floats.
const INSPECTS: &[&str] = &["Shape", "Size", "IsNaN", "ArgMax", "ArgMin"];

pub fn moves(node: &Node) -> bool {
    MOVES.contains(&node.op())
}

/// Of the operators above, ONNX defines only `Einsum` without BF16.
pub fn onnx_lacks(node: &Node, half: DType) -> bool {
    half == DType::Bfloat16 && node.op() == "Einsum"
}

pub fn is_converted(node: &Node) -> bool {
    // Further outputs are statistics or masks, whose types do not follow the input's.
    let statistics =
        node.output.len() > 1 && (node.op().ends_with("Normalization") || node.op() == "Dropout");
    (moves(node) || COMPUTES.contains(&node.op())) && !statistics
}

pub fn takes_any_float(node: &Node) -> bool {
    INSPECTS.contains(&node.op())
        || node.op() == "Cast" && node.int("to") != Some(DType::Float32.onnx())
}

/// Whether a float operand has the node's own type. The scales of a `Resize` are always FP32.
pub fn follows_type(node: &Node, slot: usize) -> bool {
    slot == 0 || !matches!(node.op(), "Resize" | "Upsample" | "Dropout")
}

/// Whether a huge operand can come out as huge as it went in.
pub fn passes_magnitude(node: &Node) -> bool {
    moves(node) || matches!(node.op(), "Add" | "Sub" | "Mul" | "Sum" | "Neg" | "Min" | "Max")
}
