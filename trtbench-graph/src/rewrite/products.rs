//! Turns a convolution of a single point, as in a squeeze-and-excitation block, into the matrix
//! product that it is. TensorRT picks slow kernels for such convolutions.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::{Edit, Scope};
use super::window::Axis;
use crate::onnx::Node;

pub fn products(scope: &Scope, edit: &mut Edit) -> Result<()> {
    let is_point = |it: &Axis| it.size == Some(1) && it.taps == 1 && it.before + it.after == 0;
    for old in scope.convolutions().filter(|it| it.groups == 1 && !scope.pins.hold(it.node)) {
        if !old.axes.is_some_and(|axes| axes.iter().all(is_point)) {
            continue;
        }
        let (node, shape) = (old.node, [old.filters, old.channels].map(|it| it as usize));
        let weights = edit.constant(node, Tensor::new(&shape, &scope.load(old.weights)?.floats())?);
        let bias = edit.constant(node, scope.bias(&old)?);
        let dims = edit.constant(node, Tensor::new(&[4], &[0_i64, 0, 1, 1])?);
        let [flat, product, back] =
            ["flat", "product", "back"].map(|it| edit.names.fresh(&node.output[0], it));
        let gemm = Node::new("Gemm", &[&flat, &weights, &bias], &product).with_int("transB", 1);
        edit.replace(
            node,
            [
                Node::new("Flatten", &[&node.input[0]], &flat),
                Node { name: node.name.clone(), ..gemm },
                Node {
                    output: node.output.clone(),
                    ..Node::new("Reshape", &[&product, &dims], &back)
                },
            ],
        );
    }
    Ok(())
}
