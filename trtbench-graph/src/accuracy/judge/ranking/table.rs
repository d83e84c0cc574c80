//! Views one batch item of a ranked output as a table, whose rows can be compared and reordered.

use std::ops::Range;

use crate::accuracy::judge::criteria::TIE_WIDTH;
use crate::accuracy::judge::pair::Pair;

/// A detection with at least this score is confident.
pub const CONFIDENT_SCORE: f64 = 0.25;

/// The slack of a column of whole numbers, in which any change makes a different row.
const WHOLE_NUMBER_SLACK: f64 = 0.5;
/// In a table of detections, this many leading columns hold the box.
const BOX_COLUMNS: usize = 4;

/// The engine's and the reference's rows for one batch item of one output.
pub struct Table<'a> {
    pub found: &'a mut [f64],
    pub expected: &'a [f64],
    column_count: usize,
    /// For each column, how far two values may differ and still belong to the same row.
    slack: Vec<f64>,
}

impl<'a> Table<'a> {
    /// Takes `rows` out of an output that has `total_rows` rows in the whole batch.
    pub fn new(pair: &'a mut Pair, total_rows: usize, rows: Range<usize>, tolerance: f64) -> Self {
        let column_count = pair.found.len() / total_rows;
        let cells = rows.start * column_count..rows.end * column_count;
        let found = &mut pair.found[cells.clone()];
        let expected = &pair.expected[cells];
        let mut slack = Vec::new();
        for column in 0..column_count {
            let values = found.iter().chain(expected).skip(column).step_by(column_count);
            if values.clone().all(|value| value.fract() == 0.0) {
                slack.push(WHOLE_NUMBER_SLACK);
            } else {
                let peak = values.map(|value| value.abs()).fold(0.0, f64::max);
                slack.push(2.0 * TIE_WIDTH * tolerance * peak);
            }
        }
        Self { found, expected, column_count, slack }
    }

    fn cells(&self, row: usize) -> Range<usize> {
        row * self.column_count..(row + 1) * self.column_count
    }

    /// The largest difference between two rows, in units of each column's slack. Two rows at a
    /// distance of up to 1 can be the same row.
    pub fn distance(&self, expected_row: usize, found_row: usize) -> f64 {
        let expected = &self.expected[self.cells(expected_row)];
        let found = &self.found[self.cells(found_row)];
        let mut distance = 0.0_f64;
        for ((expected, found), slack) in expected.iter().zip(found).zip(&self.slack) {
            if expected != found {
                distance = distance.max((expected - found).abs() / slack);
            }
        }
        distance
    }

    /// Puts the engine's rows in the order of `found_rows`, and then overwrites each excused row
    /// with the reference's.
    pub fn reorder(&mut self, found_rows: &[usize], excused_rows: &[usize]) {
        let original = self.found.to_vec();
        for (row, &found_row) in found_rows.iter().enumerate() {
            let source = self.cells(found_row);
            let target = self.cells(row);
            self.found[target].copy_from_slice(&original[source]);
        }
        for &row in excused_rows {
            let cells = self.cells(row);
            self.found[cells.clone()].copy_from_slice(&self.expected[cells]);
        }
    }

    /// The share of the confident rows whose class differs from the reference's.
    pub fn wrong_class_share(&self, scores: &[f64]) -> f64 {
        let confident_rows: Vec<usize> =
            (0..scores.len()).filter(|&row| scores[row] >= CONFIDENT_SCORE).collect();
        let wrong = confident_rows.iter().filter(|&&row| self.has_wrong_class(row)).count();
        wrong as f64 / confident_rows.len().max(1) as f64
    }

    /// Every column of whole numbers after the box counts as a class.
    fn has_wrong_class(&self, row: usize) -> bool {
        let found = &self.found[self.cells(row)];
        let expected = &self.expected[self.cells(row)];
        (BOX_COLUMNS..self.column_count)
            .filter(|&column| self.slack[column] == WHOLE_NUMBER_SLACK)
            .any(|column| found[column] != expected[column])
    }
}
