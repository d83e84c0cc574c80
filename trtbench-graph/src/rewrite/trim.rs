//! Cuts off the taps of a kernel that only ever meet padding, as a large dilation over a small
//! picture has them. That takes a size which the graph fixes, so it holds for every valid input.

use trtbench_protocol::error::Result;

use super::edit::{Edit, Scope, framed};
use super::window::{Axis, with_axes};

/// How many taps go at the start, and what is left.
fn trimmed(axis: Axis) -> (i64, Axis) {
    let Some((size, outputs)) = axis.size.zip(axis.output()) else { return (0, axis) };
    let Axis { taps, dilation, before, after, .. } = axis;
    // What a tap reads for the first output, and how much further it is for the last.
    let (first, travel) = (|tap: i64| tap * dilation - before, (outputs - 1) * axis.stride);
    // The padding shrinks with each tap, and cannot fall below zero.
    let leading = (0..(taps - 1).min(before / dilation)).take_while(|&it| first(it) + travel < 0);
    let leading = leading.count() as i64;
    let trailing = (leading + 1..taps).rev().take((after / dilation) as usize);
    let trailing = trailing.take_while(|&it| first(it) >= size).count() as i64;
    let (before, after) = (before - leading * dilation, after - trailing * dilation);
    (leading, Axis { taps: taps - leading - trailing, before, after, ..axis })
}

pub fn trim(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for old in scope.convolutions() {
        let Some(axes) = old.axes else { continue };
        let [(top, down), (left, across)] = axes.map(trimmed);
        if [down.taps, across.taps] == axes.map(|it| it.taps) {
            continue;
        }
        let dims = [old.filters, old.channels, down.taps, across.taps];
        let weights = framed(&scope.load(old.weights)?, &dims, &[0, 0, -top, -left])?;
        let mut new = with_axes(old.node, [down, across]);
        new.input[1] = edit.constant(old.node, weights);
        edit.replace(old.node, [new]);
    }
    Ok(())
}
