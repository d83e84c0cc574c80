//! Classifies operators for conversion to a lower precision. An operator that is not listed here
//! keeps its types.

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
    "RotaryEmbedding",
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

/// The operators of ONNX Runtime's optimizer and quantiser that have FP16 kernels for the GPU. Each
/// computes in one float type, which its weights and scales share.
const FUSED: &[&str] = &[
    "Attention",
    "MultiHeadAttention",
    "GroupQueryAttention",
    "RotaryEmbedding",
    "EmbedLayerNormalization",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    "Gelu",
    "BiasGelu",
    "FastGelu",
    "QuickGelu",
    "FusedMatMul",
    "MatMulNBits",
    "MatMulBnb4",
    "GatherBlockQuantized",
];

/// The operators that read one tensor of any float type, and produce no floats.
const INSPECTING: &[&str] = &["Shape", "Size", "IsNaN", "ArgMax", "ArgMin"];

/// Whether a node is one of ONNX Runtime's fused operators that can compute in FP16.
pub fn is_fused(node: &Node) -> bool {
    // ONNX Runtime registers this one operator in the standard domain.
    let is_onnx_runtimes =
        node.domain == "com.microsoft" || node.op() == "SimplifiedLayerNormalization";
    is_onnx_runtimes && FUSED.contains(&node.op_type.as_str())
}

/// The type of a fused operator's output in `slot`, unless it is the type that the node computes in.
pub fn fixed_output_type(node: &Node, slot: usize) -> Option<DType> {
    match (node.op_type.as_str(), slot) {
        ("EmbedLayerNormalization", 1) => Some(DType::Int32),
        // These are a norm's mean and its inverse standard deviation.
        (op, 1 | 2) if op.starts_with("Skip") || op.starts_with("Simplified") => {
            Some(DType::Float32)
        }
        _ => None,
    }
}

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
    if is_fused(node) {
        let is_statistic = |(slot, name): (usize, &String)| {
            !name.is_empty() && fixed_output_type(node, slot) == Some(DType::Float32)
        };
        return !node.output.iter().enumerate().any(is_statistic);
    }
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
    match node.op_type.as_str() {
        "Resize" | "Upsample" | "Dropout" => slot == 0,
        // These are the scales of a quantised KV cache.
        "GroupQueryAttention" => !matches!(slot, 12 | 13),
        _ => true,
    }
}

/// Whether a huge operand can make the node's result equally huge.
pub fn passes_magnitude(node: &Node) -> bool {
    only_moves_data(node)
        || matches!(node.op(), "Add" | "Sub" | "Mul" | "Sum" | "Neg" | "Min" | "Max")
}
