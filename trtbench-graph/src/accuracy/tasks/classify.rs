//! Scores a classifier by top-1 and top-5: as agreement with the reference's best class, and as
//! accuracy on the labels.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::{DType, Tensor};

use super::scorer::{
    COLLAPSE_SHARE, Item, Metrics, Scorer, TaskResult, collapse_on_labels, long_axis_count,
};
use crate::accuracy::judge::argmax;
use crate::accuracy::judge::tiers::MASK_THRESHOLD;

/// Two scores are nearly tied when they are within this many standard deviations of each other.
const TIE_WIDTH: f64 = 0.05;
/// With fewer items, two near ties would be enough to look like a collapse.
const MIN_ITEMS_FOR_COLLAPSE: usize = 4;

pub struct ClassificationScorer {
    /// The true class of each item, if the user gave labels.
    labels: Option<Vec<usize>>,
    item_count: usize,
    /// The number of items that each metric counts as correct.
    correct_counts: Metrics,
    /// The number of items whose best class is not the reference's, with no near tie to explain it.
    changed_count: usize,
}

impl ClassificationScorer {
    pub fn new(labels: Option<Vec<usize>>) -> Self {
        Self { labels, item_count: 0, correct_counts: Metrics::new(), changed_count: 0 }
    }

    /// Counts whether `class` is in the top 1 and the top 5 of `scores`, for the two named metrics.
    fn count(&mut self, [top1, top5]: [&str; 2], scores: &[f64], class: usize) {
        let rank = rank_of(class, scores);
        for (metric, top) in [(top1, 1), (top5, 5)] {
            let is_correct = rank.is_some_and(|rank| rank < top);
            *self.correct_counts.entry(metric.to_owned()).or_default() += f64::from(is_correct);
        }
    }

    fn describe_collapse(&self, metrics: &Metrics) -> Option<String> {
        let changed = self.changed_count;
        let items = self.item_count;
        if items < MIN_ITEMS_FOR_COLLAPSE {
            return None;
        }
        if changed > 1
            && let Some(collapse) = collapse_on_labels(metrics, "top1")
        {
            return Some(collapse);
        }
        (changed as f64 > COLLAPSE_SHARE * items as f64)
            .then(|| format!("top1 differs from the reference's in {changed} of {items} items"))
    }
}

impl Scorer for ClassificationScorer {
    fn add(&mut self, item: &Item) -> Result<()> {
        check_holds_scores(&item.found)?;
        let found = item.found.to_f64();
        let expected = item.expected.to_f64();

        let reference_class = argmax(&expected);
        let margin = expected[reference_class] - expected[argmax(&found)];
        if margin > TIE_WIDTH * standard_deviation(&expected) {
            self.changed_count += 1;
        }
        self.count(["top1_agreement", "top5_agreement"], &found, reference_class);

        if let Some(labels) = &self.labels
            && let Some(&label) = labels.get(self.item_count)
        {
            if label >= found.len() {
                bail!(
                    "there is a label {label}, but the model has {} classes", found.len();
                    "count the classes from 0"
                );
            }
            self.count(["top1", "top5"], &found, label);
            self.count(["reference_top1", "reference_top5"], &expected, label);
        }
        self.item_count += 1;
        Ok(())
    }

    fn drop_next_label(&mut self) {
        if let Some(labels) = &mut self.labels {
            labels.remove(self.item_count);
        }
    }

    fn finish(&mut self) -> TaskResult {
        let mut metrics = self.correct_counts.clone();
        for value in metrics.values_mut() {
            *value /= self.item_count as f64;
        }
        TaskResult { collapsed: self.describe_collapse(&metrics), metrics }
    }
}

/// Refuses an item that is not a vector with one score for each class.
fn check_holds_scores(item: &Tensor) -> Result<()> {
    if long_axis_count(item) != 1 || item.data.is_empty() {
        bail!(
            "top-1 needs one score for each class, but one item of the output has the shape {}",
            item.shape
        );
    }
    if matches!(item.dtype, DType::Int32 | DType::Int64) {
        bail!(
            "top-1 needs one score for each class, but the output holds whole numbers, which look like class numbers"
        );
    }
    Ok(())
}

/// The number of classes that rank above `class`, or `None` if its score is NaN. Equal scores rank
/// by their position, as in an argmax.
fn rank_of(class: usize, scores: &[f64]) -> Option<usize> {
    let own_score = scores[class];
    if own_score.is_nan() {
        return None;
    }
    let earlier = scores[..class].iter().filter(|&&score| score >= own_score).count();
    let later = scores[class..].iter().filter(|&&score| score > own_score).count();
    Some(earlier + later)
}

/// The standard deviation of the scores that are not masked.
fn standard_deviation(scores: &[f64]) -> f64 {
    let unmasked: Vec<f64> =
        scores.iter().copied().filter(|&score| score > MASK_THRESHOLD).collect();
    let count = unmasked.len() as f64;
    let mean = unmasked.iter().sum::<f64>() / count;
    let variance = unmasked.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / count;
    variance.sqrt()
}
