//! Keeps a GELU out of the kernel of the matrix product before it.
//!
//! TensorRT-RTX fuses the two, and for a large product that kernel is slower than two separate ones.
//! It does not fuse across a `Reshape` to one axis, which itself costs nothing.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::Edit;
use super::scope::Scope;
use crate::onnx::Node;
use crate::precision::view::View;

/// The first opset in which `Reshape` can take a size of zero literally.
pub const OPSET: i64 = 14;
/// Every form of GELU has one of these operators.
const CURVES: [&str; 3] = ["Gelu", "Erf", "Tanh"];
/// The other operators of a GELU that is written out.
const ARITHMETIC: [&str; 4] = ["Add", "Mul", "Div", "Pow"];

pub fn separate_gelu(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for node in scope.nodes() {
        let Some(activation) = Activation::after(node, &scope.maps.view) else { continue };
        if !activation.nodes.iter().any(|node| scope.pins.hold(node)) {
            activation.flatten(edit)?;
        }
    }
    Ok(())
}

/// Elementwise nodes that read only `input`, scalars and one another. Only the last one's result is used elsewhere.
struct Activation<'a> {
    input: &'a str,
    /// In running order.
    nodes: Vec<&'a Node>,
}

impl<'a> Activation<'a> {
    /// The GELU on the result of `layer`, if that is a product with its bias.
    fn after(layer: &'a Node, view: &View<'a>) -> Option<Self> {
        if !is_product_with_bias(layer, view) {
            return None;
        }
        let input = layer.output.first()?.as_str();
        let positions = elementwise_nodes_after(input, view)?;
        let nodes: Vec<&Node> = positions.iter().map(|&position| view.nodes[position]).collect();
        let stays_inside = |node: &&Node| {
            let result = node.output[0].as_str();
            !view.results.contains(result)
                && view.readers(result).iter().all(|(reader, _)| positions.contains(reader))
        };
        let (last, inner) = nodes.split_last()?;
        // A lone `Tanh` or `Erf` is no GELU.
        let is_gelu = last.op() == "Gelu" || inner.iter().any(|node| CURVES.contains(&node.op()));
        (is_gelu && inner.iter().all(stays_inside)).then_some(Self { input, nodes })
    }

    fn flatten(&self, edit: &mut Edit) -> Result<()> {
        let first = self.nodes[0];
        let [flat_input, flat_result, shape] =
            ["flat", "flat_result", "shape"].map(|suffix| edit.names.fresh(first.label(), suffix));
        let one_axis = edit.add_constant(first, Tensor::new(&[1], &[-1_i64])?);
        for (index, &node) in self.nodes.iter().enumerate() {
            let mut changed = node.clone();
            for operand in changed.input.iter_mut().filter(|operand| *operand == self.input) {
                operand.clone_from(&flat_input);
            }
            let mut before = Vec::new();
            let mut after = Vec::new();
            if index == 0 {
                before.push(Node::new("Reshape", &[self.input, &one_axis], &flat_input));
            }
            if index + 1 == self.nodes.len() {
                changed.output = vec![flat_result.clone()];
                let restore = Node::new("Reshape", &[&flat_result, &shape], &node.output[0]);
                let name = edit.names.fresh(node.label(), "restored");
                after.push(Node::new("Shape", &[self.input], &shape));
                after.push(Node { name, ..restore.with_int("allowzero", 1) });
            }
            edit.replace(node, [before, vec![changed], after].concat());
        }
        Ok(())
    }
}

fn is_product_with_bias(node: &Node, view: &View) -> bool {
    let is_product = |term: &String| view.producer_with_op(term, "MatMul").is_some();
    let is_bias = |term: &String| view.constant(term).is_some_and(|bias| !bias.dims.is_empty());
    match node.op() {
        "Gemm" => true,
        "Add" => node.input.iter().any(is_product) && node.input.iter().any(is_bias),
        _ => false,
    }
}

/// The positions, in running order, of the elementwise nodes that read only `input`, scalars and one another.
fn elementwise_nodes_after<'a>(input: &'a str, view: &View<'a>) -> Option<Vec<usize>> {
    let mut values = vec![input];
    let mut positions = Vec::new();
    let mut visited = 0;
    while let Some(&value) = values.get(visited) {
        visited += 1;
        for &(position, _) in view.readers(value) {
            let node = view.nodes[position];
            let is_inside = |operand: &String| {
                values.contains(&operand.as_str())
                    || view.constant(operand).is_some_and(|constant| constant.dims.is_empty())
            };
            if (CURVES.contains(&node.op()) || ARITHMETIC.contains(&node.op()))
                && view.holders[position].is_none()
                && node.input.iter().all(is_inside)
                && !positions.contains(&position)
            {
                positions.push(position);
                values.push(node.output.first()?);
            }
        }
    }
    positions.sort_unstable();
    Some(positions)
}
