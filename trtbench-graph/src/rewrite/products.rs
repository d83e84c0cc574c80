//! Turns a 1x1 convolution over a 1x1 feature map into the equivalent matrix product.
//!
//! Squeeze-and-excitation blocks have such convolutions, and TensorRT picks slow kernels for them.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::Edit;
use super::feature_maps::Convolution;
use super::scope::Scope;
use super::window::Axis;
use crate::onnx::Node;

pub fn points_as_products(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for convolution in scope.convolutions() {
        let reads_one_point =
            convolution.axes.is_some_and(|axes| axes.iter().all(reads_one_element));
        if reads_one_point && convolution.groups == 1 && !scope.pins.hold(convolution.node) {
            replace_with_gemm(scope, edit, &convolution)?;
        }
    }
    Ok(())
}

fn reads_one_element(axis: &Axis) -> bool {
    axis.input_size == Some(1) && axis.taps == 1 && axis.pad_before + axis.pad_after == 0
}

/// Replaces a convolution with `Flatten`, `Gemm` and a `Reshape` back to four dimensions.
fn replace_with_gemm(scope: &Scope, edit: &mut Edit, convolution: &Convolution) -> Result<()> {
    let node = convolution.node;
    let matrix_shape = [convolution.filters as usize, convolution.channels as usize];
    let matrix = Tensor::new(&matrix_shape, &scope.load(convolution.weights)?.floats())?;
    let weights = edit.add_constant(node, matrix);
    let bias = edit.add_constant(node, scope.bias(convolution)?);
    // A 0 tells `Reshape` to keep the size of that dimension.
    let output_shape = edit.add_constant(node, Tensor::new(&[4], &[0_i64, 0, 1, 1])?);

    let flat = edit.names.fresh(&node.output[0], "flat");
    let product = edit.names.fresh(&node.output[0], "product");
    let reshape_name = edit.names.fresh(&node.output[0], "back");

    let flatten = Node::new("Flatten", &[&node.input[0]], &flat);
    let mut gemm = Node::new("Gemm", &[&flat, &weights, &bias], &product).with_int("transB", 1);
    gemm.name = node.name.clone();
    let mut reshape = Node::new("Reshape", &[&product, &output_shape], &reshape_name);
    reshape.output = node.output.clone();
    edit.replace(node, [flatten, gemm, reshape]);
    Ok(())
}
