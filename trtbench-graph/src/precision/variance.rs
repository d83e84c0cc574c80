//! Finds variances that are written as the mean of squares minus the squared mean, as JAX does.
//! The two terms nearly cancel, so rounding either to 16 bits leaves nothing of their difference.

use std::collections::HashSet;

use super::operators::{is_square, only_moves_data};
use super::view::View;
use crate::onnx::Node;

/// How many nodes a search goes back through. Exporters put a few reshapes and constant factors
/// between a sum and its use.
const MOST_STEPS: usize = 8;

/// The values that make up a model's variances.
#[derive(Default)]
pub struct Variances<'a> {
    /// The values that are computed on the way to either term of a variance.
    pub terms: HashSet<&'a str>,
    /// The variances themselves, each of which is the difference of its two terms.
    pub results: HashSet<&'a str>,
}

impl<'a> Variances<'a> {
    pub fn find(view: &View<'a>) -> Self {
        let mut variances = Self::default();
        for &node in view.nodes.iter().filter(|node| node.op() == "Sub") {
            let Some(term_nodes) = nodes_of_terms(view, node) else { continue };
            for term_node in term_nodes {
                variances.terms.extend(term_node.output.iter().map(String::as_str));
            }
            variances.results.extend(node.output.iter().map(String::as_str));
        }
        variances
    }
}

/// The nodes that compute the two operands of a `Sub`, if the `Sub` is a variance.
fn nodes_of_terms<'a>(view: &View<'a>, difference: &'a Node) -> Option<Vec<&'a Node>> {
    let mut visited = Vec::new();
    let mean_of_squares = trace_back(view, difference.operand(0)?, is_sum, &mut visited)?;
    trace_back(view, mean_of_squares.operand(0)?, is_square, &mut visited)?;
    let squared_mean = trace_back(view, difference.operand(1)?, is_square, &mut visited)?;
    trace_back(view, squared_mean.operand(0)?, is_sum, &mut visited)?;
    Some(visited)
}

fn is_sum(node: &Node) -> bool {
    matches!(node.op(), "ReduceMean" | "ReduceSum" | "GlobalAveragePool")
}

/// Follows `value` back through data movement and constant factors, until it finds a node for which
/// `is_wanted` holds. Adds every node on the way to `visited`.
fn trace_back<'a>(
    view: &View<'a>,
    mut value: &'a str,
    is_wanted: fn(&Node) -> bool,
    visited: &mut Vec<&'a Node>,
) -> Option<&'a Node> {
    for _ in 0..MOST_STEPS {
        let node = view.producer(value)?;
        visited.push(node);
        if is_wanted(node) {
            return Some(node);
        }
        let is_constant = |slot| node.operand(slot).and_then(|name| view.constant(name)).is_some();
        let data_slot = match node.op() {
            "Mul" if is_constant(0) => 1,
            "Mul" if is_constant(1) => 0,
            // A divisor need not be a constant. It may be a count that is computed from a shape.
            "Div" => 0,
            _ if only_moves_data(node) => 0,
            _ => return None,
        };
        value = node.operand(data_slot)?;
    }
    None
}
