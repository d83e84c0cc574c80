//! What a pass may read, and which nodes it must leave alone.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::feature_maps::{Convolution, FeatureMaps};
use crate::onnx::{Node, TensorProto};
use crate::precision::pins::Pins;

/// The read-only input of one pass.
pub struct Scope<'a> {
    pub maps: FeatureMaps<'a>,
    /// The labels of the convolutions that are folded after the passes. No pass may change them.
    pub folded: &'a [String],
    /// The pinned nodes. They must keep their names and operators, because the precision
    /// conversion finds them by those.
    pub pins: Pins<'a>,
}

impl<'a> Scope<'a> {
    /// Returns the nodes of the main graph.
    pub fn nodes(&self) -> &'a [Node] {
        &self.maps.view.model.graph.node
    }

    /// Returns `node` as a convolution, if it is a convolution that a pass may change.
    pub fn convolution(&self, node: &'a Node) -> Option<Convolution<'a>> {
        if self.folded.iter().any(|label| label == node.label()) {
            return None;
        }
        self.maps.convolution(node)
    }

    /// Returns `node` as a convolution, if a pass may change it and it has only one group.
    pub fn dense_convolution(&self, node: &'a Node) -> Option<Convolution<'a>> {
        self.convolution(node).filter(|convolution| convolution.groups == 1)
    }

    /// Returns every convolution that a pass may change.
    pub fn convolutions(&self) -> impl Iterator<Item = Convolution<'a>> {
        self.nodes().iter().filter_map(|node| self.convolution(node))
    }

    pub fn load(&self, tensor: &TensorProto) -> Result<Tensor> {
        self.maps.view.load(tensor)
    }

    /// Loads a convolution's bias, or returns zeros if the convolution has no bias.
    pub fn bias(&self, convolution: &Convolution) -> Result<Tensor> {
        if let Some(bias) = convolution.bias {
            return self.load(bias);
        }
        let filters = convolution.filters as usize;
        Tensor::new(&[filters], &vec![0_f32; filters])
    }
}
