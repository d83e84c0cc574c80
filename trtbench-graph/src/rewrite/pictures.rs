//! Finds a graph's pictures, which are its values of four dimensions, and the convolutions over them.

use std::collections::HashMap;

use super::window::{Axis, Size};
use crate::onnx::{Model, Node, TensorProto};
use crate::precision::view::{FLOAT, View};

/// Each treats every value alike, and any further operand is a scalar.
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

/// A tidy model. Only its main graph is looked at.
pub struct Pictures<'a> {
    pub view: View<'a>,
    sizes: HashMap<&'a str, Size>,
}

/// In two dimensions, with constant FP32 weights.
pub struct Convolution<'a> {
    pub node: &'a Node,
    pub weights: &'a TensorProto,
    pub bias: Option<&'a TensorProto>,
    pub filters: i64,
    /// Those that one filter reads.
    pub channels: i64,
    pub groups: i64,
    pub axes: Option<[Axis; 2]>,
}

pub fn is_activation(node: &Node) -> bool {
    ACTIVATIONS.contains(&node.op())
}

pub fn is_arithmetic(node: &Node) -> bool {
    ARITHMETIC.contains(&node.op())
}

pub fn joins_channels(node: &Node) -> bool {
    node.op() == "Concat" && node.output.len() == 1 && matches!(node.int("axis"), Some(1 | -3))
}

impl<'a> Pictures<'a> {
    /// Sizes follow from the inputs alone. Those in `value_info` may be of the exporter's example only.
    pub fn new(model: &'a Model) -> Self {
        let sizes = model.graph.input.iter().filter_map(|input| {
            let [_, _, height, width] = &input.tensor_type()?.shape.as_ref()?.dim[..] else {
                return None;
            };
            Some((input.name.as_str(), [height, width].map(|it| it.value.filter(|&size| size > 0))))
        });
        let mut this = Self { view: View::new(model), sizes: sizes.collect() };
        for node in &model.graph.node {
            let size = this.infer(node);
            this.sizes.extend(node.output.first().map(String::as_str).zip(size));
        }
        this
    }

    /// `None` for a value that is not known to be a picture.
    pub fn size(&self, value: &str) -> Option<Size> {
        self.sizes.get(value).copied()
    }

    fn infer(&self, node: &'a Node) -> Option<Size> {
        let outputs = |axes: Option<[Axis; 2]>| axes.map_or([None; 2], |it| it.map(Axis::output));
        if let Some(convolution) = self.convolution(node) {
            return Some(outputs(convolution.axes));
        }
        let first = || self.size(node.operand(0)?);
        match node.op() {
            "MaxPool" | "AveragePool" => {
                Some(outputs(Axis::both(node, &node.attr("kernel_shape")?.ints, first()?)))
            }
            _ if self.pools_to_a_point(node) => first().and(Some([Some(1); 2])),
            _ if is_arithmetic(node) => self.broadcast(node),
            op if op == "BatchNormalization" || is_activation(node) || joins_channels(node) => {
                first()
            }
            _ => None,
        }
    }

    fn broadcast(&self, node: &Node) -> Option<Size> {
        let size = |slot| {
            let name = node.operand(slot)?;
            let Some(constant) = self.view.constant(name) else { return self.size(name) };
            let from_end = |at| Some(constant.dims.iter().rev().nth(at).copied().unwrap_or(1));
            (constant.dims.len() <= 4).then(|| [from_end(1), from_end(0)])
        };
        let (left, right) = (size(0)?, size(1)?);
        node.input.iter().any(|it| self.size(it).is_some()).then(|| {
            [0, 1].map(|at| match (left[at], right[at]) {
                (Some(1), other) | (other, Some(1)) => other,
                (left, right) => left.or(right),
            })
        })
    }

    /// Whether it gives one value for each channel of a picture, and keeps the four dimensions.
    pub fn pools_to_a_point(&self, node: &Node) -> bool {
        let axes = || match node.operand(1) {
            Some(name) => {
                let axes = self.view.load(self.view.constant(name)?).ok()?;
                Some(axes.values().map(|it| it as i64).collect())
            }
            None => node.attr("axes").map(|it| it.ints.clone()),
        };
        match node.op() {
            "GlobalAveragePool" | "GlobalMaxPool" => true,
            "ReduceMean" if node.int("keepdims") != Some(0) => {
                matches!(axes().as_deref(), Some([2 | -2, 3 | -1] | [3 | -1, 2 | -2]))
            }
            _ => false,
        }
    }

    pub fn convolution(&self, node: &'a Node) -> Option<Convolution<'a>> {
        let constant = |name| self.view.constant(name).filter(|it| it.data_type == Some(FLOAT));
        let weights = constant(node.operand(1).filter(|_| node.op() == "Conv")?)?;
        let (&[filters, channels, height, width], [_]) = (&weights.dims[..], &node.output[..])
        else {
            return None;
        };
        let size = self.size(node.operand(0)?).unwrap_or_default();
        Some(Convolution {
            node,
            weights,
            bias: node.operand(2).map_or(Some(None), |name| constant(name).map(Some))?,
            filters,
            channels,
            groups: node.int("group").unwrap_or(1),
            axes: Axis::both(node, &[height, width], size),
        })
    }
}
