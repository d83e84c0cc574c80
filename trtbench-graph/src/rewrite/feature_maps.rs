//! Finds the feature maps of a graph, which are its NCHW values, and the convolutions over them.

use std::collections::HashMap;

use super::window::{Axis, Size};
use crate::onnx::{Model, Node, TensorProto, ValueInfo};
use crate::precision::view::{FLOAT, View};

/// Operators that apply one function to every element of their first operand. Any further operand
/// is a scalar.
const ACTIVATIONS: &[&str] = &[
    "Identity",
    "Relu",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Gelu",
    "Erf",
    "Mish",
    "Clip",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
];
const ARITHMETIC: &[&str] = &["Add", "Sub", "Mul", "Div"];

/// The heights and widths of the feature maps in a model's main graph. The model must have been
/// through `tidy`.
pub struct FeatureMaps<'a> {
    pub view: View<'a>,
    sizes: HashMap<&'a str, Size>,
}

/// A 2-D convolution whose weights are FP32 constants.
pub struct Convolution<'a> {
    pub node: &'a Node,
    pub weights: &'a TensorProto,
    pub bias: Option<&'a TensorProto>,
    /// The number of output channels.
    pub filters: i64,
    /// The number of input channels that one filter reads.
    pub channels: i64,
    pub groups: i64,
    /// The vertical and horizontal geometry, or `None` if it depends on the input's size.
    pub axes: Option<[Axis; 2]>,
}

pub fn is_activation(node: &Node) -> bool {
    ACTIVATIONS.contains(&node.op())
}

pub fn is_arithmetic(node: &Node) -> bool {
    ARITHMETIC.contains(&node.op())
}

/// Returns whether the node concatenates feature maps along their channel axis.
pub fn is_channel_concat(node: &Node) -> bool {
    node.op() == "Concat" && node.output.len() == 1 && matches!(node.int("axis"), Some(1 | -3))
}

impl<'a> FeatureMaps<'a> {
    /// Infers all sizes from the model's inputs. The shapes in `value_info` are ignored, because
    /// they may hold only for the example input that the model was exported with.
    pub fn new(model: &'a Model) -> Self {
        let mut maps = Self { view: View::new(model), sizes: HashMap::new() };
        for input in &model.graph.input {
            if let Some(size) = declared_size(input) {
                maps.sizes.insert(&input.name, size);
            }
        }
        for node in &model.graph.node {
            if let (Some(output), Some(size)) = (node.output.first(), maps.infer_size(node)) {
                maps.sizes.insert(output, size);
            }
        }
        maps
    }

    /// Returns the size of a value, or `None` if the value is not known to be a feature map.
    fn size(&self, value: &str) -> Option<Size> {
        self.sizes.get(value).copied()
    }

    /// Returns the size of a node's first output, if that output is known to be a feature map.
    fn infer_size(&self, node: &'a Node) -> Option<Size> {
        if let Some(convolution) = self.convolution(node) {
            return Some(output_size(convolution.axes));
        }
        if is_arithmetic(node) {
            return self.broadcast_size(node);
        }
        let input_size = self.size(node.operand(0)?)?;
        if matches!(node.op(), "MaxPool" | "AveragePool") {
            let kernel_shape = &node.attr("kernel_shape")?.ints;
            return Some(output_size(Axis::read_both(node, kernel_shape, input_size)));
        }
        if self.is_global_pooling(node) {
            return Some([Some(1); 2]);
        }
        let keeps_size =
            node.op() == "BatchNormalization" || is_activation(node) || is_channel_concat(node);
        keeps_size.then_some(input_size)
    }

    /// Returns the size of the output of an arithmetic node, which broadcasts its two operands.
    fn broadcast_size(&self, node: &Node) -> Option<Size> {
        let left = self.operand_size(node.operand(0)?)?;
        let right = self.operand_size(node.operand(1)?)?;
        if node.input.iter().all(|name| self.size(name).is_none()) {
            return None;
        }
        Some([0, 1].map(|axis| match (left[axis], right[axis]) {
            (Some(1), other) | (other, Some(1)) => other,
            (left, right) => left.or(right),
        }))
    }

    /// Returns the height and width of a feature map, or of a constant that is broadcast to one.
    fn operand_size(&self, name: &str) -> Option<Size> {
        let Some(constant) = self.view.constant(name) else { return self.size(name) };
        if constant.dims.len() > 4 {
            return None;
        }
        let mut dims_from_end = constant.dims.iter().rev().copied();
        let width = dims_from_end.next().unwrap_or(1);
        let height = dims_from_end.next().unwrap_or(1);
        Some([Some(height), Some(width)])
    }

    /// Returns whether the node reduces each channel to one value and keeps all four dimensions.
    pub fn is_global_pooling(&self, node: &Node) -> bool {
        match node.op() {
            "GlobalAveragePool" | "GlobalMaxPool" => true,
            "ReduceMean" if node.int("keepdims") != Some(0) => {
                let axes = self.reduced_axes(node);
                matches!(axes.as_deref(), Some([2 | -2, 3 | -1] | [3 | -1, 2 | -2]))
            }
            _ => false,
        }
    }

    /// Returns the axes of a reduction. They are an operand or an attribute, depending on the
    /// opset.
    fn reduced_axes(&self, node: &Node) -> Option<Vec<i64>> {
        let Some(operand) = node.operand(1) else {
            return Some(node.attr("axes")?.ints.clone());
        };
        let axes = self.view.load(self.view.constant(operand)?).ok()?;
        Some(axes.values().map(|axis| axis as i64).collect())
    }

    /// Returns `node` as a convolution, if it is a 2-D `Conv` with constant FP32 weights and bias.
    pub fn convolution(&self, node: &'a Node) -> Option<Convolution<'a>> {
        if node.op() != "Conv" || node.output.len() != 1 {
            return None;
        }
        let weights = self.float_constant(node.operand(1)?)?;
        let &[filters, channels, height, width] = &weights.dims[..] else { return None };
        let bias = match node.operand(2) {
            Some(name) => Some(self.float_constant(name)?),
            None => None,
        };
        let input_size = self.size(node.operand(0)?).unwrap_or_default();
        Some(Convolution {
            node,
            weights,
            bias,
            filters,
            channels,
            groups: node.int("group").unwrap_or(1),
            axes: Axis::read_both(node, &[height, width], input_size),
        })
    }

    fn float_constant(&self, name: &str) -> Option<&'a TensorProto> {
        self.view.constant(name).filter(|constant| constant.data_type == Some(FLOAT))
    }
}

/// Returns the declared height and width of a model's input, if the input has four dimensions.
fn declared_size(input: &ValueInfo) -> Option<Size> {
    let shape = input.tensor_type()?.shape.as_ref()?;
    let [_, _, height, width] = &shape.dim[..] else { return None };
    Some([height, width].map(|dim| dim.value.filter(|&size| size > 0)))
}

fn output_size(axes: Option<[Axis; 2]>) -> Size {
    match axes {
        Some(axes) => axes.map(Axis::output_size),
        None => [None; 2],
    }
}
