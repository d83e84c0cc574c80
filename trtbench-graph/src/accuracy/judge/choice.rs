//! Handles an output that is chosen from scores, by an argmax or a threshold. Where the reference's
//! own scores are nearly tied, a different choice is as good as the reference's.

use trtbench_protocol::job::{Choice, Rule};
use trtbench_protocol::tensor::Tensor;

use super::criteria::TIE_WIDTH;
use super::pair::Pair;
use super::tiers::is_ordinary;

/// Replaces each of the engine's choices that a near tie explains with the reference's choice.
pub fn accept_near_ties(pair: &mut Pair, choice: &Choice, scores: &Tensor, tolerance: f64) {
    if pair.found == pair.expected {
        return;
    }
    let values = scores.to_f64();
    let scores = ChoiceScores {
        choice,
        shape: &scores.shape,
        typical_magnitude: root_mean_square(&values),
        values,
        choice_count: pair.found.len(),
        tolerance,
    };
    for (index, (found, &expected)) in pair.found.iter_mut().zip(&pair.expected).enumerate() {
        if *found != expected && scores.is_near_tie(index, *found, expected) {
            *found = expected;
        }
    }
}

/// The root mean square of the scores that are finite and not masked.
fn root_mean_square(scores: &[f64]) -> f64 {
    let ordinary = scores.iter().filter(|&&score| is_ordinary(score));
    let count = ordinary.clone().count().max(1);
    let sum_of_squares: f64 = ordinary.map(|score| score * score).sum();
    (sum_of_squares / count as f64).sqrt()
}

/// The reference's scores from which an output was chosen.
struct ChoiceScores<'a> {
    choice: &'a Choice,
    shape: &'a [usize],
    values: Vec<f64>,
    typical_magnitude: f64,
    /// The number of values in the output.
    choice_count: usize,
    tolerance: f64,
}

impl ChoiceScores<'_> {
    /// Whether a near tie explains why the output's value at `index` is `found` and not `expected`.
    fn is_near_tie(&self, index: usize, found: f64, expected: f64) -> bool {
        match self.choice.rule {
            Rule::Threshold(threshold) => {
                self.values.len() == self.choice_count
                    && self.are_tied(self.values[index], threshold)
            }
            Rule::Position(axis) => {
                let Some(found_score) = self.score_of(found, index, axis) else { return false };
                let expected_score = self.score_of(expected, index, axis);
                expected_score.is_some_and(|score| self.are_tied(found_score, score))
            }
        }
    }

    fn are_tied(&self, first: f64, second: f64) -> bool {
        let scale = self.typical_magnitude.max(first.abs().min(second.abs()));
        (first - second).abs() <= TIE_WIDTH * self.tolerance * scale
    }

    /// The score of the option `chosen`, among those along `axis` that compete for the output's
    /// value at `index`. Returns `None` if there is no such option.
    fn score_of(&self, chosen: f64, index: usize, axis: i64) -> Option<f64> {
        let axis = axis.checked_rem_euclid(self.shape.len() as i64)? as usize;
        let option_count = self.shape[axis];
        let position = self.position_of(chosen)?;
        if position >= option_count {
            return None;
        }
        let stride: usize = self.shape[axis + 1..].iter().product();
        let slice_count = self.values.len().checked_div(option_count)?;
        // An argmax makes one choice from each slice of scores, and `TopK` makes k.
        let choices_per_slice = self.choice_count.checked_div(slice_count)?;
        let outer = index.checked_div(choices_per_slice * stride)?;
        self.values.get((outer * option_count + position) * stride + index % stride).copied()
    }

    /// The position among the scores that an output value stands for.
    fn position_of(&self, chosen: f64) -> Option<usize> {
        if self.choice.labels.is_empty() {
            (chosen >= 0.0).then_some(chosen as usize)
        } else {
            self.choice.labels.iter().position(|&label| label == chosen)
        }
    }
}
