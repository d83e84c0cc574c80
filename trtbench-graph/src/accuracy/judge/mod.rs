//! Compares each output with its reference in the way that suits its content: numbers, labels, the
//! levels of a picture, or ranked rows.
//!
//! Every way of judging ends in one error figure, which is compared with the tolerance. Throughout,
//! `found` is what the engine computed, and `expected` is the reference.

mod anchors;
mod choice;
mod default;
mod labels;
mod lists;
mod output;
mod ranking;
#[cfg(test)]
mod tests;
pub mod tiers;
mod totals;
mod values;

pub use default::default_judge;
pub use labels::foreground_size;
use trtbench_protocol::job::Traits;
use trtbench_protocol::record::OutputAccuracy;
use trtbench_protocol::spec::Judge;
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};
pub use values::{ROUNDING, norm_floor};

use self::output::OutputJudge;

/// The error of one batch item may be this many times the tolerance. A larger error means that the
/// item is wrong, which the average over a large batch would hide.
const ITEM_ALLOWANCE: f64 = 2.0;
/// The error of a single value, or of an item that is far smaller than the others, may be this many
/// times the tolerance.
const LOCAL_ALLOWANCE: f64 = 25.0;
/// Two scores are tied when they are within this many tolerances of each other.
const TIE_WIDTH: f64 = 2.0;

/// Says how one output is judged.
#[derive(Clone)]
pub struct Criteria {
    /// The name of the output.
    pub name: String,
    pub tolerance: f64,
    /// The way of judging that the user chose, if any.
    pub judge: Option<Judge>,
    /// What the graph shows about the output.
    pub traits: Traits,
}

/// One measure of an output's error.
struct Finding {
    /// The smallest tolerance at which this measure passes.
    least_tolerance: f64,
    /// Follows the output's name if the measure fails, as in `has a relative L2 error of 3%`.
    description: String,
}

impl Finding {
    /// Describes an `error` that may be up to `allowance` times the tolerance.
    fn new(what: &str, error: f64, allowance: f64, tolerance: f64) -> Self {
        let error_percent = error * 100.0;
        let allowed_percent = (allowance * tolerance * 1e8).round() / 1e6;
        Self {
            least_tolerance: error / allowance,
            description: format!("{what} {error_percent:.3}%, over the {allowed_percent}% allowed"),
        }
    }
}

/// What one way of judging has found over all input sets.
struct Assessment {
    /// The way of judging, in the words of the report.
    judged_as: String,
    /// The main error figure, which the results table shows.
    drift: f64,
    findings: Vec<Finding>,
}

/// The values of one output for one input set, from the engine and from the reference.
struct Pair {
    shape: Shape,
    dtype: DType,
    found: Vec<f64>,
    expected: Vec<f64>,
}

impl Pair {
    fn new(found: &Tensor, expected: &Tensor) -> Self {
        Self {
            shape: found.shape.clone(),
            dtype: found.dtype,
            found: found.to_f64(),
            expected: expected.to_f64(),
        }
    }

    /// Splits the values into `count` batch items, and yields each item's found and expected values.
    fn items(&self, count: usize) -> impl Iterator<Item = (&[f64], &[f64])> {
        let item_length = (self.found.len() / count.max(1)).max(1);
        self.found.chunks(item_length).zip(self.expected.chunks(item_length))
    }
}

/// An output's values for the current input set, with the judge that will take them.
struct PendingOutput<'a> {
    judge: &'a mut OutputJudge,
    pair: Pair,
}

/// Compares all outputs of a model with their references. It takes one input set at a time and
/// keeps only sums, so a large validation set needs little memory.
pub struct Comparer {
    judges: Vec<OutputJudge>,
    batch: Option<usize>,
}

impl Comparer {
    pub fn new(criteria: impl IntoIterator<Item = Criteria>, batch: Option<usize>) -> Self {
        Self { judges: criteria.into_iter().map(OutputJudge::new).collect(), batch }
    }

    /// Adds one input set.
    ///
    /// `tensors` holds each output's found and expected tensor, in the order of the criteria. For an
    /// output that is a choice, such as an argmax, `scores` holds the reference's scores behind it.
    pub fn add(&mut self, tensors: &[(&Tensor, &Tensor)], scores: &TensorSet) {
        let mut pending = Vec::new();
        for (judge, (found, expected)) in self.judges.iter_mut().zip(tensors) {
            if let Some(pair) = judge.comparable_values(found, expected) {
                pending.push(PendingOutput { judge, pair });
            }
        }
        ranking::align(&mut pending);
        for PendingOutput { judge, pair } in pending {
            judge.add(pair, scores, self.batch);
        }
    }

    pub fn finish(self) -> Vec<OutputAccuracy> {
        self.judges.into_iter().map(OutputJudge::finish).collect()
    }
}

/// Whether two values are equal, where NaN counts as equal to NaN.
fn equal_or_both_nan(found: f64, expected: f64) -> bool {
    found == expected || (found.is_nan() && expected.is_nan())
}

/// Whether a value lies in the range from 0 to 1.
pub fn is_probability(value: &f64) -> bool {
    (0.0..=1.0).contains(value)
}

pub fn if_finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}
