//! The geometry of the sliding window of a 2-D convolution or pooling.

use crate::onnx::Node;

/// The height and the width of a feature map. Each is `None` unless the graph fixes it.
pub type Size = [Option<i64>; 2];

/// The limit on a size, stride, dilation or padding. The limit is far above any real value, and
/// small enough that products of such values do not overflow.
const SIZE_LIMIT: i64 = 1 << 24;

/// The geometry of a window along one axis, either the height or the width.
#[derive(Clone, Copy)]
pub struct Axis {
    pub stride: i64,
    /// The number of kernel elements along this axis.
    pub taps: i64,
    pub dilation: i64,
    pub pad_before: i64,
    pub pad_after: i64,
    /// The size of the input along this axis, if the graph fixes it.
    pub input_size: Option<i64>,
}

impl Axis {
    /// Reads the vertical and the horizontal axis from a node's attributes. Returns `None` if the
    /// padding or the rounding depends on the input's size, or if a value is out of range.
    pub fn read_both(node: &Node, kernel_shape: &[i64], input_size: Size) -> Option<[Self; 2]> {
        let has_explicit_padding = matches!(node.text("auto_pad"), None | Some("NOTSET" | "VALID"));
        let rounds_down = node.int("ceil_mode").unwrap_or(0) == 0;
        if !has_explicit_padding || !rounds_down || kernel_shape.len() != 2 {
            return None;
        }
        let read = |axis: usize| {
            Some(Self {
                stride: list_item(node, "strides", axis, 1)?,
                taps: in_range(kernel_shape[axis], 1)?,
                dilation: list_item(node, "dilations", axis, 1)?,
                pad_before: list_item(node, "pads", axis, 0)?,
                pad_after: list_item(node, "pads", 2 + axis, 0)?,
                input_size: input_size[axis].and_then(|size| in_range(size, 1)),
            })
        };
        Some([read(0)?, read(1)?])
    }

    /// Returns the distance from the first tap to the last, including both.
    pub fn span(self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// Returns the term `offset` in the formula `output size = (input size + offset) / stride`.
    pub fn size_offset(self) -> i64 {
        self.pad_before + self.pad_after - self.span() + self.stride
    }

    /// Returns the size of the output, if the input's size is fixed and the output is not empty.
    pub fn output_size(self) -> Option<i64> {
        let size = (self.input_size? + self.size_offset()) / self.stride;
        (size > 0).then_some(size)
    }
}

/// Reads one item of an attribute that lists integers. `minimum` is also ONNX's default, which
/// applies if the node lacks the attribute.
fn list_item(node: &Node, attribute: &str, index: usize, minimum: i64) -> Option<i64> {
    match node.attr(attribute) {
        Some(list) => in_range(*list.ints.get(index)?, minimum),
        None => Some(minimum),
    }
}

fn in_range(value: i64, minimum: i64) -> Option<i64> {
    (minimum..SIZE_LIMIT).contains(&value).then_some(value)
}

/// Returns a copy of a convolution node that has the given geometry in place of its own.
pub fn with_axes(node: &Node, [vertical, horizontal]: [Axis; 2]) -> Node {
    let dilation = |axis: Axis| if axis.taps == 1 { 1 } else { axis.dilation };
    let pads =
        [vertical.pad_before, horizontal.pad_before, vertical.pad_after, horizontal.pad_after];
    let mut node = node.clone();
    node.attribute.retain(|attribute| attribute.name == "group");
    node.with_ints("kernel_shape", &[vertical.taps, horizontal.taps])
        .with_ints("strides", &[vertical.stride, horizontal.stride])
        .with_ints("dilations", &[dilation(vertical), dilation(horizontal)])
        .with_ints("pads", &pads)
}
