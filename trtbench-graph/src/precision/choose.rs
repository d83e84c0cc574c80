//! Decides which nodes compute in 16 bits, and why the others do not.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::record::Kept;
use trtbench_protocol::tensor::DType;

use super::operators::{
    follows_type, is_converted, moves, onnx_lacks, passes_magnitude, takes_any_float,
};
use super::pins::Pins;
use super::probe::{Seen, Size};
use super::variance::Variances;
use super::view::View;
use crate::onnx::Node;

/// Q/DQ nodes and their readers keep FP32 as their type, and the backend fuses the casts away. With
/// FP16 scales, TensorRT-RTX 1.6 gives NaN for BERT.
const QUANTISED: &str = "quantised";

pub struct Rules<'a> {
    pub half: DType,
    /// The operators that the backend lacks in that type.
    pub lacking: &'a [&'a str],
    pub pins: Pins<'a>,
    pub seen: &'a Seen,
    /// The values that carry an attention mask, and are large on purpose.
    pub masks: &'a HashSet<String>,
}

pub struct Choice {
    /// The outputs of the nodes that are converted.
    pub converted: HashSet<String>,
    /// The nodes that compute on the inputs in FP32.
    pub kept: Vec<Kept>,
}

/// A danger that a value passes on to its readers, whatever the samples happened to show.
#[derive(Clone, Copy, PartialEq)]
enum Danger {
    Huge,
    /// It is on its way to be divided by, and may be far below or above FP16's range.
    Divisor,
}

struct Chooser<'a> {
    view: &'a View<'a>,
    rules: &'a Rules<'a>,
    constants: HashMap<&'a str, Size>,
    dangers: HashMap<&'a str, Danger>,
    variances: Variances<'a>,
}

pub fn choose(view: &View, rules: &Rules) -> Result<Choice> {
    let mut constants = HashMap::new();
    for (&name, tensor) in view
        .constants
        .iter()
        .filter(|(name, _)| view.is_float(name) && rules.half == DType::Float16)
    {
        constants.insert(name, Size::of(view.load(tensor)?.largest_finite()));
    }
    let mut chooser = Chooser {
        view,
        rules,
        constants,
        dangers: HashMap::new(),
        variances: Variances::find(view),
    };
    let reasons: Vec<Option<&str>> =
        (0..view.nodes.len()).map(|index| chooser.objection(index)).collect();
    let gives_floats = |node: &Node| node.output.iter().any(|name| view.is_float(name));
    let mut half: Vec<bool> = view
        .nodes
        .iter()
        .zip(&reasons)
        .map(|(node, reason)| reason.is_none() && gives_floats(node))
        .collect();
    let live = live(view);
    follow_readers(view, &live, &mut half);
    drop_idle_islands(view, &mut half);

    let converted = view
        .nodes
        .iter()
        .zip(&half)
        .filter(|(_, half)| **half)
        .flat_map(|(node, _)| node.output.clone());
    let computing = (0..half.len())
        .filter(|&at| live[at] && gives_floats(view.nodes[at]) && !moves(view.nodes[at]));
    let kept =
        computing.filter(|&at| view.nodes[at].subgraphs().next().is_none()).filter_map(|at| {
            Some(Kept {
                node: view.nodes[at].label().to_owned(),
                op: view.nodes[at].op_type.clone(),
                reason: reasons[at].filter(|it| *it != QUANTISED)?.to_owned(),
            })
        });
    Ok(Choice {
        converted: converted.filter(|name| !name.is_empty()).collect(),
        kept: kept.collect(),
    })
}

impl<'a> Chooser<'a> {
    /// Why a node must stay in FP32. Nodes are asked about in running order.
    fn objection(&mut self, index: usize) -> Option<&'static str> {
        let node = self.view.nodes[index];
        let danger = self.danger(node);
        if let Some((_, Some(onward))) = danger {
            self.dangers.extend(node.output.iter().map(|name| (name.as_str(), onward)));
        }
        let dequantised = |name: &String| {
            self.view.producer(name).is_some_and(|it| it.op() == "DequantizeLinear")
        };
        if node.op().ends_with("uantizeLinear") || node.input.iter().any(dequantised) {
            return Some(QUANTISED);
        }
        if self.rules.pins.hold(node) {
            return Some("pinned");
        }
        if !is_converted(node) {
            return Some("the operator is not converted");
        }
        if onnx_lacks(node, self.rules.half) {
            return Some("ONNX does not define the operator in this type");
        }
        if self.rules.lacking.contains(&node.op()) {
            return Some("the backend lacks the operator in this type");
        }
        if node.input.iter().any(|name| !name.is_empty() && self.view.code(name).is_none()) {
            return Some("the type of an operand is not known");
        }
        danger.map(|(reason, _)| reason).or_else(|| self.out_of_range(index))
    }

    /// What the structure and the constants say: the reason, and what the node's readers inherit.
    fn danger(&self, node: &Node) -> Option<(&'static str, Option<Danger>)> {
        let inherits =
            |danger| node.input.iter().any(|name| self.dangers.get(name.as_str()) == Some(&danger));
        let constant = |size| {
            let sized = |name: &String| {
                self.view.constant(name).and_then(|it| self.constants.get(it.name.as_str()))
                    == Some(&size)
            };
            node.input.iter().any(sized)
        };
        // The product or quotient with the data ends a norm. With a constant, it is still on the way.
        let by_constant = node.input.iter().any(|name| self.view.constant(name).is_some());
        let on_the_way = match node.op() {
            "Mul" | "Div" => by_constant,
            "Add" | "Sqrt" | "Pow" | "Reciprocal" | "Clip" | "Max" | "ReduceMean" | "ReduceSum" => {
                true
            }
            _ => moves(node),
        };
        let divisor = on_the_way.then_some(Danger::Divisor);
        Some(match node.op() {
            "Shape" | "Size" => return None,
            _ if node.output.iter().any(|it| self.variances.results.contains(&**it)) => {
                ("part of a norm", Some(Danger::Divisor))
            }
            _ if node.output.iter().any(|it| self.variances.terms.contains(&**it)) => {
                ("part of a norm", None)
            }
            "ReduceL2" | "ReduceSumSquare" => ("part of a norm", Some(Danger::Divisor)),
            _ if self.is_summed_square(node) => ("part of a norm", Some(Danger::Divisor)),
            _ if inherits(Danger::Divisor) => ("part of a norm", divisor),
            "Add" | "Clip" | "Max" if self.has_epsilon(node) && constant(Size::Tiny) => {
                ("its epsilon is below FP16's range", divisor)
            }
            _ if constant(Size::Tiny) && !is_weighted(node) => {
                ("a constant is below FP16's range", None)
            }
            // A bound past the range clips nothing that FP16 can hold.
            "Clip" if !inherits(Danger::Huge) => return None,
            _ if constant(Size::Huge) || inherits(Danger::Huge) => {
                ("a constant is above FP16's range", passes_magnitude(node).then_some(Danger::Huge))
            }
            _ => return None,
        })
    }

    fn has_epsilon(&self, node: &Node) -> bool {
        node.input
            .iter()
            .filter_map(|name| self.view.constant(name))
            .any(|tensor| tensor.dims.iter().all(|&size| size == 1))
    }

    fn is_summed_square(&self, node: &Node) -> bool {
        let squares =
            node.op() == "Pow" || node.op() == "Mul" && node.operand(0) == node.operand(1);
        let mut readers = node.output.iter().flat_map(|name| self.view.readers(name));
        squares
            && readers.any(|&(index, _)| {
                matches!(self.view.nodes[index].op(), "ReduceMean" | "ReduceSum")
            })
    }

    /// What the samples say. BF16 has the range of FP32.
    fn out_of_range(&self, index: usize) -> Option<&'static str> {
        let (node, holder) = (self.view.nodes[index], self.view.holders[index]);
        if self.rules.half != DType::Float16 {
            return None;
        }
        // The samples do not show the inside of a subgraph, only what goes in and comes out.
        if holder.is_some() && matches!(node.op(), "Pow" | "Exp" | "ReduceSum" | "Reciprocal") {
            return Some("its range is not seen inside a subgraph");
        }
        let seen = holder.unwrap_or(node);
        let mut values = seen.reads().into_iter().chain(seen.output.iter().map(String::as_str));
        values.find_map(|name| match self.rules.seen.sizes.get(name)? {
            Size::Large if self.rules.masks.contains(name) => None,
            Size::Large | Size::Huge => Some("a value above 512 was seen"),
            Size::Tiny if self.view.constant(name).is_none() => {
                Some("its values are below FP16's range")
            }
            _ => None,
        })
    }
}

/// A bias or a statistic that is all but zero does no harm to such an operator.
fn is_weighted(node: &Node) -> bool {
    matches!(
        node.op(),
        "Conv" | "ConvTranspose" | "Gemm" | "LayerNormalization" | "InstanceNormalization"
    )
}

/// For each node, whether it depends on the values of the inputs. The libraries fold the others away.
pub fn live(view: &View) -> Vec<bool> {
    let mut live: Vec<bool> = Vec::new();
    for node in &view.nodes {
        let varies = |name: &str| {
            view.position(name)
                .map_or(!view.constants.contains_key(name), |at| live.get(at) != Some(&false))
        };
        let fixed = matches!(node.op(), "Shape" | "Size") || !node.reads().into_iter().any(varies);
        live.push(!fixed || node.op().starts_with("Random"));
    }
    live
}

/// Folded nodes and casts from other types take the type that all their readers want.
fn follow_readers(view: &View, live: &[bool], half: &mut [bool]) {
    let mut from_shapes = vec![false; half.len()];
    for (index, node) in view.nodes.iter().enumerate() {
        let inherited =
            node.input.iter().filter_map(|name| view.position(name)).any(|at| from_shapes[at]);
        from_shapes[index] = !live[index] && (inherited || matches!(node.op(), "Shape" | "Size"));
    }
    for (index, node) in view.nodes.iter().enumerate().rev() {
        let is_source = node.op() == "Cast" && !node.input.iter().any(|name| view.is_float(name));
        if !live[index] || is_source {
            let wants_half = |&(reader, slot): &(usize, usize)| {
                half[reader] && follows_type(view.nodes[reader], slot)
                    || view.nodes[reader].op() == "Shape"
            };
            let wanted = |name: &String| {
                !view.results.contains(name.as_str()) && view.readers(name).iter().all(wants_half)
            };
            // Sizes must stay exact.
            half[index] &= node.output.iter().all(wanted)
                && (!from_shapes[index] || moves(node) && !is_source);
        }
    }
}

/// A connected group of 16-bit nodes that only moves values would gain nothing for its casts.
fn drop_idle_islands(view: &View, half: &mut [bool]) {
    let mut useful: Vec<bool> = view
        .nodes
        .iter()
        .zip(&*half)
        .map(|(node, &half)| half && !moves(node) && !takes_any_float(node))
        .collect();
    let mut pending: Vec<usize> = (0..half.len()).filter(|&index| useful[index]).collect();
    while let Some(index) = pending.pop() {
        let node = view.nodes[index];
        let before = node.input.iter().filter_map(|name| view.position(name));
        let after =
            node.output.iter().flat_map(|name| view.readers(name)).map(|&(reader, _)| reader);
        pending.extend(
            before
                .chain(after)
                .filter(|&next| half[next] && !std::mem::replace(&mut useful[next], true)),
        );
    }
    half.copy_from_slice(&useful);
}
