//! Moves an activation's outliers into the weights that it is multiplied by, as SmoothQuant does
//! (Xiao et al., 2023).
//!
//! When a few channels are much larger than the rest, an 8-bit scale leaves almost no resolution
//! for the other channels. So each channel is divided by a factor, and the matching row of the
//! weights is multiplied by that factor. The model must have been through `tidy`.

use std::collections::{BTreeMap, BTreeSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use crate::onnx::{Model, Node, TensorProto};
use crate::precision::calibrate::Calibration;
use crate::precision::tidy::Names;
use crate::precision::view::{FLOAT, View};

/// The most that a channel is scaled up or down by, so that its values still fit in FP16.
const MAX_FACTOR: f32 = 256.0;

/// Maps the name of an activation to the largest magnitude in each channel of its last axis.
pub type ChannelMaxima = BTreeMap<String, Vec<f32>>;

/// A `MatMul` or `Gemm` that multiplies an activation by a constant FP32 matrix.
struct Product<'a> {
    activation: &'a str,
    weights: &'a TensorProto,
    /// The axis of the weights that runs over the activation's channels.
    channel_axis: usize,
}

impl<'a> Product<'a> {
    fn find(view: &View<'a>, node: &'a Node) -> Option<Self> {
        let is_set = |attribute| node.int(attribute).unwrap_or(0) != 0;
        if !matches!(node.op(), "MatMul" | "Gemm") || is_set("transA") {
            return None;
        }
        let activation = node.operand(0)?;
        let weights = view.constant(node.operand(1)?)?;
        let is_matrix = weights.dims.len() == 2 && weights.dims.iter().all(|&size| size > 0);
        if view.constant(activation).is_some() || !is_matrix || weights.data_type != Some(FLOAT) {
            return None;
        }
        Some(Self { activation, weights, channel_axis: usize::from(is_set("transB")) })
    }
}

/// Returns the sorted names of the activations that the main graph multiplies by a constant matrix.
pub fn smoothable(model: &Model) -> Vec<String> {
    let view = View::new(model);
    let products = model.graph.node.iter().filter_map(|node| Product::find(&view, node));
    let activations: BTreeSet<&str> = products.map(|product| product.activation).collect();
    activations.into_iter().map(str::to_owned).collect()
}

/// Runs the calibration samples to find the channel maxima of each activation, and caches them.
pub fn measure_channel_maxima(calibration: &Calibration) -> Result<ChannelMaxima> {
    let key = calibration.key.clone().field("pass", &"channels");
    let entry = key.get_or_create(calibration.label, |scratch| {
        let mut maxima = vec![Vec::new(); calibration.names.len()];
        calibration.pass("channels", scratch, &mut |index, activation| {
            update_maxima(&mut maxima[index], activation);
        })?;
        Ok(calibration.names.iter().cloned().zip(maxima).collect::<ChannelMaxima>())
    })?;
    Ok(entry.meta)
}

/// Raises each channel's maximum to the largest finite magnitude in that channel of `activation`.
fn update_maxima(maxima: &mut Vec<f32>, activation: &Tensor) {
    let channels = activation.shape.last().copied().unwrap_or(1).max(1);
    maxima.resize(channels, 0.0);
    for (value, channel) in activation.iter_floats().zip((0..channels).cycle()) {
        if value.is_finite() {
            maxima[channel] = maxima[channel].max(value.abs());
        }
    }
}

/// An activation after each of its channels has been divided by a factor.
struct SmoothedActivation {
    name: String,
    factors: Vec<f32>,
}

/// Smooths every activation that has an entry in `maxima`.
///
/// `strength` is SmoothQuant's migration strength: the share of the differences between channels
/// that moves into the weights. At 1, all channels of an activation get the same range.
pub fn smooth(model: &mut Model, maxima: &ChannelMaxima, strength: f64) -> Result<()> {
    let view = View::new(model);
    let mut names = Names::of(model);
    let mut nodes = Vec::new();
    let mut constants = Vec::new();
    let mut smoothed = BTreeMap::<&str, SmoothedActivation>::new();
    for node in &model.graph.node {
        let product = Product::find(&view, node);
        let Some(product) = product.filter(|product| maxima.contains_key(product.activation))
        else {
            nodes.push(node.clone());
            continue;
        };

        // All products that read one activation share one `Mul` node, which divides its channels.
        let activation = product.activation;
        if !smoothed.contains_key(activation) {
            let weight_maxima = weight_maxima(&view, activation)?;
            let factors = smoothing_factors(&maxima[activation], &weight_maxima, strength as f32);
            let inverses: Vec<f32> = factors.iter().copied().map(f32::recip).collect();
            let inverses = Tensor::new(&[inverses.len()], &inverses)?;
            let inverses_name = names.fresh(activation, "smoothing");
            let name = names.fresh(activation, "smoothed");
            constants.push(TensorProto::from_tensor(&inverses_name, inverses));
            nodes.push(Node::new("Mul", &[activation, &inverses_name], &name));
            smoothed.insert(activation, SmoothedActivation { name, factors });
        }

        let SmoothedActivation { name, factors } = &smoothed[activation];
        let weights = scale_weights(&view, &product, factors)?;
        let weights_name = names.fresh(&node.input[1], "smoothed");
        constants.push(TensorProto::from_tensor(&weights_name, weights));
        let mut node = node.clone();
        node.input[0] = name.clone();
        node.input[1] = weights_name;
        nodes.push(node);
    }
    model.graph.node = nodes;
    model.graph.initializer.extend(constants);
    Ok(())
}

/// Returns a product's weights, with each weight multiplied by the factor of its channel.
fn scale_weights(view: &View, product: &Product, factors: &[f32]) -> Result<Tensor> {
    let weights = view.load(product.weights)?;
    let scaled: Vec<f32> = values_with_channels(&weights, product.channel_axis)
        .map(|(value, channel)| value * factors[channel])
        .collect();
    Tensor::new(&weights.shape, &scaled)
}

/// Returns each value of a matrix together with its index along `channel_axis`.
fn values_with_channels(
    matrix: &Tensor,
    channel_axis: usize,
) -> impl Iterator<Item = (f32, usize)> {
    let columns = matrix.shape[1];
    matrix.iter_floats().enumerate().map(move |(index, value)| {
        let channel = if channel_axis == 0 { index / columns } else { index % columns };
        (value, channel)
    })
}

/// Returns the largest weight magnitude for each channel, over all products that read `activation`.
fn weight_maxima(view: &View, activation: &str) -> Result<Vec<f32>> {
    let mut maxima = Vec::<f32>::new();
    let readers = view.model.graph.node.iter().filter(|node| node.operand(0) == Some(activation));
    for product in readers.filter_map(|node| Product::find(view, node)) {
        let channels = product.weights.dims[product.channel_axis] as usize;
        maxima.resize(maxima.len().max(channels), 0.0);
        let weights = view.load(product.weights)?;
        for (value, channel) in values_with_channels(&weights, product.channel_axis) {
            maxima[channel] = maxima[channel].max(value.abs());
        }
    }
    Ok(maxima)
}

/// Returns the factor of each channel: `activation^strength / weight^(1 - strength)`, scaled so
/// that the geometric mean of the factors is 1.
fn smoothing_factors(activation_maxima: &[f32], weight_maxima: &[f32], strength: f32) -> Vec<f32> {
    let log_factor = |channel: usize| {
        let activation = activation_maxima.get(channel)?;
        let logarithm = strength * activation.ln() - (1.0 - strength) * weight_maxima[channel].ln();
        logarithm.is_finite().then_some(logarithm)
    };
    let logarithms: Vec<Option<f32>> = (0..weight_maxima.len()).map(log_factor).collect();
    let finite = logarithms.iter().flatten();
    let mean = finite.clone().sum::<f32>() / finite.count() as f32;
    let factor = |logarithm: Option<f32>| match logarithm {
        Some(logarithm) => (logarithm - mean).exp().clamp(MAX_FACTOR.recip(), MAX_FACTOR),
        // A channel of zeros has no finite logarithm, and is not scaled.
        None => 1.0,
    };
    logarithms.into_iter().map(factor).collect()
}
