//! Finds, for each node, a reason why the node must stay in FP32 when the graph is converted to
//! 16 bits. The reasons are shown to the user.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::DType;

use super::magnitude::Magnitude;
use super::operators::{
    is_convertible, is_fused, is_qdq, is_square, only_moves_data, onnx_lacks, passes_magnitude,
    reads_only_shape,
};
use super::pins::Pins;
use super::probe::Observations;
use super::variance::Variances;
use super::view::View;
use crate::onnx::Node;

/// The reason for Q/DQ nodes and their readers. Such nodes keep FP32 as their type, and the backend
/// fuses the casts away. With FP16 scales, TensorRT-RTX 1.6 gives NaN for BERT.
pub const QUANTISED: &str = "quantised";
const PART_OF_NORM: &str = "part of a norm";

/// What limits the choice of 16-bit nodes, apart from the graph itself.
pub struct Constraints<'a> {
    /// The 16-bit type to convert to.
    pub half: DType,
    /// The operators that the backend does not support in the type `half`.
    pub backend_lacks: &'a [&'a str],
    /// The operators that the backend supports only in FP16.
    pub only_in_fp16: &'a [&'a str],
    pub pins: Pins<'a>,
    pub observations: &'a Observations,
    /// The values that carry an attention mask, and so are large on purpose.
    pub masks: &'a HashSet<String>,
}

/// For each of `view.nodes`, why the node must stay in FP32, or `None` if it may be converted.
pub fn fp32_reasons(view: &View, constraints: &Constraints) -> Result<Vec<Option<&'static str>>> {
    let mut constant_magnitudes = HashMap::new();
    if constraints.half == DType::Float16 {
        for (&name, tensor) in view.constants.iter().filter(|(name, _)| view.is_float(name)) {
            constant_magnitudes.insert(name, Magnitude::of(view.load(tensor)?.largest_finite()));
        }
    }
    let mut checker = Checker {
        view,
        constraints,
        constant_magnitudes,
        hazards: HashMap::new(),
        variances: Variances::find(view),
    };

    let mut reasons = Vec::new();
    for node in &view.nodes {
        let risk = checker.structural_risk(node);
        if let Some(hazard) = risk.and_then(|risk| risk.output_hazard) {
            checker.hazards.extend(node.output.iter().map(|name| (name.as_str(), hazard)));
        }
        let reason = checker
            .unconvertible_reason(node)
            .or(risk.map(|risk| risk.reason))
            .or_else(|| checker.observed_reason(node));
        reasons.push(reason);
    }
    Ok(reasons)
}

/// A property of a value that endangers the value's readers, whatever the samples happened to show.
#[derive(Clone, Copy, PartialEq)]
enum Hazard {
    /// The value comes from a constant that overflows FP16.
    Huge,
    /// The value leads to the divisor of a norm, and may be far below or above FP16's range.
    Divisor,
}

/// A numerical risk that the structure or the constants of the graph show for one node.
#[derive(Clone, Copy)]
struct Risk {
    reason: &'static str,
    /// The hazard that the node's outputs pass on to their readers.
    output_hazard: Option<Hazard>,
}

/// Checks the nodes of a graph. The nodes must be checked in running order.
struct Checker<'a> {
    view: &'a View<'a>,
    constraints: &'a Constraints<'a>,
    /// The magnitude of each FP32 constant. The map is empty for BF16, which has FP32's range.
    constant_magnitudes: HashMap<&'a str, Magnitude>,
    /// The hazards of the outputs of the nodes that have been checked so far.
    hazards: HashMap<&'a str, Hazard>,
    variances: Variances<'a>,
}

impl Checker<'_> {
    /// A reason that does not depend on the size of any value.
    fn unconvertible_reason(&self, node: &Node) -> Option<&'static str> {
        let is_dequantised =
            |name: &String| self.view.producer_with_op(name, "DequantizeLinear").is_some();
        let has_unknown_type =
            |name: &String| !name.is_empty() && self.view.type_of(name).is_none();

        if is_qdq(node) || node.input.iter().any(is_dequantised) {
            Some(QUANTISED)
        } else if self.constraints.pins.hold(node) {
            Some("pinned")
        } else if !is_convertible(node) {
            Some("the operator is not converted")
        } else if is_fused(node) && self.constraints.half != DType::Float16 {
            Some("a fused operator is converted only to FP16")
        } else if onnx_lacks(node, self.constraints.half) {
            Some("ONNX does not define the operator in this type")
        } else if self.constraints.backend_lacks.contains(&node.op()) {
            Some("the backend lacks the operator in this type")
        } else if node.input.iter().any(has_unknown_type) {
            Some("the type of an operand is not known")
        } else {
            None
        }
    }

    fn structural_risk(&self, node: &Node) -> Option<Risk> {
        if reads_only_shape(node) {
            return None;
        }
        self.norm_risk(node)
            .or_else(|| self.tiny_constant_risk(node))
            .or_else(|| self.huge_constant_risk(node))
    }

    /// The risk of a node that is one step of a norm which is written out as separate operators.
    fn norm_risk(&self, node: &Node) -> Option<Risk> {
        let has_output_in =
            |values: &HashSet<&str>| node.output.iter().any(|name| values.contains(name.as_str()));
        let output_hazard = if has_output_in(&self.variances.results) {
            Some(Hazard::Divisor)
        } else if has_output_in(&self.variances.terms) {
            None
        } else if self.starts_sum_of_squares(node) {
            Some(Hazard::Divisor)
        } else if self.reads_hazard(node, Hazard::Divisor) {
            self.divisor_hazard_after(node)
        } else {
            return None;
        };
        Some(Risk { reason: PART_OF_NORM, output_hazard })
    }

    fn tiny_constant_risk(&self, node: &Node) -> Option<Risk> {
        if !self.reads_constant(node, Magnitude::Tiny) || tolerates_tiny_constants(node) {
            return None;
        }
        if matches!(node.op(), "Add" | "Clip" | "Max") && self.reads_scalar_constant(node) {
            return Some(Risk {
                reason: "its epsilon is below FP16's range",
                output_hazard: self.divisor_hazard_after(node),
            });
        }
        Some(Risk { reason: "a constant is below FP16's range", output_hazard: None })
    }

    fn huge_constant_risk(&self, node: &Node) -> Option<Risk> {
        // A huge bound of a `Clip` is harmless, since it clips nothing that FP16 can hold.
        let has_huge_constant = node.op() != "Clip" && self.reads_constant(node, Magnitude::Huge);
        if !has_huge_constant && !self.reads_hazard(node, Hazard::Huge) {
            return None;
        }
        Some(Risk {
            reason: "a constant is above FP16's range",
            output_hazard: passes_magnitude(node).then_some(Hazard::Huge),
        })
    }

    /// Returns [`Hazard::Divisor`] if a node that reads a norm's divisor is still computing that
    /// divisor, and `None` if the node ends the norm.
    fn divisor_hazard_after(&self, node: &Node) -> Option<Hazard> {
        let continues = match node.op() {
            // Multiplying or dividing the data ends a norm. A constant factor does not.
            "Mul" | "Div" => node.input.iter().any(|name| self.view.constant(name).is_some()),
            "Add" | "Sqrt" | "Pow" | "Reciprocal" | "Clip" | "Max" => true,
            "ReduceMean" | "ReduceSum" => true,
            _ => only_moves_data(node),
        };
        continues.then_some(Hazard::Divisor)
    }

    fn reads_hazard(&self, node: &Node, hazard: Hazard) -> bool {
        node.input.iter().any(|name| self.hazards.get(name.as_str()) == Some(&hazard))
    }

    fn reads_constant(&self, node: &Node, magnitude: Magnitude) -> bool {
        let mut constants = node.input.iter().filter_map(|name| self.view.constant(name));
        constants.any(|tensor| self.constant_magnitudes.get(&*tensor.name) == Some(&magnitude))
    }

    fn reads_scalar_constant(&self, node: &Node) -> bool {
        let mut constants = node.input.iter().filter_map(|name| self.view.constant(name));
        constants.any(|tensor| tensor.dims.iter().all(|&size| size == 1))
    }

    /// Whether a node sums squares, or computes squares that one of its readers sums.
    fn starts_sum_of_squares(&self, node: &Node) -> bool {
        if matches!(node.op(), "ReduceL2" | "ReduceSumSquare") {
            return true;
        }
        let is_sum = |reader: &Node| matches!(reader.op(), "ReduceMean" | "ReduceSum");
        let mut readers = node.output.iter().flat_map(|name| self.view.readers(name));
        is_square(node) && readers.any(|&(position, _)| is_sum(self.view.nodes[position]))
    }

    /// A reason that comes from the values which were observed on the samples.
    fn observed_reason(&self, node: &Node) -> Option<&'static str> {
        // BF16 has the range of FP32.
        if self.constraints.half != DType::Float16 {
            return None;
        }
        let observations = self.constraints.observations;
        if node.output.iter().any(|name| observations.unseen.contains(name)) {
            return Some("no sample shows its range, since none runs its subgraph");
        }
        let mut values = node.input.iter().chain(&node.output);
        values.find_map(|value| self.observed_reason_of_value(node, value))
    }

    fn observed_reason_of_value(&self, node: &Node, value: &str) -> Option<&'static str> {
        match self.constraints.observations.sizes.get(value)? {
            // In FP32 such a node would not build, so only a real overflow keeps it there.
            Magnitude::Large | Magnitude::Tiny
                if self.constraints.only_in_fp16.contains(&node.op_type.as_str()) =>
            {
                None
            }
            Magnitude::Large if self.constraints.masks.contains(value) => None,
            Magnitude::Large | Magnitude::Huge => Some("a value above 512 was seen"),
            Magnitude::Tiny if self.view.constant(value).is_none() => {
                Some("its values are below FP16's range")
            }
            _ => None,
        }
    }
}

/// Whether a node's constants are weights, biases or statistics, which may safely round to zero.
fn tolerates_tiny_constants(node: &Node) -> bool {
    is_fused(node)
        || matches!(
            node.op(),
            "Conv" | "ConvTranspose" | "Gemm" | "LayerNormalization" | "InstanceNormalization"
        )
}
