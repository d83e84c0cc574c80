//! Folds a strided convolution over few channels, which tensor cores run badly.
//!
//! A convolution of stride s becomes `SpaceToDepth(s)` and one of stride 1 over s² times the
//! channels. Its kernel is the old one, padded with zeros to a multiple of s and rearranged. That
//! holds for every size of input, open ones too. It needs a tidy graph.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use super::edit::Edit;
use super::pictures::Pictures;
use super::window::{Axis, with_axes};
use crate::onnx::{Model, Node, TensorProto, ValueInfo};
use crate::precision::opset;
use crate::precision::tidy::{self, Names};

const MOST_CHANNELS: i64 = 8;
/// Tensor cores take channels in eights.
const CHANNEL_MULTIPLE: i64 = 8;

impl Axis {
    /// The new padding at the start, in blocks.
    fn blocks_before(self) -> i64 {
        (self.before + self.stride - 1) / self.stride
    }

    /// Where an old tap lies in the new kernel, whose padding starts at a whole block.
    fn place(self, tap: i64) -> i64 {
        tap * self.dilation + self.blocks_before() * self.stride - self.before
    }

    fn new_taps(self) -> i64 {
        self.place(self.taps - 1) / self.stride + 1
    }

    /// Enough for every size. For a multiple of the stride, it usually leaves nothing to cut off.
    fn blocks_after(self) -> i64 {
        (self.reach().div_euclid(self.stride) - self.blocks_before() + self.new_taps() - 1).max(0)
    }

    /// That of the new convolution.
    fn in_blocks(self) -> Self {
        let (taps, before, after) = (self.new_taps(), self.blocks_before(), self.blocks_after());
        Self { stride: 1, taps, dilation: 1, before, after, size: None }
    }

    /// What fills the last block, and whether the new output is then too long.
    fn fit(self) -> Option<(i64, bool)> {
        let (size, blocks) = (self.size?, (self.size? + self.stride - 1) / self.stride);
        let new = blocks + self.blocks_before() + self.blocks_after() - self.new_taps() + 1;
        Some((blocks * self.stride - size, new > (size + self.reach()) / self.stride))
    }
}

/// Its geometry and its weights, if the node can be folded.
fn site<'a>(pictures: &Pictures<'a>, node: &'a Node) -> Option<([Axis; 2], &'a TensorProto)> {
    let convolution = pictures.convolution(node).filter(|it| it.groups == 1)?;
    let axes @ [down, across] = convolution.axes?;
    let is_strided = (2..=64).contains(&down.stride) && down.stride == across.stride;
    (is_strided && (1..=MOST_CHANNELS).contains(&convolution.channels))
        .then_some((axes, convolution.weights))
}

/// The nodes of the main graph that can be folded.
pub fn foldable(model: &Model) -> Result<Vec<String>> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let pictures = Pictures::new(&model);
    Ok(model
        .graph
        .node
        .iter()
        .filter(|node| site(&pictures, node).is_some())
        .map(|node| node.label().to_owned())
        .collect())
}

pub fn fold(model: &mut Model, labels: &[String]) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    opset::raise(model, 11, &BTreeMap::new())?;
    let (pictures, mut edit) = (Pictures::new(model), Edit::new(Names::of(model)));
    for node in model.graph.node.iter().filter(|node| labels.iter().any(|it| it == node.label())) {
        let Some((axes, weights)) = site(&pictures, node) else {
            bail!("node `{}` is no strided convolution over few channels, so it cannot be folded", node.label(); "make the recipe again with `cargo trtbench tune`");
        };
        let mut folder = Folder { edit: &mut edit, old: node, nodes: Vec::new() };
        folder.fold(axes, &pictures.view.load(weights)?)?;
        folder.edit.replace(node, folder.nodes);
    }
    edit.apply(&mut model.graph);
    // ONNX Runtime would answer the new `Shape` nodes with the sizes of the exporter's example.
    model.graph.value_info.iter_mut().for_each(ValueInfo::forget_shape);
    Ok(())
}

/// Collects the nodes that replace one convolution.
struct Folder<'a> {
    edit: &'a mut Edit,
    old: &'a Node,
    nodes: Vec<Node>,
}

impl Folder<'_> {
    fn sizes(&mut self, values: &[i64]) -> Result<String> {
        Ok(self.edit.constant(self.old, Tensor::new(&[values.len()], values)?))
    }

    fn add(&mut self, op: &str, inputs: &[&str], set: impl FnOnce(Node) -> Node) -> String {
        let output = self.edit.names.fresh(inputs[0], &op.to_lowercase());
        self.nodes.push(set(Node::new(op, inputs, &output)));
        output
    }

    /// `op(left, right)` on lists of sizes.
    fn apply(&mut self, op: &str, left: &str, right: &[i64]) -> Result<String> {
        let right = self.sizes(right)?;
        Ok(self.add(op, &[left, &right], |node| node))
    }

    fn fold(&mut self, [down, across]: [Axis; 2], weights: &Tensor) -> Result<()> {
        let old = self.old;
        let (stride, input, own) = (down.stride, &old.input[0], weights.shape[1] as i64);
        let channels =
            (own..).find(|it| it * stride * stride % CHANNEL_MULTIPLE == 0).unwrap_or(own);
        let fits = down.fit().zip(across.fit());
        let size = |this: &mut Self| match down.size.zip(across.size) {
            Some((height, width)) => this.sizes(&[height, width]),
            None => {
                let shape = this.add("Shape", &[input], |node| node);
                this.apply("Gather", &shape, &[2, 3])
            }
        };
        let (start, is_too_long) =
            ([0, 0, 0, 0, 0, channels - own], fits.is_none_or(|(a, b)| a.1 || b.1));
        let size = if is_too_long { size(self)? } else { String::new() };
        let pads = match fits {
            Some(((0, _), (0, _))) if channels == own => None,
            Some(((bottom, _), (right, _))) => {
                Some(self.sizes(&[&start[..], &[bottom, right]].concat())?)
            }
            None => {
                let more = self.apply("Add", &size, &[stride - 1])?;
                let blocks = self.apply("Div", &more, &[stride])?;
                let (whole, start) = (self.apply("Mul", &blocks, &[stride])?, self.sizes(&start)?);
                let fill = self.add("Sub", &[&whole, &size], |node| node);
                Some(self.add("Concat", &[&start, &fill], |node| node.with_int("axis", 0)))
            }
        };
        let padded =
            pads.map_or(input.clone(), |pads| self.add("Pad", &[input, &pads], |node| node));
        let mut new = with_axes(old, [down, across].map(Axis::in_blocks));
        new.input[0] =
            self.add("SpaceToDepth", &[&padded], |node| node.with_int("blocksize", stride));
        new.input[1] =
            self.edit.constant(self.old, kernel(weights, [down, across], channels as usize)?);
        if !is_too_long {
            self.nodes.push(new);
            return Ok(());
        }
        let long = self.edit.names.fresh(&old.output[0], "long");
        self.nodes.push(Node { output: vec![long.clone()], ..new });
        let reach = self.apply("Add", &size, &[down.reach(), across.reach()])?;
        let (ends, starts, which) =
            (self.apply("Div", &reach, &[stride])?, self.sizes(&[0, 0])?, self.sizes(&[2, 3])?);
        self.add("Slice", &[&long, &starts, &ends, &which], |node| Node {
            output: old.output.clone(),
            ..node
        });
        Ok(())
    }
}

/// `SpaceToDepth` orders its channels by the row in a block, then the column, then the old channel.
fn kernel(old: &Tensor, [down, across]: [Axis; 2], channels: usize) -> Result<Tensor> {
    let (stride, own, [height, width]) =
        (down.stride as usize, old.shape[1], [old.shape[2], old.shape[3]]);
    let shape = [
        old.shape[0],
        channels * stride * stride,
        down.new_taps() as usize,
        across.new_taps() as usize,
    ];
    let mut new =
        vec![0_f32; trtbench_protocol::tensor::Shape(shape.to_vec()).bytes(old.dtype)? / 4];
    for (at, value) in old.iter_floats().enumerate() {
        let (filter, channel) = (at / (own * height * width), at / (height * width) % own);
        let (row, column) = (
            down.place((at / width % height) as i64) as usize,
            across.place((at % width) as i64) as usize,
        );
        let channel = (row % stride * stride + column % stride) * channels + channel;
        new[((filter * shape[1] + channel) * shape[2] + row / stride) * shape[3]
            + column / stride] = value;
    }
    Tensor::new(&shape, &new)
}
