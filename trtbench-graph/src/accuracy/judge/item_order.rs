//! Finds items that change places, in an output with one score for each item, such as a reranker's.
//!
//! A sigmoid puts all high scores within a thousandth of each other, so no error in them shows their order.

use trtbench_protocol::job::Head;

use super::assessment::Finding;
use super::criteria::TIE_WIDTH;
use super::pair::{Pair, is_probability};

/// Logits that are closer than this are tied at any tolerance.
const MIN_GAP: f64 = 1.0;
/// A sigmoid in FP32 does not resolve a probability that is nearer to 0 or 1 than this.
const SIGMOID_RESOLUTION: f64 = 1e-6;

struct ItemLogits {
    found: f64,
    expected: f64,
}

/// Accumulates the logits of all items.
#[derive(Default)]
pub struct ItemOrder(Vec<ItemLogits>);

impl ItemOrder {
    pub fn add(&mut self, pair: &Pair, head: Head) {
        if pair.shape.iter().skip(1).any(|&length| length != 1) {
            return;
        }
        for (&found, &expected) in pair.found.iter().zip(&pair.expected) {
            if let (Some(found), Some(expected)) = (logit(found, head), logit(expected, head)) {
                self.0.push(ItemLogits { found, expected });
            }
        }
    }

    /// Judges the widest gap that has been turned round, relative to the size of the logits.
    pub fn finding(&self, tolerance: f64) -> Option<Finding> {
        let gap = self.widest_reversed_gap();
        let squared_norm: f64 = self.0.iter().map(|item| item.expected.powi(2)).sum();
        let size = (squared_norm / self.0.len() as f64).sqrt();
        let what = "ranks two items the other way round, whose logits in the reference differ by";
        (gap > MIN_GAP).then(|| Finding::new(what, gap / size, TIE_WIDTH, tolerance))
    }

    /// Items with equal scores count as in order, since rounding a score may cause that.
    fn widest_reversed_gap(&self) -> f64 {
        let mut items: Vec<&ItemLogits> = self.0.iter().collect();
        items.sort_by(|a, b| a.found.total_cmp(&b.found).then(a.expected.total_cmp(&b.expected)));
        let mut highest = f64::NEG_INFINITY;
        let mut widest = 0.0_f64;
        for item in items {
            highest = highest.max(item.expected);
            widest = widest.max(highest - item.expected);
        }
        widest
    }
}

fn logit(score: f64, head: Head) -> Option<f64> {
    match head {
        Head::Logits if score.is_finite() => Some(score),
        Head::Sigmoid if is_probability(&score) => {
            let probability = score.clamp(SIGMOID_RESOLUTION, 1.0 - SIGMOID_RESOLUTION);
            Some((probability / (1.0 - probability)).ln())
        }
        _ => None,
    }
}
