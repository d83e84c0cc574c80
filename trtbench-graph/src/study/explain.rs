//! Explains why a node loses accuracy in a lower precision, from its operands and results in FP32.

use std::collections::{BTreeSet, HashMap};

use trtbench_protocol::error::Result;
use trtbench_protocol::study::Reason;
use trtbench_protocol::tensor::{DType, Tensor};
use trtbench_protocol::units::significant;

use super::emulation::WorstCase;
use super::statistics::TensorStatistics;
use crate::evaluator::LoadGraph;
use crate::onnx::Node;
use crate::precision::expose::load_exposing;
use crate::precision::magnitude::{LARGEST_FP16, SMALLEST_FP16};
use crate::precision::switches::{Lowering, Switch};
use crate::precision::view::View;
use crate::products::{ProductShapes, multiply_adds};

/// A result that is this many times smaller than its terms has lost three bits to cancellation.
const CANCELLATION_RATIO: f64 = 8.0;
/// If a range is this many times a typical value, the typical value gets about four steps of INT8.
const OUTLIER_RATIO: f64 = 30.0;
/// FP16 has only four significant bits for a value this small.
const UNDERFLOW_LIMIT: f64 = SMALLEST_FP16 as f64 / 64.0;
/// A tensor underflows if more than this share of its values is below [`UNDERFLOW_LIMIT`].
const UNDERFLOW_SHARE: f64 = 0.1;

/// Why one node loses accuracy.
pub struct Explanation {
    pub reason: Reason,
    /// The numbers that show the reason, as a phrase that follows the node's name in a report.
    pub detail: String,
    /// Whether the problem starts in this node, and does not merely come in with an operand.
    pub is_origin: bool,
}

/// Explains the node of the switch at each of `positions`.
pub fn explain(
    worst_case: &WorstCase,
    positions: &[usize],
    cpu: LoadGraph,
) -> Result<Vec<Explanation>> {
    let switches: Vec<&Switch> =
        positions.iter().map(|&position| &worst_case.switches[position]).collect();
    let values = Fp32Values::compute(worst_case, &switches, cpu)?;
    switches.iter().map(|switch| explain_node(switch, &values, worst_case.is_fp8)).collect()
}

/// The FP32 operands and results of some nodes, on the worst input set.
struct Fp32Values<'a> {
    view: View<'a>,
    activations: HashMap<String, Tensor>,
}

impl<'a> Fp32Values<'a> {
    fn compute(worst_case: &'a WorstCase, switches: &[&Switch], cpu: LoadGraph) -> Result<Self> {
        let view = View::new(&worst_case.plain);
        let mut names = BTreeSet::new();
        for switch in switches.iter().filter(|switch| !switch.is_nested) {
            for name in switch.node.input.iter().chain(&switch.node.output) {
                if view.is_float(name) && view.constant(name).is_none() {
                    names.insert(name.clone());
                }
            }
        }
        let names = Vec::from_iter(names);
        let mut evaluate =
            load_exposing(worst_case.plain.clone(), &names, worst_case.scratch.path(), cpu)?;
        let activations = evaluate(&worst_case.inputs)?.into_iter().collect();
        Ok(Self { view, activations })
    }

    /// The statistics of a value. Returns `None` if the value is not FP32, or was not observed.
    fn statistics(&self, name: &str) -> Result<Option<TensorStatistics>> {
        if self.view.is_float(name)
            && let Some(constant) = self.view.constant(name)
        {
            return Ok(Some(TensorStatistics::of(&self.view.load(constant)?, true)));
        }
        Ok(self.activations.get(name).map(|tensor| TensorStatistics::of(tensor, false)))
    }
}

fn explain_node(switch: &Switch, values: &Fp32Values, is_fp8: bool) -> Result<Explanation> {
    let node = &switch.node;
    let mut operands = Vec::new();
    for name in &node.input {
        operands.push(values.statistics(name)?);
    }
    let Some(output) = values.statistics(&node.output[0])? else {
        return Ok(Explanation {
            reason: Reason::Rounding,
            detail: "its values cannot be observed, since it lies inside a subgraph".to_owned(),
            is_origin: false,
        });
    };
    let explanation = match switch.lowering {
        Lowering::Half(half) => explain_half(node, half, &operands, &output),
        Lowering::Quantised(ranges) => explain_quantised(&operands, ranges, is_fp8),
    };
    Ok(explanation.unwrap_or_else(|| Explanation {
        reason: Reason::Rounding,
        detail: format!("ordinary rounding of values up to {}", format_number(output.largest())),
        is_origin: false,
    }))
}

fn explain_half(
    node: &Node,
    half: DType,
    operands: &[Option<TensorStatistics>],
    output: &TensorStatistics,
) -> Option<Explanation> {
    let operands: Vec<&TensorStatistics> = operands.iter().flatten().collect();
    // BF16 has the range of FP32, so only FP16 can overflow or underflow.
    if half == DType::Float16 {
        let out_of_range = overflow(&operands, output).or_else(|| underflow(&operands, output));
        if out_of_range.is_some() {
            return out_of_range;
        }
    }
    cancellation(node, &operands, output)
}

fn overflow(operands: &[&TensorStatistics], output: &TensorStatistics) -> Option<Explanation> {
    let overflows = |values: &TensorStatistics| values.largest() > f64::from(LARGEST_FP16);
    let describe = |verb: &str, values: &TensorStatistics| {
        format!(
            "it {verb} values up to {}, and FP16 ends at 65504",
            format_number(values.largest())
        )
    };
    let reason = Reason::Overflow;
    if let Some(operand) = operands.iter().find(|values| !values.is_constant && overflows(values)) {
        Some(Explanation { reason, detail: describe("reads", operand), is_origin: false })
    } else if overflows(output) {
        Some(Explanation { reason, detail: describe("gives", output), is_origin: true })
    } else {
        None
    }
}

fn underflow(operands: &[&TensorStatistics], output: &TensorStatistics) -> Option<Explanation> {
    let vanishes =
        |values: &TensorStatistics| values.share_below(UNDERFLOW_LIMIT) > UNDERFLOW_SHARE;
    let describe = |what: &str, values: &TensorStatistics| {
        format!(
            "{:.0}% of {what} are below {}, where FP16 has few digits or none",
            values.share_below(UNDERFLOW_LIMIT) * 100.0,
            format_number(UNDERFLOW_LIMIT)
        )
    };
    let reason = Reason::Underflow;
    if let Some(operand) = operands.iter().find(|values| !values.is_constant && vanishes(values)) {
        let detail = describe("the values that it reads", operand);
        Some(Explanation { reason, detail, is_origin: false })
    } else if vanishes(output) {
        Some(Explanation { reason, detail: describe("its results", output), is_origin: true })
    } else {
        None
    }
}

/// Explains a node whose result is far smaller than the terms that it adds up.
fn cancellation(
    node: &Node,
    operands: &[&TensorStatistics],
    output: &TensorStatistics,
) -> Option<Explanation> {
    let first = operands.first()?;
    let (term_size, result_size) = match (node.op(), operands) {
        ("Add" | "Sub" | "Sum", _) => {
            let sizes = operands.iter().map(|operand| operand.root_mean_square);
            (sizes.fold(0.0, f64::max), output.root_mean_square)
        }
        ("MatMul" | "Gemm" | "Conv", [left, right, ..]) => {
            let shapes =
                ProductShapes { left: &left.shape, right: &right.shape, output: &output.shape };
            let terms_per_sum = multiply_adds(node, &shapes) / output.shape.iter().product::<f64>();
            // A sum of independent terms grows with the square root of their number.
            let expected = left.root_mean_square * right.root_mean_square * terms_per_sum.sqrt();
            (expected, output.root_mean_square)
        }
        // These operators subtract a mean or a maximum, which leaves only the spread of their input.
        (op, _) if op.ends_with("Normalization") || op.ends_with("Softmax") => {
            (first.root_mean_square, first.standard_deviation)
        }
        _ => return None,
    };
    let cancels = term_size > CANCELLATION_RATIO * result_size;
    cancels.then(|| Explanation {
        reason: Reason::Cancellation,
        detail: format!(
            "terms of about {} leave a difference of about {}",
            format_number(term_size),
            format_number(result_size)
        ),
        is_origin: true,
    })
}

fn explain_quantised(
    operands: &[Option<TensorStatistics>],
    ranges: [Option<f32>; 2],
    is_fp8: bool,
) -> Option<Explanation> {
    for (operand, range) in operands.iter().zip(ranges) {
        let (Some(activation), Some(range)) = (operand, range) else { continue };
        let range = f64::from(range);
        if let Some(explanation) = clipping(activation, range, is_fp8) {
            return Some(explanation);
        }
        // FP8's steps shrink with the value, so a wide range does not hurt small values.
        if !is_fp8 && let Some(explanation) = activation_outliers(activation, range) {
            return Some(explanation);
        }
    }
    operands.iter().take(2).flatten().find_map(weight_outliers)
}

/// Explains an activation that loses more by being clipped to its range than by being rounded.
fn clipping(activation: &TensorStatistics, range: f64, is_fp8: bool) -> Option<Explanation> {
    let mut clipping_loss = 0.0;
    let mut rounding_loss = 0.0;
    for &magnitude in &activation.magnitudes {
        let magnitude = f64::from(magnitude);
        if magnitude > range {
            clipping_loss += (magnitude - range).powi(2);
        } else {
            let step = if is_fp8 { magnitude / 12.0 } else { range / 127.0 };
            // The mean squared error of rounding is a twelfth of the squared step.
            rounding_loss += step.powi(2) / 12.0;
        }
    }
    if clipping_loss <= rounding_loss {
        return None;
    }
    let percent_clipped = (1.0 - activation.share_below(range)) * 100.0;
    let detail = format!(
        "{}% of the values that it reads are beyond the calibrated range of {}, up to {}",
        format_number(percent_clipped),
        format_number(range),
        format_number(activation.largest())
    );
    Some(Explanation { reason: Reason::Clipping, detail, is_origin: true })
}

fn activation_outliers(activation: &TensorStatistics, range: f64) -> Option<Explanation> {
    let has_outliers = range > OUTLIER_RATIO * activation.median();
    has_outliers.then(|| Explanation {
        reason: Reason::Outliers,
        detail: format!(
            "its range of {} leaves few steps for a typical value of {}",
            format_number(range),
            format_number(activation.median())
        ),
        is_origin: true,
    })
}

fn weight_outliers(operand: &TensorStatistics) -> Option<Explanation> {
    let has_outliers = operand.largest() > 3.0 * OUTLIER_RATIO * operand.median();
    (operand.is_constant && has_outliers).then(|| Explanation {
        reason: Reason::Outliers,
        detail: format!(
            "weights up to {} leave few steps for a typical weight of {}",
            format_number(operand.largest()),
            format_number(operand.median())
        ),
        is_origin: true,
    })
}

/// Formats a number briefly, in scientific notation if the number is very small or very large.
fn format_number(value: f64) -> String {
    if (0.01..1e6).contains(&value) { significant(value) } else { format!("{value:.1e}") }
}
