//! The ways in which a detector scores its boxes, and the detections that follow from each.

use super::boxes::BoxFormat;
use super::rows::Rows;
use crate::accuracy::judge::argmax;
use crate::accuracy::tasks::average_precision::Object;

// These three thresholds are the ones with which detectors are usually validated.
pub const MIN_SCORE: f64 = 0.001;
const NMS_IOU: f64 = 0.7;
const MAX_DETECTIONS: usize = 300;

/// What the values after a box's coordinates are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scoring {
    /// A score and a class. The model has already chosen its detections.
    Listed,
    /// A probability for each class, as in YOLOv8.
    Probabilities,
    /// The probability of any object, and then one for each class, as in YOLOv5 and YOLOX.
    Objectness,
    /// Probabilities that add up to 1, of which the first is that of the background.
    BackgroundFirst,
    /// Probabilities that add up to 1, of which the last is that of the background.
    BackgroundLast,
    /// The logits of a softmax whose last class is "nothing", as in DETR.
    Softmax,
    /// The logit of a sigmoid for each class, as in RT-DETR and RF-DETR.
    Sigmoid,
}

impl Scoring {
    /// The number of classes, where each box has `score_count` values after its coordinates.
    pub fn class_count(self, score_count: usize) -> Option<usize> {
        match self {
            Self::Listed => None,
            Self::Probabilities | Self::Sigmoid => Some(score_count),
            _ => Some(score_count - 1),
        }
    }

    /// The classes that a row may be detected as, with their scores, if those are high enough to count.
    pub fn classes(self, row: &[f64]) -> Vec<(usize, f64)> {
        let values = &row[4..];
        let but_last = &values[..values.len() - 1];
        let mut classes = match self {
            // Padding may have the class -1.
            Self::Listed if values[1] < 0.0 => Vec::new(),
            Self::Listed => vec![(values[1] as usize, values[0])],
            Self::Probabilities => vec![best(values)],
            Self::BackgroundFirst => vec![best(&values[1..])],
            Self::BackgroundLast => vec![best(but_last)],
            Self::Objectness => {
                let (class, score) = best(&values[1..]);
                vec![(class, values[0] * score)]
            }
            Self::Softmax => {
                let (class, logit) = best(but_last);
                vec![(class, 1.0 / values.iter().map(|other| (other - logit).exp()).sum::<f64>())]
            }
            Self::Sigmoid => {
                values.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).enumerate().collect()
            }
        };
        classes.retain(|&(_, score)| score >= MIN_SCORE);
        classes
    }

    pub fn detects(self, row: &[f64]) -> bool {
        !self.classes(row).is_empty()
    }

    /// Returns the detections by descending score, chosen as such a model's own evaluation does.
    pub fn detections(self, rows: &Rows, format: BoxFormat) -> Vec<Object> {
        let mut objects = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            for (class, score) in self.classes(row) {
                objects.push(Object {
                    class,
                    score,
                    bbox: format.decode(row, index),
                    is_crowd: false,
                });
            }
        }
        objects.sort_by(|first, second| second.score.total_cmp(&first.score));
        match self {
            Self::Listed | Self::Softmax => objects,
            Self::Sigmoid => {
                objects.truncate(rows.count().min(MAX_DETECTIONS));
                objects
            }
            _ => suppress_overlaps(objects),
        }
    }
}

/// The index and the value of the highest score.
pub fn best(scores: &[f64]) -> (usize, f64) {
    let index = argmax(scores);
    (index, scores[index])
}

/// Whether a row ends with a score and a class. Padding may be -1, so neither has a lower bound.
pub fn has_score_and_class(row: &[f64]) -> bool {
    row.len() == 6 && row[4] <= 1.0 && row[5].fract() == 0.0
}

/// Applies non-maximum suppression (NMS) within each class, to boxes sorted by descending score.
fn suppress_overlaps(candidates: Vec<Object>) -> Vec<Object> {
    let mut kept: Vec<Object> = Vec::new();
    for candidate in candidates {
        if kept.len() == MAX_DETECTIONS {
            break;
        }
        let is_suppressed = kept
            .iter()
            .any(|better| better.class == candidate.class && candidate.iou(better) > NMS_IOU);
        if !is_suppressed {
            kept.push(candidate);
        }
    }
    kept
}
