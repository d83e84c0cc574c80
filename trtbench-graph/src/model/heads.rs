//! Finds the last layer before an output, which shows logits and probabilities whatever their name is.

use std::collections::HashSet;

use trtbench_protocol::job::Head;

use super::flow::Flow;
use crate::onnx::Node;

/// Operators that move, select, average or round the values of their first operand.
const PASSES_ON: [&str; 18] = [
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Split",
    "Slice",
    "Gather",
    "Concat",
    "Resize",
    "Clip",
    "ReduceMean",
    "GlobalAveragePool",
    "QuantizeLinear",
    "DequantizeLinear",
    "QLinearAdd",
];
/// Operators that apply a bias, a scale or a mask, if only one of their operands follows a layer.
const ADJUSTS: [&str; 5] = ["Add", "Sub", "Mul", "Div", "Where"];
/// The most nodes to step back through. A damaged graph can have a cycle.
const MAX_STEPS: usize = 32;

/// Whether a node is a product or a convolution of pictures, in any of their fused or quantised forms.
/// The result of a convolution along one axis is a signal, in which no axis holds classes.
pub fn is_linear_layer(node: &Node, flow: &Flow) -> bool {
    let op = node.op_type.as_str();
    let weights = node.operand(if op == "QLinearConv" { 3 } else { 1 });
    let has_picture_kernel =
        || weights.and_then(|name| flow.dims(name)).is_some_and(|dims| dims.len() == 4);
    op.contains("MatMul")
        || op.contains("Gemm")
        || (matches!(op, "Conv" | "ConvInteger" | "QLinearConv") && has_picture_kernel())
}

/// Returns `None` if another activation, a norm or a residual sum comes last. `after_layers` holds all
/// values that depend on a linear layer.
pub fn find_head(flow: &Flow, value: &str, after_layers: &HashSet<&str>) -> Option<Head> {
    let mut node = flow.producer(value)?;
    for _ in 0..MAX_STEPS {
        match node.op_type.as_str() {
            "Softmax" | "QLinearSoftmax" => return Some(Head::Softmax),
            "Sigmoid" | "QLinearSigmoid" => return Some(Head::Sigmoid),
            "LogSoftmax" => return Some(Head::Logits),
            _ if is_linear_layer(node, flow) => return Some(Head::Logits),
            _ => node = flow.producer(passed_operand(node, flow, after_layers)?)?,
        }
    }
    None
}

/// The operand whose values a node passes on, if it leaves them what they are.
fn passed_operand<'a>(
    node: &'a Node,
    flow: &Flow,
    after_layers: &HashSet<&str>,
) -> Option<&'a str> {
    let op = node.op_type.as_str();
    if PASSES_ON.contains(&op) {
        return node.operand(0);
    }
    if !ADJUSTS.contains(&op) {
        return None;
    }
    let operands = node.input.iter().map(String::as_str);
    let computed: Vec<&str> = operands.filter(|name| after_layers.contains(name)).collect();
    match computed[..] {
        [only] => Some(only),
        // Dynamic quantisation scales an integer product by a factor that depends on earlier layers.
        _ => computed.into_iter().find(|name| is_integer_product(flow, name)),
    }
}

fn is_integer_product(flow: &Flow, value: &str) -> bool {
    let cast = flow.producer(value).filter(|node| node.op() == "Cast");
    let product = cast.and_then(|cast| flow.producer(cast.operand(0)?));
    product.is_some_and(|node| matches!(node.op(), "MatMulInteger" | "ConvInteger"))
}
