//! Computes mean average precision (mAP) as the COCO benchmark defines it for boxes of all sizes.

use std::collections::BTreeMap;

/// Only this many detections of one class count in one image.
const MAX_DETECTIONS_PER_CLASS: usize = 100;
/// Precision is sampled at the recalls 0, 0.01, and so on up to 1.
const RECALL_POINTS: usize = 101;
/// The IoU thresholds are 0.5, 0.55, and so on up to 0.95.
const IOU_THRESHOLDS: usize = 10;

/// A box that a model detected, or that a label file lists.
#[derive(Clone)]
pub struct Object {
    pub class: usize,
    pub score: f64,
    /// The left edge, the top edge, the width and the height.
    pub bbox: [f64; 4],
    /// Whether the box is labelled as a crowd, in which detections are neither right nor wrong.
    pub is_crowd: bool,
}

impl Object {
    /// Scales the box and then shifts it. Each argument holds a value for x and one for y.
    pub fn transform(&mut self, (scale_x, scale_y): (f64, f64), (shift_x, shift_y): (f64, f64)) {
        let [left, top, width, height] = self.bbox;
        self.bbox =
            [left * scale_x + shift_x, top * scale_y + shift_y, width * scale_x, height * scale_y];
    }

    fn area(&self) -> f64 {
        self.bbox[2] * self.bbox[3]
    }

    /// The length that two boxes share along the x axis (0) or the y axis (1).
    fn shared_length(&self, other: &Self, axis: usize) -> f64 {
        let end_of = |object: &Self| object.bbox[axis] + object.bbox[axis + 2];
        let start = self.bbox[axis].max(other.bbox[axis]);
        let end = end_of(self).min(end_of(other));
        (end - start).max(0.0)
    }

    /// The intersection over union. If `other` is a crowd, this box's own area replaces the union.
    pub fn iou(&self, other: &Self) -> f64 {
        let intersection = self.shared_length(other, 0) * self.shared_length(other, 1);
        let union =
            if other.is_crowd { self.area() } else { self.area() + other.area() - intersection };
        if intersection > 0.0 { intersection / union } else { 0.0 }
    }
}

/// The detections of one image that COCO counts: the first hundred of each class.
pub fn counted_detections(detections: &[Object]) -> Vec<&Object> {
    let mut class_counts = BTreeMap::<usize, usize>::new();
    let mut counted = Vec::new();
    for detection in detections {
        let count = class_counts.entry(detection.class).or_default();
        *count += 1;
        if *count <= MAX_DETECTIONS_PER_CLASS {
            counted.push(detection);
        }
    }
    counted
}

/// A set of IoU thresholds, with one bit for each.
#[derive(Clone, Copy, Default)]
struct ThresholdSet(u16);

impl ThresholdSet {
    fn insert(&mut self, threshold: usize) {
        self.0 |= 1 << threshold;
    }

    fn contains(self, threshold: usize) -> bool {
        self.0 & (1 << threshold) != 0
    }
}

/// The result of matching one detection with the ground truth.
#[derive(Default)]
struct MatchedDetection {
    score: f32,
    /// The thresholds at which the detection is a true positive.
    correct: ThresholdSet,
    /// The thresholds at which the detection lies in a crowd, and so does not count.
    ignored: ThresholdSet,
}

#[derive(Default)]
struct ClassResults {
    /// The number of ground-truth objects, without crowds.
    object_count: usize,
    detections: Vec<MatchedDetection>,
}

/// The mean average precision over all classes.
pub struct MeanAveragePrecision {
    /// The mAP at an IoU threshold of 0.5.
    pub at_50: f64,
    /// The mAP averaged over the IoU thresholds from 0.5 to 0.95.
    pub overall: f64,
}

/// Accumulates the matches of one image after another. It keeps eight bytes for each detection.
#[derive(Default)]
pub struct MapAccumulator {
    classes: BTreeMap<usize, ClassResults>,
}

impl MapAccumulator {
    /// Adds one image. The detections must be sorted by descending score.
    pub fn add(&mut self, detections: &[Object], truth: &[Object]) {
        for object in truth.iter().filter(|object| !object.is_crowd) {
            self.classes.entry(object.class).or_default().object_count += 1;
        }
        let mut claimed = vec![ThresholdSet::default(); truth.len()];
        for detection in counted_detections(detections) {
            let matched = match_detection(detection, truth, &mut claimed);
            self.classes.entry(detection.class).or_default().detections.push(matched);
        }
    }

    /// The mAP of the images so far, or `None` if their ground truth holds no object.
    pub fn map(&mut self) -> Option<MeanAveragePrecision> {
        let mut classes: Vec<&mut ClassResults> =
            self.classes.values_mut().filter(|class| class.object_count > 0).collect();
        if classes.is_empty() {
            return None;
        }
        for class in &mut classes {
            class.detections.sort_by(|first, second| second.score.total_cmp(&first.score));
        }
        let mean_at = |threshold: usize| {
            let sum: f64 = classes.iter().map(|class| class.average_precision(threshold)).sum();
            sum / classes.len() as f64
        };
        let sum: f64 = (0..IOU_THRESHOLDS).map(mean_at).sum();
        Some(MeanAveragePrecision { at_50: mean_at(0), overall: sum / IOU_THRESHOLDS as f64 })
    }
}

/// At each IoU threshold, lets a detection claim the unclaimed object of its class that it overlaps
/// most. `claimed` holds, for each object in `truth`, the thresholds at which it is already claimed.
fn match_detection(
    detection: &Object,
    truth: &[Object],
    claimed: &mut [ThresholdSet],
) -> MatchedDetection {
    let overlaps: Vec<(usize, f64)> = (0..truth.len())
        .filter(|&index| truth[index].class == detection.class)
        .map(|index| (index, detection.iou(&truth[index])))
        .collect();
    let mut matched = MatchedDetection { score: detection.score as f32, ..Default::default() };
    for threshold in 0..IOU_THRESHOLDS {
        let min_iou = 0.5 + 0.05 * threshold as f64;
        let mut overlapping = overlaps.iter().copied().filter(|&(_, iou)| iou >= min_iou);
        let best = overlapping
            .clone()
            .filter(|&(index, _)| !truth[index].is_crowd && !claimed[index].contains(threshold))
            .max_by(|(_, first), (_, second)| first.total_cmp(second));
        if let Some((index, _)) = best {
            claimed[index].insert(threshold);
            matched.correct.insert(threshold);
        } else if overlapping.any(|(index, _)| truth[index].is_crowd) {
            matched.ignored.insert(threshold);
        }
    }
    matched
}

impl ClassResults {
    fn average_precision(&self, threshold: usize) -> f64 {
        // Each recall point gets the best precision at that recall or at any higher recall.
        let mut best_precisions = [0.0_f64; RECALL_POINTS];
        let mut true_positives = 0_usize;
        let counted = self.detections.iter().filter(|matched| !matched.ignored.contains(threshold));
        for (rank, matched) in counted.enumerate() {
            if !matched.correct.contains(threshold) {
                continue;
            }
            true_positives += 1;
            let precision = true_positives as f64 / (rank + 1) as f64;
            let recall = true_positives as f64 / self.object_count as f64;
            for point in (0..RECALL_POINTS).take_while(|&point| point as f64 * 0.01 <= recall) {
                best_precisions[point] = best_precisions[point].max(precision);
            }
        }
        best_precisions.iter().sum::<f64>() / RECALL_POINTS as f64
    }
}
