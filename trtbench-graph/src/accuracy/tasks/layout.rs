//! Works out how a detector's output lays out its boxes, and reads the detections from it.

use std::fmt::Display;

use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::tensor::Tensor;

use super::average_precision::Object;
use super::scorer::argmax;
use crate::accuracy::judge::is_probability;

// These three thresholds are the ones with which detectors are usually validated.
const MIN_SCORE: f64 = 0.001;
const NMS_IOU: f64 = 0.7;
const MAX_DETECTIONS: usize = 300;

/// A detector's number of anchors is at least this many times the number of values in each anchor.
const ANCHORS_PER_VALUE: usize = 4;

/// The arrangement of the boxes in one item of a detector's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// `[4 + classes, anchors]`: each anchor has a centre, a size, and a score for each class.
    AnchorsLast,
    /// `[anchors, 4 + classes]`: the transpose of `AnchorsLast`.
    AnchorsFirst,
    /// `[boxes, 6]`: each box has two corners, a score and a class, and NMS is not needed.
    EndToEnd,
}

/// A detector's output for one image, as a matrix.
pub struct DetectorOutput {
    values: Vec<f64>,
    rows: usize,
    columns: usize,
}

impl DetectorOutput {
    pub fn new(item: &Tensor) -> Result<Self> {
        match item.shape[..] {
            [1, rows, columns] | [rows, columns] => {
                Ok(Self { values: item.to_f64(), rows, columns })
            }
            _ => Err(unknown_layout(&item.shape)),
        }
    }

    fn box_count(&self, layout: Layout) -> usize {
        if layout == Layout::AnchorsLast { self.columns } else { self.rows }
    }

    fn values_per_box(&self, layout: Layout) -> usize {
        if layout == Layout::AnchorsLast { self.rows } else { self.columns }
    }

    fn box_values(&self, layout: Layout, index: usize) -> Vec<f64> {
        if layout == Layout::AnchorsLast {
            (0..self.rows).map(|row| self.values[row * self.columns + index]).collect()
        } else {
            self.values[index * self.columns..][..self.columns].to_vec()
        }
    }

    /// Yields the values of each box.
    fn boxes(&self, layout: Layout) -> impl Iterator<Item = Vec<f64>> {
        (0..self.box_count(layout)).map(move |index| self.box_values(layout, index))
    }

    /// The boxes whose fifth value, which is a score, is above zero.
    fn scored_boxes(&self, layout: Layout) -> Vec<Vec<f64>> {
        self.boxes(layout).filter(|values| values[4] > 0.0).collect()
    }

    /// The number of classes that the model has, if the layout shows it.
    pub fn class_count(&self, layout: Layout) -> Option<usize> {
        (layout != Layout::EndToEnd).then(|| self.values_per_box(layout).saturating_sub(4))
    }

    /// Whether the values make sense in a layout.
    fn fits(&self, layout: Layout) -> bool {
        if layout == Layout::EndToEnd {
            return self.fits_end_to_end();
        }
        self.values_per_box(layout) > 4
            && self.boxes(layout).all(|values| values[4..].iter().all(is_probability))
            && !(layout == Layout::AnchorsFirst && self.is_unsupported_table())
    }

    fn fits_end_to_end(&self) -> bool {
        if self.columns != 6 {
            return false;
        }
        // Padding may be all -1, so the score has no lower bound.
        let has_score_and_class = |values: Vec<f64>| values[4] <= 1.0 && values[5].fract() == 0.0;
        if !self.boxes(Layout::EndToEnd).all(has_score_and_class) {
            return false;
        }
        // A box may be clipped to nothing at the picture's edge, so a quarter of them may be empty.
        let boxes = self.scored_boxes(Layout::EndToEnd);
        let empty = boxes.iter().filter(|values| values[2] <= values[0] || values[3] <= values[1]);
        4 * empty.count() <= boxes.len()
    }

    /// Recognises two kinds of table that would pass for anchors with a few classes. One has two
    /// corners and a score. The other has a class and a score before corners from 0 to 1.
    fn is_unsupported_table(&self) -> bool {
        if !(5..=7).contains(&self.columns) {
            return false;
        }
        let is_table_row = |values: &Vec<f64>| match values[..] {
            [left, top, right, bottom, _] => right > left && bottom > top,
            _ => values[0].fract() == 0.0 && values[2..].iter().all(|&value| value <= 1.0),
        };
        let boxes = self.scored_boxes(Layout::AnchorsFirst);
        !boxes.is_empty() && boxes.iter().all(is_table_row)
    }

    /// Works out the layout. Returns `None` if the output holds no box from which to tell.
    pub fn layout(&self) -> Result<Option<Layout>> {
        let mut fitting = vec![Layout::EndToEnd, Layout::AnchorsLast, Layout::AnchorsFirst];
        fitting.retain(|&layout| self.fits(layout));
        let with_boxes: Vec<Layout> =
            fitting.iter().copied().filter(|&layout| self.has_box(layout)).collect();
        let layout = match with_boxes[..] {
            [] if self.is_empty_result(&fitting) => return Ok(None),
            [only] => Some(only),
            [Layout::EndToEnd, ..] => Some(Layout::EndToEnd),
            _ => with_boxes.into_iter().find(|&layout| self.has_many_anchors(layout)),
        };
        match layout {
            Some(layout) => Ok(Some(layout)),
            None => Err(unknown_layout(format_args!("{}x{}", self.rows, self.columns))),
        }
    }

    fn has_box(&self, layout: Layout) -> bool {
        self.candidates(layout).any(|object| object.bbox[2] > 0.0 && object.bbox[3] > 0.0)
    }

    fn has_many_anchors(&self, layout: Layout) -> bool {
        self.box_count(layout) >= ANCHORS_PER_VALUE * self.values_per_box(layout)
    }

    /// Whether an output with no box in any `fitting` layout means that nothing was detected.
    fn is_empty_result(&self, fitting: &[Layout]) -> bool {
        // A few boxes above many rows of zeros fit any layout once they are transposed. So a layout
        // with far more values in each box than it has boxes is not believed.
        let is_plausible = |&layout: &Layout| {
            let box_count = self.box_count(layout);
            layout == Layout::EndToEnd
                || box_count < 5
                || self.values_per_box(layout) < ANCHORS_PER_VALUE * box_count
        };
        let is_all_padding = self.values.iter().all(|&value| value <= 0.0);
        fitting.iter().any(is_plausible) || (!fitting.is_empty() && is_all_padding)
    }

    /// Yields the boxes whose score is high enough to count, before NMS.
    fn candidates(&self, layout: Layout) -> impl Iterator<Item = Object> {
        let decode = if layout == Layout::EndToEnd { decode_corners } else { decode_anchor };
        let objects = self.boxes(layout).map(move |values| decode(&values));
        objects.filter(|object| object.score >= MIN_SCORE)
    }

    /// Returns the detections by descending score. Anchors go through non-maximum suppression (NMS)
    /// within each class.
    pub fn detections(&self, layout: Layout) -> Vec<Object> {
        let mut candidates: Vec<Object> = self.candidates(layout).collect();
        candidates.sort_by(|first, second| second.score.total_cmp(&first.score));
        if layout == Layout::EndToEnd {
            return candidates;
        }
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
}

/// Reads a box that is given as two corners, a score and a class.
fn decode_corners(values: &[f64]) -> Object {
    let [left, top, right, bottom, score, class] = std::array::from_fn(|index| values[index]);
    let bbox = [left, top, right - left, bottom - top];
    Object { class: class as usize, score, bbox, is_crowd: false }
}

/// Reads an anchor that is given as a centre, a size and class scores. Only its best class counts.
fn decode_anchor(values: &[f64]) -> Object {
    let [centre_x, centre_y, width, height] = std::array::from_fn(|index| values[index]);
    let bbox = [centre_x - width / 2.0, centre_y - height / 2.0, width, height];
    let scores = &values[4..];
    let class = argmax(scores);
    Object { class, score: scores[class], bbox, is_crowd: false }
}

fn unknown_layout(item_shape: impl Display) -> Error {
    error!(
        "the layout of the boxes is not recognised. One item has the shape {item_shape}, but mAP needs \
         either [4 + classes, anchors] or its transpose, with scores from 0 to 1, or [boxes, 6] with \
         two corners, a score and a class"
    )
}
