//! What a pass over convolutions is given, and the changes that it collects.

use std::collections::HashMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Shape, Tensor};

use super::pictures::{Convolution, Pictures};
use crate::onnx::{Graph, Node, TensorProto};
use crate::precision::pins::Pins;
use crate::precision::tidy::Names;

pub struct Scope<'a> {
    pub pictures: Pictures<'a>,
    /// These are folded later, and stay as they are until then.
    pub folded: &'a [String],
    /// These keep their names and operators, by which the conversion finds them.
    pub pins: Pins<'a>,
}

impl<'a> Scope<'a> {
    pub fn nodes(&self) -> &'a [Node] {
        &self.pictures.view.model.graph.node
    }

    /// One that may be changed.
    pub fn convolution(&self, node: &'a Node) -> Option<Convolution<'a>> {
        self.pictures.convolution(node).filter(|_| self.folded.iter().all(|it| it != node.label()))
    }

    pub fn convolutions(&self) -> impl Iterator<Item = Convolution<'a>> {
        self.nodes().iter().filter_map(|node| self.convolution(node))
    }

    pub fn load(&self, tensor: &TensorProto) -> Result<Tensor> {
        self.pictures.view.load(tensor)
    }

    /// Zeros where it has none.
    pub fn bias(&self, convolution: &Convolution) -> Result<Tensor> {
        let count = convolution.filters as usize;
        convolution
            .bias
            .map_or_else(|| Tensor::new(&[count], &vec![0_f32; count]), |it| self.load(it))
    }
}

pub struct Edit {
    pub names: Names,
    /// By the first output of the old node.
    replaced: HashMap<String, Vec<Node>>,
    constants: Vec<TensorProto>,
}

impl Edit {
    pub fn new(names: Names) -> Self {
        Self { names, replaced: HashMap::new(), constants: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty()
    }

    /// Returns its name.
    pub fn constant(&mut self, user: &Node, tensor: Tensor) -> String {
        let name = self.names.fresh(user.label(), "constant");
        self.constants.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    /// The declared shapes of the old node's outputs go with it.
    pub fn replace(&mut self, old: &Node, new: impl Into<Vec<Node>>) {
        self.replaced.extend(old.output.first().cloned().map(|name| (name, new.into())));
    }

    pub fn apply(mut self, graph: &mut Graph) {
        graph.value_info.retain(|it| !self.replaced.contains_key(&it.name));
        for node in std::mem::take(&mut graph.node) {
            let new = node.output.first().and_then(|name| self.replaced.remove(name));
            graph.node.extend(new.unwrap_or(vec![node]));
        }
        graph.initializer.extend(self.constants);
    }
}

/// `old`, moved by `offset` inside a frame of `dims`. What falls outside is lost, and the rest of
/// the frame is zero.
pub fn framed(old: &Tensor, dims: &[i64], offset: &[i64]) -> Result<Tensor> {
    let shape = Shape::from_signed(dims)?;
    let mut new = vec![0_f32; shape.bytes(old.dtype)? / old.dtype.size()];
    for (at, value) in old.iter_floats().enumerate() {
        let (mut rest, mut step) = (at, 1);
        let mut axes = old.shape().iter().zip(dims).zip(offset).rev();
        let place = axes.try_fold(0, |place, ((&old_size, &size), offset)| {
            let index = (rest % old_size) as i64 + offset;
            let place = place + index * step;
            (rest, step) = (rest / old_size, step * size);
            (0..size).contains(&index).then_some(place)
        });
        if let Some(place) = place {
            new[place as usize] = value;
        }
    }
    Tensor::new(&shape.0, &new)
}
