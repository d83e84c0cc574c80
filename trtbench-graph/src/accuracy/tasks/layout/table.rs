//! Recognises a detector that has its boxes and their scores in one output, as the YOLO family has.

use trtbench_protocol::tensor::TensorSet;

use super::boxes::{BoxFormat, may_be_grid_offsets};
use super::decode::Layout;
use super::hints::Hints;
use super::rows::{Rows, Source, matrix_size};
use super::scores::{MIN_SCORE, Scoring, best, has_score_and_class};
use crate::accuracy::judge::is_probability;

/// A detector's number of anchors is at least this many times the number of values in each anchor.
const ANCHORS_PER_VALUE: usize = 4;
/// An anchor with a score this high is taken to be on an object.
const LIKELY_SCORE: f64 = 0.25;
/// On the background, an objectness score is at least this many times below the best class's score.
const BACKGROUND_RATIO: f64 = 100.0;

/// Returns the layouts of the named output, or else of the first with two axes. Returns `None` if
/// that output is no such table.
pub fn layouts(outputs: &TensorSet, hints: &Hints) -> Option<Vec<Layout>> {
    let (name, _) = outputs.iter().find(|(name, tensor)| match hints.output {
        Some(named) => named == name,
        None => matrix_size(tensor).is_some(),
    })?;
    // Mask coefficients are no probabilities, so the least that must be left out is the likeliest.
    let counts = std::iter::once(&0).chain(&hints.prototype_counts);
    let mut fitting = counts.filter_map(|&count| layouts_of(outputs, name, count, hints));
    let mut layouts = fitting.next()?;
    if !layouts.is_empty() {
        layouts.extend(fitting.flatten());
    }
    Some(layouts)
}

/// One of the two ways to turn a table.
struct Orientation {
    source: Source,
    rows: Rows,
    is_transposed: bool,
}

fn layouts_of(
    outputs: &TensorSet,
    name: &str,
    mask_coefficients: usize,
    hints: &Hints,
) -> Option<Vec<Layout>> {
    let mut fitting = Vec::new();
    let mut is_empty_list = false;
    for is_transposed in [false, true] {
        let source = Source::Table { output: name.to_owned(), is_transposed, mask_coefficients };
        let Some(rows) = source.rows(outputs) else { continue };
        if !is_transposed && is_list(&rows) {
            if rows.iter().any(|row| Scoring::Listed.detects(row)) {
                let layout =
                    Layout::new(&source, &rows, BoxFormat::Corners, Scoring::Listed, hints);
                return Some(vec![layout]);
            }
            is_empty_list = true;
        }
        let has_probabilities = rows.iter().all(|row| row[4..].iter().all(is_probability));
        if has_probabilities && (is_transposed || !is_unsupported_list(&rows)) {
            fitting.push(Orientation { source, rows, is_transposed });
        }
    }

    let with_boxes: Vec<&Orientation> = fitting.iter().filter(|turned| turned.has_box()).collect();
    let chosen = match with_boxes[..] {
        [] if is_empty_list || fitting.iter().any(Orientation::may_be_empty) => {
            return Some(Vec::new());
        }
        [only] => only,
        _ => with_boxes.into_iter().find(|turned| turned.has_many_anchors())?,
    };
    let mut layouts = Vec::new();
    for format in chosen.formats(hints) {
        for scoring in chosen.scorings() {
            layouts.push(Layout::new(&chosen.source, &chosen.rows, format, scoring, hints));
        }
    }
    (!layouts.is_empty()).then_some(layouts)
}

/// Whether each row has two corners, a score and a class.
fn is_list(rows: &Rows) -> bool {
    rows.width == 6
        && rows.iter().all(has_score_and_class)
        && BoxFormat::Corners.fits(rows, |row| row[4] > 0.0)
}

/// Recognises two kinds of list that would pass for anchors with a few classes. One has two corners
/// and a score. The other has a class and a score before corners from 0 to 1.
fn is_unsupported_list(rows: &Rows) -> bool {
    let is_list_row = |row: &[f64]| match *row {
        [left, top, right, bottom, _] => right > left && bottom > top,
        _ => row[0].fract() == 0.0 && row[2..].iter().all(|&value| value <= 1.0),
    };
    let mut scored = rows.iter().filter(|row| row[4] > 0.0).peekable();
    rows.width <= 7 && scored.peek().is_some() && scored.all(is_list_row)
}

impl Orientation {
    fn has_box(&self) -> bool {
        self.rows.iter().any(|row| row[2] != 0.0 && row[3] != 0.0 && best(&row[4..]).1 >= MIN_SCORE)
    }

    fn has_many_anchors(&self) -> bool {
        self.rows.count() >= ANCHORS_PER_VALUE * self.rows.width
    }

    /// Whether a table with no box means that nothing was detected. A few boxes above many rows of
    /// zeros fit once they are transposed, so far more values than boxes are not believed.
    fn may_be_empty(&self) -> bool {
        let count = self.rows.count();
        count < 5 || self.rows.width < ANCHORS_PER_VALUE * count || self.rows.are_all_padding()
    }

    /// The formats that the boxes fit, with the likelier first.
    fn formats(&self, hints: &Hints) -> Vec<BoxFormat> {
        let mut formats = Vec::new();
        if BoxFormat::CentreAndSize.fits(&self.rows, |row| Scoring::Probabilities.detects(row)) {
            formats.push(BoxFormat::CentreAndSize);
        }
        if let Some(input_size) = hints.input_size
            && may_be_grid_offsets(&self.rows, input_size)
        {
            // Only the logarithm of a size can be negative.
            let has_negative_size = self.rows.iter().any(|row| row[2] < 0.0 || row[3] < 0.0);
            let rank = if has_negative_size { 0 } else { formats.len() };
            formats.insert(rank, BoxFormat::GridOffsets(input_size));
        }
        formats
    }

    /// The ways to read the scores, with the likelier first. Exporters that transpose the table
    /// write no objectness score.
    fn scorings(&self) -> Vec<Scoring> {
        if self.rows.width == 5 {
            vec![Scoring::Probabilities]
        } else if !self.is_transposed && self.starts_with_objectness() {
            vec![Scoring::Objectness, Scoring::Probabilities]
        } else {
            vec![Scoring::Probabilities, Scoring::Objectness]
        }
    }

    /// The scores after an objectness score say what an object would be if there were one. So one of
    /// them is high along with it, where classes would exclude each other, and also on the background.
    fn starts_with_objectness(&self) -> bool {
        let best_other = |row: &[f64]| best(&row[5..]).1;
        let on_objects: Vec<&[f64]> =
            self.rows.iter().filter(|row| row[4] >= LIKELY_SCORE).collect();
        if on_objects.is_empty() {
            return self.rows.most(|row| {
                row[4] > 0.0 && best_other(row) > (BACKGROUND_RATIO * row[4]).max(MIN_SCORE)
            });
        }
        // YOLOv6 has an objectness of 1 everywhere.
        let agreeing = on_objects.iter().filter(|row| best_other(row) >= LIKELY_SCORE).count();
        2 * agreeing > on_objects.len() || self.rows.iter().all(|row| row[4] == 1.0)
    }
}
