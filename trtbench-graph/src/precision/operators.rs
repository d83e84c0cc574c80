//! Classifies the standard ONNX operators for conversion to a lower precision. An operator that is
//! not listed here keeps its types.

use trtbench_protocol::tensor::DType;

use crate::onnx::Node;

/// The operators that rearrange or cast values, and compute nothing.
const DATA_MOVEMENT: &[&str] = &[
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

/// The computing operators that both TensorRT and ONNX Runtime support in FP16.
const COMPUTE_IN_HALF: &[&str] = &[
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

/// The operators that read one tensor of any float type, and produce no floats.
const INSPECTING: &[&str] = &["Shape", "Size", "IsNaN", "ArgMax", "ArgMin"];

/// Whether a node only rearranges or casts values.
pub fn only_moves_data(node: &Node) -> bool {
    DATA_MOVEMENT.contains(&node.op())
}

/// Whether a node's result depends on the shape of its operand, and not on the values.
pub fn reads_only_shape(node: &Node) -> bool {
    matches!(node.op(), "Shape" | "Size")
}

/// Whether a node has a subgraph, as `If` and `Loop` do.
pub fn has_subgraph(node: &Node) -> bool {
    node.subgraphs().next().is_some()
}

/// Whether a node quantises or dequantises, as `QuantizeLinear` and `DequantizeLinear` do.
pub fn is_qdq(node: &Node) -> bool {
    node.op().ends_with("QuantizeLinear") || node.op().ends_with("DequantizeLinear")
}

/// Whether a node squares its operand. Any `Pow` is assumed to.
pub fn is_square(node: &Node) -> bool {
    node.op() == "Pow" || (node.op() == "Mul" && node.operand(0) == node.operand(1))
}

/// Whether ONNX does not define a node's operator for the 16-bit type `half`. Among the convertible
/// operators, the only such case is `Einsum` in BF16.
pub fn onnx_lacks(node: &Node, half: DType) -> bool {
    half == DType::Bfloat16 && node.op() == "Einsum"
}

/// Whether a node's operator can be converted to 16 bits.
pub fn is_convertible(node: &Node) -> bool {
    // The extra outputs of these operators are statistics or masks, whose types do not follow the
    // type of the input.
    let has_extra_outputs =
        node.output.len() > 1 && (node.op().ends_with("Normalization") || node.op() == "Dropout");
    (only_moves_data(node) || COMPUTE_IN_HALF.contains(&node.op())) && !has_extra_outputs
}

/// Whether a node accepts any float type as its operand, and produces no FP32 value.
pub fn takes_any_float(node: &Node) -> bool {
    let casts_to_other_type = node.op() == "Cast" && node.int("to") != Some(DType::Float32.onnx());
    INSPECTING.contains(&node.op()) || casts_to_other_type
}

/// Whether the float operand in `slot` must have the type that the node computes in. The scales of
/// a `Resize`, for example, are always FP32.
pub fn operand_follows_type(node: &Node, slot: usize) -> bool {
    slot == 0 || !matches!(node.op(), "Resize" | "Upsample" | "Dropout")
}

/// Whether a huge operand can make the node's result equally huge.
pub fn passes_magnitude(node: &Node) -> bool {
    only_moves_data(node)
        || matches!(node.op(), "Add" | "Sub" | "Mul" | "Sum" | "Neg" | "Min" | "Max")
}
