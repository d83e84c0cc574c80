//! The geometry of a 2-D convolution or pooling.

use crate::onnx::Node;

/// The height and the width of a picture, each where the graph fixes it.
pub type Size = [Option<i64>; 2];

/// Far above any real one, and small enough to multiply.
const LARGEST: i64 = 1 << 24;

/// The height or the width of a window.
#[derive(Clone, Copy)]
pub struct Axis {
    pub stride: i64,
    pub taps: i64,
    pub dilation: i64,
    /// The padding at the start, and at the end.
    pub before: i64,
    pub after: i64,
    /// Of the input.
    pub size: Option<i64>,
}

impl Axis {
    /// `None` where the padding or the rounding depends on the input's size.
    pub fn both(node: &Node, taps: &[i64], size: Size) -> Option<[Self; 2]> {
        let list = |name: &str, at: usize, least: i64| {
            let value = node.attr(name).map_or(Some(least), |it| it.ints.get(at).copied());
            value.filter(|it| (least..LARGEST).contains(it))
        };
        let axis = |at: usize| {
            Some(Self {
                stride: list("strides", at, 1)?,
                taps: Some(taps[at]).filter(|it| (1..LARGEST).contains(it))?,
                dilation: list("dilations", at, 1)?,
                before: list("pads", at, 0)?,
                after: list("pads", 2 + at, 0)?,
                size: size[at].filter(|it| (1..LARGEST).contains(it)),
            })
        };
        let is_plain = matches!(node.text("auto_pad"), None | Some("NOTSET" | "VALID"))
            && node.int("ceil_mode").unwrap_or(0) == 0;
        if is_plain && taps.len() == 2 { Some([axis(0)?, axis(1)?]) } else { None }
    }

    pub fn span(self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// The output's size is `(size + reach) / stride`.
    pub fn reach(self) -> i64 {
        self.before + self.after - self.span() + self.stride
    }

    pub fn output(self) -> Option<i64> {
        Some((self.size? + self.reach()) / self.stride).filter(|&it| it > 0)
    }
}

/// The convolution with this geometry in place of its own.
pub fn with_axes(node: &Node, [down, across]: [Axis; 2]) -> Node {
    let dilation = |axis: Axis| if axis.taps == 1 { 1 } else { axis.dilation };
    let mut node = node.clone();
    node.attribute.retain(|it| it.name == "group");
    node.with_ints("kernel_shape", &[down.taps, across.taps])
        .with_ints("strides", &[down.stride, across.stride])
        .with_ints("dilations", &[dilation(down), dilation(across)])
        .with_ints("pads", &[down.before, across.before, down.after, across.after])
}
