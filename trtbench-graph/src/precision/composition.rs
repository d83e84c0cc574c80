//! Reports which precisions a graph really uses: the share of its nodes and of its weights in each.

use std::collections::BTreeMap;

use trtbench_protocol::record::Composition;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::DType;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::input_dependence::depends_on_inputs;
use super::operators::{has_subgraph, is_qdq, only_moves_data};
use super::view::{FLOAT8, TypeCode, View};
use crate::onnx::{Model, Node};

/// The shares of a model's computing nodes and of its weights in each precision.
pub fn composition(model: &Model) -> Composition {
    let view = View::new(model);
    Composition {
        nodes: to_shares(count_nodes(&view)),
        weights: to_shares(count_weights(&view)),
        kept_fp32: Vec::new(),
    }
}

/// The warning for a converted graph that is mostly not in `precision`.
pub fn shortfall(composition: &Composition, precision: Precision) -> Option<Warning> {
    let share = |shares: &BTreeMap<Precision, f64>, precision: Precision| {
        shares.get(&precision).copied().unwrap_or(0.0)
    };
    let nodes = share(&composition.nodes, precision);
    let weights = share(&composition.weights, precision);
    // Quantisation is meant only for the nodes that have weights. Conversion to 16 bits is meant for
    // all nodes, but not for weights that are packed into fewer bits already.
    let falls_short = if precision.is_quantised() {
        weights < 0.5
    } else {
        nodes < 0.5 || weights < share(&composition.weights, Precision::Fp32)
    };
    if !falls_short {
        return None;
    }

    let mut reason_counts = BTreeMap::<&str, usize>::new();
    for kept in &composition.kept_fp32 {
        *reason_counts.entry(&kept.reason).or_default() += 1;
    }
    let cause = match reason_counts.into_iter().max_by_key(|&(_, count)| count) {
        Some((reason, _)) => format!("; the commonest reason to keep a node in FP32: {reason}"),
        None => String::new(),
    };
    Some(WarningCode::MostlyUnconverted.says(format!(
        "much of the model is not in {precision}, which has {:.1}% of its nodes and {:.1}% of its weights{cause}",
        nodes * 100.0,
        weights * 100.0
    )))
}

/// How many nodes compute on the inputs in each precision.
fn count_nodes(view: &View) -> BTreeMap<Precision, f64> {
    let mut counts = BTreeMap::new();
    for (node, is_input_dependent) in view.nodes.iter().zip(depends_on_inputs(view)) {
        let computes = is_input_dependent && !only_moves_data(node) && !has_subgraph(node);
        if computes && let Some(precision) = node_precision(view, node) {
            *counts.entry(precision).or_insert(0.0) += 1.0;
        }
    }
    counts
}

/// How many elements of weights are stored in each precision.
fn count_weights(view: &View) -> BTreeMap<Precision, f64> {
    let mut counts = BTreeMap::new();
    for tensor in view.constants.values() {
        let Some(precision) = tensor.data_type.and_then(precision_of_type) else { continue };
        let elements: f64 = tensor.dims.iter().map(|&size| size as f64).product();
        if elements > 0.0 && !is_scale_or_zero_point(view, &tensor.name) {
            *counts.entry(precision).or_insert(0.0) += elements;
        }
    }
    counts
}

fn is_scale_or_zero_point(view: &View, value: &str) -> bool {
    view.readers(value).iter().any(|&(reader, slot)| slot > 0 && is_qdq(view.nodes[reader]))
}

/// The precision that a node computes in.
fn node_precision(view: &View, node: &Node) -> Option<Precision> {
    // A backend fuses a node with the DQ nodes of its two operands, and computes in their type.
    if node.op() != "Add"
        && type_before_dequantising(view, node, 0).is_some()
        && let Some(quantised_type) = type_before_dequantising(view, node, 1)
    {
        return precision_of_type(quantised_type);
    }
    let is_integer_operator = node.op().starts_with("QLinear") || node.op().ends_with("Integer");
    if is_integer_operator {
        return precision_of_type(view.type_of(node.input.first()?)?);
    }
    // Any other node with an 8-bit integer result does plain integer arithmetic, and is not quantised.
    let precision = precision_of_type(view.type_of(node.output.first()?)?)?;
    if precision == Precision::Int8 { None } else { Some(precision) }
}

/// The quantised type of an operand, if the operand comes from a `DequantizeLinear`.
fn type_before_dequantising(view: &View, node: &Node, slot: usize) -> Option<TypeCode> {
    let dequantize = view.producer_with_op(node.operand(slot)?, "DequantizeLinear")?;
    view.type_of(dequantize.operand(0)?)
}

fn precision_of_type(code: TypeCode) -> Option<Precision> {
    match DType::from_onnx(code) {
        Some(DType::Float32) => Some(Precision::Fp32),
        Some(DType::Float16) => Some(Precision::Fp16),
        Some(DType::Bfloat16) => Some(Precision::Bf16),
        Some(DType::Int8 | DType::Uint8) => Some(Precision::Int8),
        _ if (FLOAT8..FLOAT8 + 4).contains(&code) => Some(Precision::Fp8),
        _ => None,
    }
}

fn to_shares(counts: BTreeMap<Precision, f64>) -> BTreeMap<Precision, f64> {
    let total: f64 = counts.values().sum();
    counts.into_iter().map(|(precision, count)| (precision, count / total)).collect()
}
