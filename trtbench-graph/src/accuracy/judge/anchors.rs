//! Recognises a detector's raw output, which has a box and some scores for each of many anchors.
//! Nearly all anchors are empty, and they must not hide an error in the few that hold an object.

use super::pair::is_probability;

/// An anchor with at least this score holds an object.
const CONFIDENT_SCORE: f64 = 0.25;
const MIN_ANCHORS: usize = 100;
/// The first channels of an anchor hold its box: the centre's x and y, the width and the height.
const BOX_CHANNELS: usize = 4;

/// The layout of a detector's raw output.
#[derive(Clone, Copy)]
pub struct Anchors {
    anchor_count: usize,
    /// The number of values for each anchor: those of the box, then the scores.
    channel_count: usize,
    /// Whether the anchors run along the last axis.
    anchors_last: bool,
}

/// The sums from which the relative error of the confident boxes is computed.
#[derive(Clone, Copy, Default)]
pub struct BoxError {
    pub squared_error: f64,
    /// The sum of the squared widths and heights of the reference's boxes.
    pub squared_size: f64,
}

impl Anchors {
    /// Returns the layout, if the shape has room for a box and scores for each of many anchors.
    pub fn of(shape: &[usize]) -> Option<Self> {
        let ([_, rows, columns] | [rows, columns]) = *shape else { return None };
        let anchor_count = rows.max(columns);
        let channel_count = rows.min(columns);
        if channel_count <= BOX_CHANNELS || anchor_count < MIN_ANCHORS {
            return None;
        }
        Some(Self { anchor_count, channel_count, anchors_last: columns > rows })
    }

    /// Whether the values look like boxes followed by scores that are mostly low.
    pub fn detect(values: &[f64], shape: &[usize]) -> bool {
        let Some(layout) = Self::of(shape) else { return false };
        let channel_count = layout.channel_count;
        let mut box_sums = [0.0; BOX_CHANNELS];
        let mut score_sum = 0.0;
        for (index, value) in values.iter().enumerate() {
            if !layout.is_score(index) {
                box_sums[layout.channel(index)] += value;
            } else if is_probability(value) {
                score_sum += value;
            } else {
                return false;
            }
        }
        let per_anchor = |sum: f64| sum * channel_count as f64 / values.len() as f64;
        let mean_score = per_anchor(score_sum) / (channel_count - BOX_CHANNELS) as f64;
        let box_means = box_sums.map(per_anchor);
        box_means.iter().all(|&mean| mean > 0.02 && mean > 10.0 * mean_score)
    }

    /// The channel of the value at `index` in the flattened tensor.
    fn channel(self, index: usize) -> usize {
        if self.anchors_last {
            index / self.anchor_count % self.channel_count
        } else {
            index % self.channel_count
        }
    }

    /// The index of an anchor's channel within one flattened batch item.
    fn index(self, anchor: usize, channel: usize) -> usize {
        if self.anchors_last {
            channel * self.anchor_count + anchor
        } else {
            anchor * self.channel_count + channel
        }
    }

    pub fn is_score(self, index: usize) -> bool {
        self.channel(index) >= BOX_CHANNELS
    }

    /// Sums the errors of the boxes of those anchors that are confident in the reference.
    pub fn box_error(self, found: &[f64], expected: &[f64]) -> BoxError {
        let mut total = BoxError::default();
        let item_length = self.anchor_count * self.channel_count;
        for (found, expected) in found.chunks(item_length).zip(expected.chunks(item_length)) {
            for anchor in 0..self.anchor_count {
                let found_at = |channel| found[self.index(anchor, channel)];
                let expected_at = |channel| expected[self.index(anchor, channel)];
                let mut scores = (BOX_CHANNELS..self.channel_count).map(expected_at);
                if !scores.any(|score| score >= CONFIDENT_SCORE) {
                    continue;
                }
                let errors =
                    (0..BOX_CHANNELS).map(|channel| found_at(channel) - expected_at(channel));
                total.squared_error += errors.map(|error| error.powi(2)).sum::<f64>();
                total.squared_size += expected_at(2).powi(2) + expected_at(3).powi(2);
            }
        }
        total
    }
}
