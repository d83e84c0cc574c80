//! Moves an activation's outliers into the weights that it is multiplied by, after SmoothQuant
//! (Xiao et al., 2023).
//!
//! A few large channels leave the others no steps of an 8-bit scale. So each channel is divided by a
//! factor, and its row of the weights is multiplied by that. It needs a tidy graph.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use crate::onnx::{Model, Node, TensorProto};
use crate::precision::calibrate::Calibration;
use crate::precision::tidy::Names;
use crate::precision::view::{FLOAT, View};

/// No channel is scaled by more, so that FP16 still holds it.
const MOST_FACTOR: f32 = 256.0;

/// By activation, the largest size in each channel of its last axis.
pub type Largest = BTreeMap<String, Vec<f32>>;

/// A product's constant matrix, and its axis that runs over the activation's channels.
fn matrix<'a>(view: &View<'a>, node: &Node) -> Option<(&'a TensorProto, usize)> {
    let is_set = |name| node.int(name).unwrap_or(0) != 0;
    let is_product = matches!(node.op(), "MatMul" | "Gemm")
        && !is_set("transA")
        && view.constant(node.operand(0)?).is_none();
    let weights = view.constant(node.operand(1)?).filter(|it| {
        it.dims.len() == 2 && it.dims.iter().all(|&size| size > 0) && it.data_type == Some(FLOAT)
    })?;
    is_product.then_some((weights, usize::from(is_set("transB"))))
}

/// The activations that the main graph multiplies by a constant matrix, sorted.
pub fn smoothable(model: &Model) -> Vec<String> {
    let view = View::new(model);
    let read = model.graph.node.iter().filter(|node| matrix(&view, node).is_some());
    Vec::from_iter(read.map(|node| node.input[0].clone()).collect::<BTreeSet<_>>())
}

pub fn largest_by_channel(calibration: &Calibration) -> Result<Largest> {
    let find = |scratch: &Path| {
        let mut all = vec![Vec::<f32>::new(); calibration.names.len()];
        calibration.pass("channels", scratch, &mut |index, tensor| {
            let (largest, channels) =
                (&mut all[index], tensor.shape.last().copied().unwrap_or(1).max(1));
            largest.resize(channels, 0.0);
            for (value, channel) in
                tensor.iter_floats().zip((0..channels).cycle()).filter(|it| it.0.is_finite())
            {
                largest[channel] = largest[channel].max(value.abs());
            }
        })?;
        Ok(calibration.names.iter().cloned().zip(all).collect::<Largest>())
    };
    Ok(calibration
        .key
        .clone()
        .field("pass", &"channels")
        .get_or_create(calibration.label, find)?
        .meta)
}

/// `share` is how much of the unevenness goes to the weights: at 1 all channels get the same range.
pub fn smooth(model: &mut Model, largest: &Largest, share: f64) -> Result<()> {
    let (view, mut names) = (View::new(model), Names::of(model));
    let (mut nodes, mut constants, mut done) =
        (Vec::new(), Vec::new(), BTreeMap::<&str, (String, Vec<f32>)>::new());
    for node in &model.graph.node {
        let Some(((weights, axis), seen)) =
            matrix(&view, node).zip(node.operand(0).and_then(|it| largest.get(it)))
        else {
            nodes.push(node.clone());
            continue;
        };
        let activation = node.input[0].as_str();
        if !done.contains_key(activation) {
            let readers = model.graph.node.iter().filter(|it| it.operand(0) == Some(activation));
            let factors = factors(&view, readers, seen, share as f32)?;
            let (divisor, smoothed) =
                (names.fresh(activation, "smoothing"), names.fresh(activation, "smoothed"));
            let inverses: Vec<f32> = factors.iter().map(|it| it.recip()).collect();
            constants.push(TensorProto::from_tensor(
                &divisor,
                Tensor::new(&[inverses.len()], &inverses)?,
            ));
            nodes.push(Node::new("Mul", &[activation, &divisor], &smoothed));
            done.insert(activation, (smoothed, factors));
        }
        let ((smoothed, factors), weights) = (&done[activation], view.load(weights)?);
        let scaled: Vec<f32> =
            by_channel(&weights, axis).map(|(value, channel)| value * factors[channel]).collect();
        let mut node = node.clone();
        (node.input[0], node.input[1]) =
            (smoothed.clone(), names.fresh(&node.input[1], "smoothed"));
        constants
            .push(TensorProto::from_tensor(&node.input[1], Tensor::new(&weights.shape, &scaled)?));
        nodes.push(node);
    }
    model.graph.node = nodes;
    model.graph.initializer.extend(constants);
    Ok(())
}

fn by_channel(weights: &Tensor, axis: usize) -> impl Iterator<Item = (f32, usize)> {
    let columns = weights.shape[1];
    weights
        .iter_floats()
        .enumerate()
        .map(move |(at, value)| (value, if axis == 0 { at / columns } else { at % columns }))
}

/// One for each channel, shared by all products that read the activation.
fn factors<'a>(
    view: &View,
    readers: impl Iterator<Item = &'a Node>,
    seen: &[f32],
    share: f32,
) -> Result<Vec<f32>> {
    let mut in_weights = Vec::<f32>::new();
    for (weights, axis) in readers.filter_map(|node| matrix(view, node)) {
        in_weights.resize(in_weights.len().max(weights.dims[axis] as usize), 0.0);
        by_channel(&view.load(weights)?, axis).for_each(|(value, channel)| {
            in_weights[channel] = in_weights[channel].max(value.abs())
        });
    }
    let logarithm = |(channel, weight): (usize, &f32)| {
        Some(share * seen.get(channel)?.ln() - (1.0 - share) * weight.ln())
            .filter(|it| it.is_finite())
    };
    let logarithms: Vec<Option<f32>> = in_weights.iter().enumerate().map(logarithm).collect();
    let mean =
        logarithms.iter().flatten().sum::<f32>() / logarithms.iter().flatten().count() as f32;
    // A channel of zeros is left alone.
    Ok(logarithms
        .iter()
        .map(|it| it.map_or(1.0, |it| (it - mean).exp().clamp(MOST_FACTOR.recip(), MOST_FACTOR)))
        .collect())
}
