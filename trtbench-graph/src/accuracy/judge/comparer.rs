//! Judges all outputs of a model, one input set at a time.

use trtbench_protocol::record::OutputAccuracy;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::criteria::Criteria;
use super::output::{OutputJudge, PendingOutput};
use super::ranking;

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
