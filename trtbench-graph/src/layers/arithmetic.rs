//! The arithmetic and the memory traffic of nodes, from the shapes of their values.

use std::collections::HashMap;

use crate::onnx::Node;
use crate::products::{ProductShapes, elements, is_product, multiply_adds};

/// The shape of each value, by name.
pub type Shapes = HashMap<String, Vec<f64>>;

/// The standard operators that may hold products which are not counted.
const UNCOUNTED: &[&str] =
    &["DFT", "DeformConv", "Det", "Einsum", "GRU", "If", "LSTM", "Loop", "RNN", "STFT", "Scan"];
/// The fused operators that are known to hold no product have one of these in their name.
const WITHOUT_PRODUCTS: &[&str] = &["Norm", "Gelu", "Rotary", "Quantize", "Gather"];

/// The operations in a node's products, with two for each multiply-add. Returns `None` if the node may
/// hold products that cannot be counted.
pub fn flops(node: &Node, shapes: &Shapes) -> Option<f64> {
    let operand = |index| shapes.get(node.operand(index)?).map(Vec::as_slice);
    let output = || shapes.get(node.output.first()?).map(Vec::as_slice);
    let count = match node.op_type.as_str() {
        _ if is_product(node) => {
            let shapes = ProductShapes { left: operand(0)?, right: operand(1)?, output: output()? };
            multiply_adds(node, &shapes)
        }
        "MatMulInteger" | "QLinearMatMul" | "MatMulNBits" => {
            elements(output()?) * operand(0)?.last()?
        }
        "ConvInteger" => elements(output()?) * elements(operand(1)?.get(1..)?),
        "QLinearConv" => elements(output()?) * elements(operand(3)?.get(1..)?),
        "Attention" if node.op() == "Attention" => {
            // The keys are the last axis but one, with the heads on an axis of their own or not.
            let length = |shape: &[f64]| shape.iter().rev().nth(1).copied();
            let keys = length(operand(1)?)? + operand(4).and_then(length).unwrap_or(0.0);
            (elements(operand(0)?) + elements(output()?)) * keys
        }
        operator if UNCOUNTED.contains(&operator) => return None,
        _ if !node.op().is_empty() => 0.0,
        operator if WITHOUT_PRODUCTS.iter().any(|part| operator.contains(part)) => 0.0,
        _ => return None,
    };
    Some(2.0 * count)
}

/// The elements that a node reads of its operand at `index`.
pub fn elements_read(node: &Node, index: usize, shapes: &Shapes) -> f64 {
    let elements_of = |name: Option<&String>| Some(elements(shapes.get(name?)?));
    let read = match (node.op_type.as_str(), index) {
        ("Shape" | "Size", _) => None,
        // These read only what they give, such as some rows of a table of embeddings.
        ("Gather" | "GatherElements" | "GatherND" | "GatherBlockQuantized" | "Slice", 0) => {
            elements_of(node.output.first())
        }
        // A stride that is wider than the kernel skips a part of the input.
        ("Conv", 0) => {
            let whole = elements_of(node.input.first());
            let under_kernels = || {
                let weights = shapes.get(node.input.get(1)?)?;
                let channels = shapes.get(node.input.first()?)?.get(1)?;
                let positions = elements_of(node.output.first())? / weights.first()?;
                Some(positions * channels * elements(weights.get(2..)?))
            };
            whole.map(|whole| under_kernels().map_or(whole, |read| read.min(whole)))
        }
        _ => elements_of(node.input.get(index)),
    };
    read.unwrap_or(0.0)
}
