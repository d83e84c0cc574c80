//! Folds a strided convolution over few channels, which tensor cores run inefficiently.
//!
//! A convolution of stride s becomes `SpaceToDepth(s)`, which moves each block of s × s pixels into
//! the channels, and a convolution of stride 1 over s² times as many channels. The new kernel is
//! the old kernel, padded with zeros to a multiple of s and rearranged. The result is exact for
//! every input size, even where the graph leaves the size open.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::{Shape, Tensor};

use super::edit::Edit;
use super::feature_maps::FeatureMaps;
use super::window::{Axis, with_axes};
use crate::onnx::{Model, Node, TensorProto};
use crate::precision::opset;
use crate::precision::tidy::{self, Names};

/// A convolution over more input channels than this is not folded.
const MAX_CHANNELS: i64 = 8;
const MAX_STRIDE: i64 = 64;
/// Tensor cores process channels in multiples of eight.
const CHANNEL_MULTIPLE: i64 = 8;

/// Returns the labels of the nodes in the main graph that can be folded.
pub fn foldable(model: &Model) -> Result<Vec<String>> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let maps = FeatureMaps::new(&model);
    let nodes = model.graph.node.iter().filter(|node| as_foldable(&maps, node).is_some());
    Ok(nodes.map(|node| node.label().to_owned()).collect())
}

/// Folds the convolutions that have the given labels. The model must have been through `tidy`.
pub fn fold(model: &mut Model, labels: &[String]) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    opset::raise(model, 11, &BTreeMap::new())?;
    let maps = FeatureMaps::new(model);
    let mut edit = Edit::new(Names::of(model));
    for node in &model.graph.node {
        if !labels.iter().any(|label| label == node.label()) {
            continue;
        }
        let Some((axes, weights)) = as_foldable(&maps, node) else {
            bail!(
                "node `{}` cannot be folded, because it is not a strided convolution over few \
                 channels", node.label();
                "make the recipe again with `cargo trtbench tune`"
            );
        };
        let builder = FoldBuilder { edit: &mut edit, original: node, axes, nodes: Vec::new() };
        let replacement = builder.build(&maps.view.load(weights)?)?;
        edit.replace(node, replacement);
    }
    edit.apply(&mut model.graph);
    // Declared shapes may hold only for the example input that the model was exported with, and
    // ONNX Runtime would use them as the results of the new `Shape` nodes.
    for value in &mut model.graph.value_info {
        value.forget_shape();
    }
    Ok(())
}

/// Returns the geometry and the weights of a node, if it is a convolution that can be folded.
fn as_foldable<'a>(maps: &FeatureMaps<'a>, node: &'a Node) -> Option<([Axis; 2], &'a TensorProto)> {
    let convolution = maps.convolution(node)?;
    let [vertical, horizontal] = convolution.axes?;
    let is_foldable = convolution.groups == 1
        && (1..=MAX_CHANNELS).contains(&convolution.channels)
        && (2..=MAX_STRIDE).contains(&vertical.stride)
        && vertical.stride == horizontal.stride;
    is_foldable.then_some(([vertical, horizontal], convolution.weights))
}

/// These methods give the geometry of the folded convolution. A block is `stride` pixels of the
/// original input, which become one pixel of the folded input.
impl Axis {
    /// Returns the folded convolution's padding at the start, in blocks.
    fn blocks_before(self) -> i64 {
        (self.pad_before + self.stride - 1) / self.stride
    }

    /// Returns the position of an original tap, in pixels, once the kernel is padded with zeros so
    /// that it starts at a whole block.
    fn tap_position(self, tap: i64) -> i64 {
        tap * self.dilation + self.blocks_before() * self.stride - self.pad_before
    }

    fn folded_taps(self) -> i64 {
        self.tap_position(self.taps - 1) / self.stride + 1
    }

    /// Returns the folded convolution's padding at the end, in blocks. The padding is enough for
    /// every input size. If the size is a multiple of the stride, there is usually no extra output.
    fn blocks_after(self) -> i64 {
        let offset_in_blocks = self.size_offset().div_euclid(self.stride);
        (offset_in_blocks - self.blocks_before() + self.folded_taps() - 1).max(0)
    }

    /// Returns this axis as the folded convolution has it.
    fn folded(self) -> Self {
        Self {
            stride: 1,
            taps: self.folded_taps(),
            dilation: 1,
            pad_before: self.blocks_before(),
            pad_after: self.blocks_after(),
            input_size: None,
        }
    }

    /// Returns how many pixels must be added to an input of `size` to fill its last block.
    fn pixels_to_fill(self, size: i64) -> i64 {
        self.blocks_in(size) * self.stride - size
    }

    fn blocks_in(self, size: i64) -> i64 {
        (size + self.stride - 1) / self.stride
    }

    /// Returns whether the folded convolution may have a longer output than the original one.
    fn may_need_cropping(self) -> bool {
        let Some(size) = self.input_size else { return true };
        let padded_blocks = self.blocks_in(size) + self.blocks_before() + self.blocks_after();
        let folded_output = padded_blocks - self.folded_taps() + 1;
        folded_output > (size + self.size_offset()) / self.stride
    }
}

/// Builds the nodes that replace one convolution: `Pad`, `SpaceToDepth`, `Conv` and `Slice`. The
/// first and the last of these are left out where they are not needed.
struct FoldBuilder<'a> {
    edit: &'a mut Edit,
    original: &'a Node,
    axes: [Axis; 2],
    nodes: Vec<Node>,
}

impl FoldBuilder<'_> {
    fn build(mut self, weights: &Tensor) -> Result<Vec<Node>> {
        let original = self.original;
        let stride = self.stride();
        let channels = weights.shape[1] as i64;
        let mut padded_channels = channels;
        while padded_channels * stride * stride % CHANNEL_MULTIPLE != 0 {
            padded_channels += 1;
        }

        // Cropping needs the input's size as a value in the graph. An input of open size is always
        // cropped, and its padding is computed from the same value.
        let needs_cropping = self.axes.into_iter().any(Axis::may_need_cropping);
        let input_size = if needs_cropping { Some(self.add_input_size()?) } else { None };
        let added_channels = padded_channels - channels;
        let padded = match (self.fixed_input_size(), &input_size) {
            (Some(size), _) => self.pad_fixed_input(size, added_channels)?,
            (None, Some(size)) => self.pad_open_input(size, added_channels)?,
            (None, None) => unreachable!("an input of open size always needs cropping"),
        };

        let space_to_depth =
            self.new_node("SpaceToDepth", &[&padded]).with_int("blocksize", stride);
        let kernel = fold_kernel(weights, self.axes, padded_channels as usize)?;
        let mut convolution = with_axes(original, self.axes.map(Axis::folded));
        convolution.input[0] = self.push(space_to_depth);
        convolution.input[1] = self.edit.add_constant(original, kernel);
        match input_size {
            Some(input_size) => self.push_cropped(convolution, &input_size)?,
            None => self.nodes.push(convolution),
        }
        Ok(self.nodes)
    }

    fn stride(&self) -> i64 {
        self.axes[0].stride
    }

    fn fixed_input_size(&self) -> Option<[i64; 2]> {
        Some([self.axes[0].input_size?, self.axes[1].input_size?])
    }

    /// Adds a value that holds the input's height and width, and returns the value's name.
    fn add_input_size(&mut self) -> Result<String> {
        if let Some(size) = self.fixed_input_size() {
            return self.add_list(&size);
        }
        let shape = self.add_node("Shape", &[&self.original.input[0]]);
        self.add_node_with_list("Gather", &shape, &[2, 3])
    }

    /// Pads an input of fixed size to whole blocks, and returns the name of the padded value.
    fn pad_fixed_input(
        &mut self,
        [height, width]: [i64; 2],
        added_channels: i64,
    ) -> Result<String> {
        let input = &self.original.input[0];
        let bottom = self.axes[0].pixels_to_fill(height);
        let right = self.axes[1].pixels_to_fill(width);
        if added_channels == 0 && bottom == 0 && right == 0 {
            return Ok(input.clone());
        }
        // `Pad` takes the padding at the start of N, C, H and W, and then the padding at their
        // ends.
        self.add_node_with_list("Pad", input, &[0, 0, 0, 0, 0, added_channels, bottom, right])
    }

    /// Pads an input of open size to whole blocks, and returns the name of the padded value. `size`
    /// names the value that holds the input's height and width at run time.
    fn pad_open_input(&mut self, size: &str, added_channels: i64) -> Result<String> {
        let stride = self.stride();
        let increased_size = self.add_node_with_list("Add", size, &[stride - 1])?;
        let blocks = self.add_node_with_list("Div", &increased_size, &[stride])?;
        let padded_size = self.add_node_with_list("Mul", &blocks, &[stride])?;
        let fixed_pads = self.add_list(&[0, 0, 0, 0, 0, added_channels])?;
        let bottom_and_right = self.add_node("Sub", &[&padded_size, size]);
        let concat = self.new_node("Concat", &[&fixed_pads, &bottom_and_right]).with_int("axis", 0);
        let pads = self.push(concat);
        Ok(self.add_node("Pad", &[&self.original.input[0], &pads]))
    }

    /// Adds the folded convolution, and a `Slice` that crops its output to the original size.
    fn push_cropped(&mut self, mut convolution: Node, input_size: &str) -> Result<()> {
        convolution.output = vec![self.edit.names.fresh(&self.original.output[0], "long")];
        let uncropped = self.push(convolution);
        let size_offsets = self.axes.map(Axis::size_offset);
        let offset_size = self.add_node_with_list("Add", input_size, &size_offsets)?;
        let ends = self.add_node_with_list("Div", &offset_size, &[self.stride()])?;
        let starts = self.add_list(&[0, 0])?;
        let sliced_axes = self.add_list(&[2, 3])?;
        let mut slice = self.new_node("Slice", &[&uncropped, &starts, &ends, &sliced_axes]);
        slice.output = self.original.output.clone();
        self.nodes.push(slice);
        Ok(())
    }

    /// Adds a constant list of integers, and returns its name.
    fn add_list(&mut self, values: &[i64]) -> Result<String> {
        let tensor = Tensor::new(&[values.len()], values)?;
        Ok(self.edit.add_constant(self.original, tensor))
    }

    /// Creates a node whose output has a fresh name, but does not add the node yet.
    fn new_node(&mut self, op: &str, inputs: &[&str]) -> Node {
        let output = self.edit.names.fresh(inputs[0], &op.to_lowercase());
        Node::new(op, inputs, &output)
    }

    /// Adds a finished node, and returns the name of its output.
    fn push(&mut self, node: Node) -> String {
        let output = node.output[0].clone();
        self.nodes.push(node);
        output
    }

    /// Adds a node without attributes, and returns the name of its output.
    fn add_node(&mut self, op: &str, inputs: &[&str]) -> String {
        let node = self.new_node(op, inputs);
        self.push(node)
    }

    /// Adds the node `op(input, list)`, where `list` is a constant, and returns its output's name.
    fn add_node_with_list(&mut self, op: &str, input: &str, list: &[i64]) -> Result<String> {
        let list = self.add_list(list)?;
        Ok(self.add_node(op, &[input, &list]))
    }
}

/// Rearranges a kernel for the output of `SpaceToDepth`. That operator orders its output channels
/// by the row within a block, then by the column within the block, then by the input channel.
fn fold_kernel(
    kernel: &Tensor,
    [vertical, horizontal]: [Axis; 2],
    padded_channels: usize,
) -> Result<Tensor> {
    let stride = vertical.stride as usize;
    let filters = kernel.shape[0];
    let channels = kernel.shape[1];
    let height = kernel.shape[2];
    let width = kernel.shape[3];

    let new_channels = padded_channels * stride * stride;
    let new_height = vertical.folded_taps() as usize;
    let new_width = horizontal.folded_taps() as usize;
    let new_shape = Shape(vec![filters, new_channels, new_height, new_width]);
    let mut values = vec![0_f32; new_shape.bytes(kernel.dtype)? / size_of::<f32>()];

    for (index, value) in kernel.iter_floats().enumerate() {
        let filter = index / (channels * height * width);
        let channel = index / (height * width) % channels;
        let row = vertical.tap_position((index / width % height) as i64) as usize;
        let column = horizontal.tap_position((index % width) as i64) as usize;

        let pixel_in_block = row % stride * stride + column % stride;
        let new_channel = pixel_in_block * padded_channels + channel;
        let plane = filter * new_channels + new_channel;
        values[(plane * new_height + row / stride) * new_width + column / stride] = value;
    }
    Tensor::new(&new_shape, &values)
}
