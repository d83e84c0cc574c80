//! Finds the sites of quantisation: the nodes that read their operands through Q/DQ nodes.
//!
//! The sites are products and convolutions with weights, the skip branch of a residual `Add` and, on
//! request, products of two activations.

use std::collections::BTreeSet;

use trtbench_protocol::error::Result;
use trtbench_protocol::spec::ConversionOptions;

use super::input_dependence::depends_on_inputs;
use super::pins::Pins;
use super::scales::{self, Ranges};
use super::tidy;
use super::view::{FLOAT, View};
use crate::onnx::{Graph, Model, Node};

/// A node that reads some of its operands through Q/DQ nodes.
pub struct Site {
    /// The name of the node's first output, which identifies the node.
    pub output: String,
    /// The activations that are quantised. Only a product of two activations has more than one.
    pub activations: Vec<Activation>,
    pub weights: Option<Weights>,
    /// Whether the node stays in floats, with no error, if an activation has no calibrated range.
    /// Calibration caches from the first release have no ranges for these nodes.
    pub optional: bool,
}

/// An operand that is quantised at run time, with one scale for the whole tensor.
pub struct Activation {
    /// The position of the operand among the node's inputs.
    pub slot: usize,
    pub name: String,
}

/// A constant operand that is quantised in advance, with one scale for each output channel.
pub struct Weights {
    /// The position of the operand among the node's inputs.
    pub slot: usize,
    /// The name of the initializer.
    pub name: String,
    /// The axis of the output channels.
    pub axis: usize,
}

impl Site {
    /// Whether each of the site's activations has a range.
    pub fn is_calibrated(&self, ranges: &Ranges) -> bool {
        self.activations.iter().all(|activation| ranges.contains_key(&activation.name))
    }
}

/// The names of the activations that some sites need ranges for, sorted and without repeats.
pub fn activation_names<'a>(sites: impl IntoIterator<Item = &'a Site>) -> Vec<String> {
    let activations = sites.into_iter().flat_map(|site| &site.activations);
    let names: BTreeSet<&String> = activations.map(|activation| &activation.name).collect();
    names.into_iter().cloned().collect()
}

/// Finds the sites among the nodes that are not pinned. Products of two activations are included
/// only if `attention` is set.
pub fn find_sites(model: &Model, pins: Pins, attention: bool) -> Vec<Site> {
    let view = View::new(model);
    let input_dependent = attention.then(|| depends_on_inputs(&view));
    let finder = SiteFinder { view, pins, input_dependent };
    let mut sites = Vec::new();
    for (index, node) in nodes_outside_loops(&model.graph).into_iter().enumerate() {
        let is_in_branch = index >= model.graph.node.len();
        if let Some(site) = finder.site(node, is_in_branch) {
            sites.push(site);
        }
    }
    sites
}

/// The labels of the products and convolutions with weights that can be quantised, in running order.
pub fn quantisable(model: &Model) -> Result<Vec<String>> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let sites = find_sites(&model, Pins(&[]), false);
    let view = View::new(&model);
    let weighted_sites = sites.iter().filter(|site| site.weights.is_some());
    let nodes = weighted_sites.filter_map(|site| view.producer(&site.output));
    Ok(nodes.map(|node| node.label().to_owned()).collect())
}

/// The name of the first output of each product of two activations that `options` does not pin.
pub fn attention_products(model: &Model, options: &ConversionOptions) -> Vec<String> {
    let pins = [options.keep_fp32.as_slice(), &options.unquantised].concat();
    let sites = find_sites(model, Pins(&pins), true);
    sites.into_iter().filter(|site| site.activations.len() == 2).map(|site| site.output).collect()
}

/// Whether a recipe's `attention` setting would quantise more nodes. With a calibration table the
/// answer is no, since the table may have no ranges for the operands of those nodes.
pub fn has_quantisable_attention(model: &Model, options: &ConversionOptions) -> Result<bool> {
    if scales::given_table(options).is_some() {
        return Ok(false);
    }
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    Ok(!attention_products(&model, options).is_empty())
}

/// The nodes of a graph, followed by the nodes in the branches of its `If` nodes. The body of a loop
/// is left out, because it cannot be calibrated.
fn nodes_outside_loops(graph: &Graph) -> Vec<&Node> {
    let branches = graph.node.iter().filter(|node| node.op() == "If").flat_map(Node::subgraphs);
    graph.node.iter().chain(branches.flat_map(nodes_outside_loops)).collect()
}

struct SiteFinder<'a> {
    view: View<'a>,
    pins: Pins<'a>,
    /// For each node, whether it depends on the inputs. `None` if products of two activations are
    /// not quantised.
    input_dependent: Option<Vec<bool>>,
}

impl SiteFinder<'_> {
    fn site(&self, node: &Node, is_in_branch: bool) -> Option<Site> {
        let weights = self.weights(node);
        let slots = match &weights {
            Some(weights) => vec![1 - weights.slot],
            None if self.is_quantised_attention(node) => vec![0, 1],
            None => vec![self.skip_branch_slot(node)?],
        };
        let mut activations = Vec::new();
        for slot in slots {
            activations.push(Activation { slot, name: node.operand(slot)?.to_owned() });
        }
        let has_weights_on_left = weights.as_ref().is_some_and(|weights| weights.slot == 0);
        Some(Site {
            output: node.output.first()?.clone(),
            activations,
            weights,
            optional: is_in_branch || has_weights_on_left,
        })
    }

    /// The FP32 weights of a product or a convolution that is not pinned.
    fn weights(&self, node: &Node) -> Option<Weights> {
        let constant = |slot| self.view.constant(node.operand(slot)?);
        let (slot, tensor) = match (constant(0), constant(1)) {
            (Some(left), None) => (0, left),
            (None, Some(right)) => (1, right),
            _ => return None,
        };
        let axis = output_channel_axis(node, slot, tensor.dims.len())?;
        if self.pins.hold(node) || tensor.data_type != Some(FLOAT) {
            return None;
        }
        Some(Weights { slot, name: tensor.name.clone(), axis })
    }

    /// Whether a node is a product of two activations that should be quantised.
    fn is_quantised_attention(&self, node: &Node) -> bool {
        let Some(input_dependent) = &self.input_dependent else { return false };
        let is_activation = |value: &String| {
            let varies = match self.view.position(value) {
                Some(producer) => input_dependent[producer],
                None => self.view.constant(value).is_none(),
            };
            varies && self.view.is_float(value)
        };
        node.op() == "MatMul" && !self.pins.hold(node) && node.input.iter().all(is_activation)
    }

    /// For an `Add` of a quantised convolution and a skip branch, the slot of the skip branch.
    fn skip_branch_slot(&self, node: &Node) -> Option<usize> {
        let [first, second] = node.input.as_slice() else { return None };
        if node.op() != "Add" || self.pins.hold(node) {
            return None;
        }
        let slot = if self.comes_from_quantised_convolution(first) {
            1
        } else if self.comes_from_quantised_convolution(second) {
            0
        } else {
            return None;
        };
        // A constant or a reshaped operand is taken to be a bias, which the backend folds away.
        let operand = &node.input[slot];
        let is_bias = self.view.constant(operand).is_some()
            || self.view.producer_with_op(operand, "Reshape").is_some();
        if is_bias { None } else { Some(slot) }
    }

    /// Whether a value is the result of a quantised `Conv`, directly or after a `BatchNormalization`.
    fn comes_from_quantised_convolution(&self, value: &str) -> bool {
        let norm = self.view.producer_with_op(value, "BatchNormalization");
        let before_norm = norm.and_then(|norm| norm.operand(0)).unwrap_or(value);
        let convolution = self.view.producer_with_op(before_norm, "Conv");
        convolution.is_some_and(|convolution| self.weights(convolution).is_some())
    }
}

/// The axis of the output channels in weights of this slot and rank. Returns `None` if the node
/// cannot be quantised with such weights.
fn output_channel_axis(node: &Node, slot: usize, rank: usize) -> Option<usize> {
    let is_set = |attribute| node.int(attribute).unwrap_or(0) != 0;
    match (node.op(), slot, rank) {
        ("Conv", 1, 3..) | ("MatMul", 0, 2) => Some(0),
        ("ConvTranspose", 1, 3..) | ("MatMul", 1, 2) => Some(1),
        ("Gemm", 0, 2) => Some(if is_set("transA") { 1 } else { 0 }),
        ("Gemm", 1, 2) => Some(if is_set("transB") { 0 } else { 1 }),
        _ => None,
    }
}
