//! Counts the multiply-adds of matrix products and convolutions, from their shapes.

use crate::onnx::Node;

/// Whether a node is a matrix product or a convolution.
pub fn is_product(node: &Node) -> bool {
    matches!(node.op(), "Conv" | "ConvTranspose" | "MatMul" | "Gemm")
        && node.input.len() > 1
        && !node.output.is_empty()
}

/// The shapes of the first two operands of a product or a convolution, and of its output.
pub struct ProductShapes<'a> {
    pub left: &'a [f64],
    pub right: &'a [f64],
    pub output: &'a [f64],
}

/// The number of values in a tensor of this shape.
pub fn elements(shape: &[f64]) -> f64 {
    shape.iter().product()
}

/// The multiply-adds of a matrix product or a convolution.
pub fn multiply_adds(node: &Node, shapes: &ProductShapes) -> f64 {
    let elements_after_first_axis = |shape: &[f64]| shape.iter().skip(1).product::<f64>();
    match node.op() {
        "Conv" => elements(shapes.output) * elements_after_first_axis(shapes.right),
        "ConvTranspose" => elements(shapes.left) * elements_after_first_axis(shapes.right),
        "Gemm" => elements(shapes.left) * elements_after_first_axis(shapes.output),
        _ => elements(shapes.output) * shapes.left.last().unwrap_or(&1.0),
    }
}
