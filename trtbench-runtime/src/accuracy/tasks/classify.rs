//! Top-1 and top-5: as agreement with the reference's first choice, and as accuracy on labels.

use super::{Metrics, Scorer};
use crate::error::{Result, bail};
use crate::tensor::Tensor;

pub struct Classes {
    labels: Option<Vec<usize>>,
    items: usize,
    hits: Metrics,
}

impl Classes {
    pub fn new(labels: Option<Vec<usize>>) -> Self {
        Self { labels, items: 0, hits: Metrics::new() }
    }

    fn count(&mut self, prefix: &str, suffix: &str, scores: &[f64], class: usize) {
        // Equal scores rank by their position, as in an argmax. NaN never wins.
        let ahead = scores
            .iter()
            .enumerate()
            .filter(|&(at, &score)| score > scores[class] || score == scores[class] && at < class)
            .count();
        for top in [1, 5] {
            *self.hits.entry(format!("{prefix}top{top}{suffix}")).or_default() +=
                f64::from(ahead < top && !scores[class].is_nan());
        }
    }
}

impl Scorer for Classes {
    fn add(&mut self, found: &Tensor, expected: &Tensor) -> Result<()> {
        if found.shape.iter().filter(|&&size| size > 1).count() != 1 || found.data.is_empty() {
            bail!(
                "top-1 needs one score for each class, and an item of the first output has the shape {}",
                found.shape
            );
        }
        let (found, expected) = (found.to_f64(), expected.to_f64());
        let first = (0..expected.len())
            .fold(0, |best, at| if expected[at] > expected[best] { at } else { best });
        self.count("", "_agreement", &found, first);
        if let Some(&label) = self.labels.as_ref().and_then(|labels| labels.get(self.items)) {
            if label >= found.len() {
                bail!("there is a label {label}, but the model has {} classes", found.len(); "count the classes from 0");
            }
            self.count("", "", &found, label);
            self.count("reference_", "", &expected, label);
        }
        self.items += 1;
        Ok(())
    }

    fn metrics(&self) -> Metrics {
        self.hits.iter().map(|(name, hits)| (name.clone(), hits / self.items as f64)).collect()
    }
}
