//! Reads the detections from outputs whose layout is known.

use trtbench_protocol::tensor::TensorSet;

use super::boxes::BoxFormat;
use super::hints::Hints;
use super::rows::{Rows, Source};
use super::scores::Scoring;
use crate::accuracy::tasks::average_precision::Object;

/// A box whose coordinates are all below this is given as a share of the picture, and not in pixels.
const MAX_NORMALISED: f64 = 2.0;

/// One way to read a detector's outputs.
#[derive(Clone)]
pub struct Layout {
    source: Source,
    format: BoxFormat,
    scoring: Scoring,
    /// The number of values for each box, which start with its four coordinates.
    width: usize,
    /// The factors that turn the x and y coordinates into pixels.
    scale: (f64, f64),
}

impl Layout {
    /// `rows` are those of the item on which the layout is settled.
    pub(super) fn new(
        source: &Source,
        rows: &Rows,
        format: BoxFormat,
        scoring: Scoring,
        hints: &Hints,
    ) -> Self {
        let is_normalised = !matches!(format, BoxFormat::GridOffsets(_))
            && rows.iter().all(|row| row[..4].iter().all(|value| value.abs() < MAX_NORMALISED));
        let scale = match hints.input_size {
            Some((width, height)) if is_normalised => (width as f64, height as f64),
            _ => (1.0, 1.0),
        };
        Self { source: source.clone(), format, scoring, width: rows.width, scale }
    }

    /// The number of classes that the model has, if the layout shows it.
    pub fn class_count(&self) -> Option<usize> {
        self.scoring.class_count(self.width - 4)
    }

    /// Whether the classes may be the ids of categories. A table of anchors counts them from 0.
    pub fn may_give_ids(&self) -> bool {
        self.scoring == Scoring::Listed || matches!(self.source, Source::Separate { .. })
    }

    /// Whether two layouts take the values after a box's coordinates for the same thing.
    pub fn scores_like(&self, other: &Self) -> bool {
        self.scoring == other.scoring
    }

    /// The names of the outputs that are read.
    pub fn outputs(&self) -> &[String] {
        self.source.outputs()
    }

    /// Returns the detections by descending score, or `None` if the outputs lack this layout's shapes.
    pub fn detections(&self, outputs: &TensorSet) -> Option<Vec<Object>> {
        let rows = self.source.rows(outputs).filter(|rows| rows.width == self.width)?;
        let mut detections = self.scoring.detections(&rows, self.format);
        for detection in &mut detections {
            detection.transform(self.scale, (0.0, 0.0));
        }
        Some(detections)
    }
}
