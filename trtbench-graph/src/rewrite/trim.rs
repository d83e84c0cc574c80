//! Removes the outer rows and columns of a kernel that only ever read padding.
//!
//! A large dilation over a small feature map causes such taps. The pass needs a graph that fixes
//! the size of the feature map, so the result is exact for every valid input.

use trtbench_protocol::error::Result;

use super::edit::Edit;
use super::padding::pad_or_crop;
use super::scope::Scope;
use super::window::{Axis, with_axes};

pub fn trim_kernels(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for convolution in scope.convolutions() {
        let Some([old_vertical, old_horizontal]) = convolution.axes else { continue };
        let (removed_rows, vertical) = trim_axis(old_vertical);
        let (removed_columns, horizontal) = trim_axis(old_horizontal);
        if vertical.taps == old_vertical.taps && horizontal.taps == old_horizontal.taps {
            continue;
        }
        let dims = [convolution.filters, convolution.channels, vertical.taps, horizontal.taps];
        let offsets = [0, 0, -removed_rows, -removed_columns];
        let weights = pad_or_crop(&scope.load(convolution.weights)?, &dims, &offsets)?;
        let mut trimmed = with_axes(convolution.node, [vertical, horizontal]);
        trimmed.input[1] = edit.add_constant(convolution.node, weights);
        edit.replace(convolution.node, [trimmed]);
    }
    Ok(())
}

/// Removes the taps that only read padding from both ends of an axis. Returns the number of taps
/// that were removed from the start, and the remaining axis.
fn trim_axis(axis: Axis) -> (i64, Axis) {
    let (Some(input_size), Some(output_size)) = (axis.input_size, axis.output_size()) else {
        return (0, axis);
    };
    // These are the input positions that a tap reads for the first output and for the last.
    let first_read = |tap: i64| tap * axis.dilation - axis.pad_before;
    let last_read = |tap: i64| first_read(tap) + (output_size - 1) * axis.stride;

    // Each removed tap shrinks the padding by the dilation, and the padding cannot be negative.
    let max_leading = (axis.pad_before / axis.dilation).min(axis.taps - 1);
    let mut leading = 0;
    while leading < max_leading && last_read(leading) < 0 {
        leading += 1;
    }
    let max_trailing = (axis.pad_after / axis.dilation).min(axis.taps - 1 - leading);
    let mut trailing = 0;
    while trailing < max_trailing && first_read(axis.taps - 1 - trailing) >= input_size {
        trailing += 1;
    }

    let trimmed = Axis {
        taps: axis.taps - leading - trailing,
        pad_before: axis.pad_before - leading * axis.dilation,
        pad_after: axis.pad_after - trailing * axis.dilation,
        ..axis
    };
    (leading, trimmed)
}
