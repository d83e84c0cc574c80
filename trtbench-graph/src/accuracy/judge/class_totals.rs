//! Finds scores that give a class far more or less often than the reference does.
//!
//! Quantising moves single rows far, as when a detector finds an object with another query, so it needs a
//! wide tolerance. But it hardly changes a class's total over all rows, whereas a fault that loses half
//! of the detections does, within that tolerance.

use super::assessment::Finding;
use super::offsets::Rows;
use super::pair::{Pair, argmax};

/// A row in which one class has this probability on both sides counts wholly for that class. The small
/// remainders of many rows of background would otherwise add up to answers.
const CERTAIN: f64 = 0.9;
/// Up to this share, the other measures judge. Rounding alone moves more than a tight tolerance.
const MIN_MOVED_SHARE: f64 = 0.25;
/// The share is of at least this many answers, so that a single changed one does not fail.
const MIN_ANSWERS: f64 = 4.0;
/// One class may gain or lose this share of its total.
const MAX_CLASS_CHANGE: f64 = 0.5;
/// A class's total counts as at least this, so that a doubtful answer may go and a confident one may not.
const MIN_CLASS_TOTAL: f64 = 1.5;
/// It also counts as at least this share of all answers, since among many, some rare class changes by chance.
const MIN_CLASS_SHARE: f64 = 0.04;

/// Each class's sums over all rows of one output.
#[derive(Default)]
pub struct ClassTotals {
    /// Whether each class has a sigmoid of its own, so that a row may have any number of classes.
    are_independent: bool,
    /// The sums of the probabilities.
    found: Vec<f64>,
    expected: Vec<f64>,
    /// The rows that a class has won from others, less those that it has lost. A row counts by the lead
    /// of its winner in the reference, so a near tie counts for nearly nothing.
    gained: Vec<f64>,
}

impl ClassTotals {
    pub fn new(are_independent: bool) -> Self {
        Self { are_independent, ..Self::default() }
    }

    pub fn add_logits(&mut self, pair: &Pair) {
        let Some(rows) = Rows::of(&pair.shape) else { return };
        // Padding has been set to zeros on both sides, which would add to the classes.
        let is_padding = |index: usize| pair.found[index] == 0.0 && pair.expected[index] == 0.0;
        for row in rows.indices(pair.expected.len()) {
            let [found, expected] = [&pair.found, &pair.expected].map(|logits| {
                let logit =
                    |index| if is_padding(index) { f64::NEG_INFINITY } else { logits[index] };
                softmax(row.clone().map(logit).collect())
            });
            if let (Some(found), Some(expected)) = (found, expected) {
                self.add_row(&found, &expected);
            }
        }
    }

    pub fn add_probabilities(&mut self, pair: &Pair) {
        let Some(rows) = Rows::of(&pair.shape) else { return };
        for row in rows.indices(pair.expected.len()) {
            let [found, expected]: [Vec<f64>; 2] =
                [&pair.found, &pair.expected].map(|all| row.clone().map(|at| all[at]).collect());
            if !found.iter().chain(&expected).all(|value| value.is_finite()) {
                continue;
            }
            if self.are_independent {
                self.add_independent_row(&found, &expected);
            } else {
                self.add_row(&found, &expected);
            }
        }
    }

    fn make_room(&mut self, class_count: usize) {
        for totals in [&mut self.found, &mut self.expected, &mut self.gained] {
            totals.resize(totals.len().max(class_count), 0.0);
        }
    }

    /// Each class competes only with its own absence, and wins the row at a probability over a half.
    /// Only such wins count, since the remainders of the other rows are far larger than after a softmax.
    fn add_independent_row(&mut self, found: &[f64], expected: &[f64]) {
        self.make_room(expected.len());
        for (class, (&found, &expected)) in found.iter().zip(expected).enumerate() {
            let lead = (2.0 * expected - 1.0).abs();
            let [new, old] = [found, expected].map(|score| if score > 0.5 { lead } else { 0.0 });
            self.found[class] += new;
            self.expected[class] += old;
            self.gained[class] += new - old;
        }
    }

    fn add_row(&mut self, found: &[f64], expected: &[f64]) {
        self.make_room(expected.len());
        let [new, old] = [found, expected].map(argmax);
        if found[old].min(expected[old]) >= CERTAIN {
            self.found[old] += 1.0;
            self.expected[old] += 1.0;
            return;
        }
        for class in 0..expected.len() {
            self.found[class] += found[class];
            self.expected[class] += expected[class];
        }
        let lead = expected[old] - expected[new];
        self.gained[new] += lead;
        self.gained[old] -= lead;
    }

    pub fn findings(&self, tolerance: f64) -> impl Iterator<Item = Finding> {
        self.moved_answers(tolerance).into_iter().chain(self.changed_class(tolerance))
    }

    /// The reference's total outside its commonest class, which is often "nothing".
    fn answers(&self) -> f64 {
        self.expected.iter().sum::<f64>() - self.expected.iter().copied().fold(0.0, f64::max)
    }

    fn moved_answers(&self, tolerance: f64) -> Option<Finding> {
        let pairs = self.found.iter().zip(&self.expected);
        let (mut lost, mut won) = (0.0, 0.0);
        for (found, expected) in pairs {
            lost += (expected - found).max(0.0);
            won += (found - expected).max(0.0);
        }
        let moved = f64::max(lost, won);
        let share = moved / self.answers().max(MIN_ANSWERS);
        let what = "gives some classes more often than the reference, and others less, by";
        (share > MIN_MOVED_SHARE).then(|| Finding::new(what, share, 1.0, tolerance))
    }

    fn changed_class(&self, tolerance: f64) -> Option<Finding> {
        let least_total = MIN_CLASS_TOTAL.max(MIN_CLASS_SHARE * self.answers());
        let pairs = self.gained.iter().zip(&self.expected);
        let changes =
            pairs.map(|(gained, total)| gained / (total + gained.max(0.0)).max(least_total));
        let (class, change) = changes.enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
        let direction = if change < 0.0 { "less" } else { "more" };
        let what = format!("gives class {class} {direction} often than the reference, by");
        (change.abs() > MAX_CLASS_CHANGE).then(|| Finding::new(&what, change.abs(), 1.0, tolerance))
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
