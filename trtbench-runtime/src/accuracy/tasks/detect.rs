//! Reads detections from a YOLOv8-style output, and scores them.

use super::coco::{self, Object};
use super::{Metrics, Scorer};
use crate::error::{Result, bail};
use crate::tensor::Tensor;

/// The thresholds with which detectors are usually validated.
const LOWEST_SCORE: f64 = 0.001;
const OVERLAP: f64 = 0.7;
const MOST: usize = 300;
/// The reference's detections from this score on stand in for labels.
const CONFIDENT: f64 = 0.25;

/// Each list has the objects of one image an item.
pub struct Boxes {
    labels: Option<Vec<Vec<Object>>>,
    found: Vec<Vec<Object>>,
    expected: Vec<Vec<Object>>,
}

impl Boxes {
    pub fn new(labels: Option<Vec<Vec<Object>>>) -> Self {
        Self { labels, found: Vec::new(), expected: Vec::new() }
    }
}

impl Scorer for Boxes {
    fn add(&mut self, found: &Tensor, expected: &Tensor) -> Result<()> {
        self.found.push(detections(found)?);
        self.expected.push(detections(expected)?);
        Ok(())
    }

    fn metrics(&self) -> Metrics {
        let confident = |objects: &Vec<Object>| {
            objects.iter().filter(|it| it.score >= CONFIDENT).cloned().collect()
        };
        let agreed: Vec<Vec<Object>> = self.expected.iter().map(confident).collect();
        let labelled = self.labels.iter().flat_map(|labels| {
            [("", "", &self.found, labels), ("reference_", "", &self.expected, labels)]
        });
        let mut metrics = Metrics::new();
        for (prefix, suffix, found, truth) in
            labelled.chain([("", "_agreement", &self.found, &agreed)])
        {
            if let Some((at_half, overall)) = coco::mean_average_precision(found, truth) {
                metrics.extend([
                    (format!("{prefix}map50{suffix}"), at_half),
                    (format!("{prefix}map{suffix}"), overall),
                ]);
            }
        }
        metrics
    }
}

/// The best class of each anchor, after non-maximum suppression within each class.
fn detections(item: &Tensor) -> Result<Vec<Object>> {
    let [1, rows @ (5..), anchors] = item.shape[..] else {
        bail!(
            "mAP needs a first output of shape [batch, 4 + classes, anchors], and an item of it has {}",
            item.shape
        );
    };
    let values = item.to_f64();
    let object = |anchor: usize| {
        let at = |row: usize| values[row * anchors + anchor];
        let best = (4..rows).fold(4, |best, row| if at(row) > at(best) { row } else { best });
        Object {
            class: best - 4,
            score: at(best),
            area: [at(0) - at(2) / 2.0, at(1) - at(3) / 2.0, at(2), at(3)],
            crowd: false,
        }
    };
    let mut candidates: Vec<Object> =
        (0..anchors).map(object).filter(|object| object.score >= LOWEST_SCORE).collect();
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept: Vec<Object> = Vec::new();
    for candidate in candidates {
        if kept.len() < MOST
            && !kept.iter().any(|it| it.class == candidate.class && candidate.overlap(it) > OVERLAP)
        {
            kept.push(candidate);
        }
    }
    Ok(kept)
}
