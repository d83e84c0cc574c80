//! Finds logits that give a class far more or less often than the reference does.
//!
//! Quantising moves single rows far, as when a detector finds an object with another query, so it needs a
//! wide tolerance. But it hardly changes a class's total over all rows, whereas a fault that loses half
//! of the detections does, within that tolerance.

use super::assessment::Finding;
use super::offsets::Rows;
use super::pair::Pair;

/// Up to this share, the other measures judge. Rounding alone moves more than a tight tolerance.
const MIN_MOVED_SHARE: f64 = 0.25;
/// The share is of at least this many answers, so that a single changed one does not fail.
const MIN_ANSWERS: f64 = 4.0;

/// The sum of each class's probability over all rows of one output.
#[derive(Default)]
pub struct ClassTotals {
    found: Vec<f64>,
    expected: Vec<f64>,
}

impl ClassTotals {
    pub fn add(&mut self, pair: &Pair) {
        let Some(rows) = Rows::of(&pair.shape) else { return };
        for row in rows.indices(pair.expected.len()) {
            let [found, expected] = [&pair.found, &pair.expected]
                .map(|logits| softmax(row.clone().map(|index| logits[index]).collect()));
            if let (Some(found), Some(expected)) = (found, expected) {
                add_to(&mut self.found, &found);
                add_to(&mut self.expected, &expected);
            }
        }
    }

    /// Judges the probability that has moved between classes. It is relative to the answers outside the
    /// commonest class, which is often "nothing".
    pub fn finding(&self, tolerance: f64) -> Option<Finding> {
        let pairs = self.found.iter().zip(&self.expected);
        let moved = pairs.map(|(found, expected)| (found - expected).abs()).sum::<f64>() / 2.0;
        let commonest = self.expected.iter().copied().fold(0.0, f64::max);
        let answers = self.expected.iter().sum::<f64>() - commonest;
        let share = moved / answers.max(MIN_ANSWERS);
        let what = "gives some classes more often than the reference, and others less, by";
        (share > MIN_MOVED_SHARE).then(|| Finding::new(what, share, 1.0, tolerance))
    }
}

/// Returns `None` for a row that gives no probabilities, such as one with a NaN.
fn softmax(mut row: Vec<f64>) -> Option<Vec<f64>> {
    let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    for value in &mut row {
        *value = (*value - largest).exp();
    }
    let sum: f64 = row.iter().sum();
    sum.is_normal().then(|| row.iter().map(|value| value / sum).collect())
}

fn add_to(totals: &mut Vec<f64>, probabilities: &[f64]) {
    totals.resize(totals.len().max(probabilities.len()), 0.0);
    for (total, probability) in totals.iter_mut().zip(probabilities) {
        *total += probability;
    }
}
