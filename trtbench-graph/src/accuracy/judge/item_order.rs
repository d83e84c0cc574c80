//! Finds items that lose their order, in an output with one score for each item, such as a reranker's.
//!
//! A sigmoid puts all high scores within a thousandth of each other, so no error in them shows their order.

use trtbench_protocol::job::Head;

use super::assessment::Finding;
use super::criteria::TIE_WIDTH;
use super::pair::{Pair, is_probability};

/// Logits that are closer than this may change places at any tolerance.
const MIN_GAP: f64 = 1.0;
/// A sigmoid in FP32 does not resolve a probability that is nearer to 0 or 1 than this.
const SIGMOID_RESOLUTION: f64 = 1e-6;
/// Rounding may move probabilities by this many tolerances, and so tie them. With the default tolerances,
/// that is more than a step of FP16, BF16 or INT8.
const ROUNDING_STEP: f64 = 0.1;

struct Scores {
    found: f64,
    expected: f64,
}

/// Accumulates the scores of all items.
pub struct ItemOrder {
    after_sigmoid: bool,
    items: Vec<Scores>,
}

impl ItemOrder {
    /// Returns `None` after a softmax, where an item has no score of its own.
    pub fn new(head: Head) -> Option<Self> {
        let after_sigmoid = head == Head::Sigmoid;
        (after_sigmoid || head == Head::Logits).then(|| Self { after_sigmoid, items: Vec::new() })
    }

    pub fn add(&mut self, pair: &Pair) {
        if pair.shape.iter().skip(1).any(|&length| length != 1) {
            return;
        }
        for (&found, &expected) in pair.found.iter().zip(&pair.expected) {
            if found.is_finite() && expected.is_finite() {
                self.items.push(Scores { found, expected });
            }
        }
    }

    /// Judges the widest gap that is lost, relative to the size of the logits.
    pub fn finding(&self, tolerance: f64) -> Option<Finding> {
        let expected = self.items.iter().map(|item| item.expected);
        if self.after_sigmoid && !expected.clone().all(|score| is_probability(&score)) {
            return None;
        }
        let gap = self.widest_lost_gap(tolerance);
        let squared_norm: f64 = expected.map(|score| self.logit(score).powi(2)).sum();
        let size = (squared_norm / self.items.len() as f64).sqrt();
        let what = format!(
            "swaps or ties two items whose logits are {gap:.2} apart in the reference, where a typical logit is {size:.2}: a gap of"
        );
        (gap > MIN_GAP).then(|| Finding::new(&what, gap / size, TIE_WIDTH, tolerance))
    }

    /// The widest gap between the reference's logits of two items that are now swapped or tied.
    fn widest_lost_gap(&self, tolerance: f64) -> f64 {
        let step = if self.after_sigmoid { ROUNDING_STEP * tolerance } else { 0.0 };
        let mut items: Vec<&Scores> = self.items.iter().collect();
        items.sort_by(|a, b| a.found.total_cmp(&b.found).then(a.expected.total_cmp(&b.expected)));
        let mut highest_below = f64::NEG_INFINITY;
        let mut widest = 0.0_f64;
        for tied in items.chunk_by(|a, b| a.found == b.found) {
            let lowest = tied[0].expected;
            let highest = tied[tied.len() - 1].expected;
            if tied.iter().any(|item| (item.found - item.expected).abs() > step) {
                widest = widest.max(self.logit(highest) - self.logit(lowest));
            }
            widest = widest.max(self.logit(highest_below) - self.logit(lowest));
            highest_below = highest_below.max(highest);
        }
        widest
    }

    fn logit(&self, score: f64) -> f64 {
        if !self.after_sigmoid {
            return score;
        }
        let probability = score.clamp(SIGMOID_RESOLUTION, 1.0 - SIGMOID_RESOLUTION);
        (probability / (1.0 - probability)).ln()
    }
}
