//! Decides which of the engine's ranked rows corresponds to each row of the reference.

use super::table::{CONFIDENT_SCORE, Table};
use crate::accuracy::judge::criteria::TIE_WIDTH;
use crate::accuracy::judge::pair::is_probability;

/// A row is looked for up to this many places away from its place in the reference.
const MAX_SHIFT: usize = 512;
/// Two rows at the same place are matched at once if their [`Table::distance`] is at most this.
const SAME_PLACE_DISTANCE: f64 = 0.1;

/// The correspondence between the rows of one batch item.
pub struct Matching {
    /// For each row of the reference, the index of the engine's row that corresponds to it.
    pub found_rows: Vec<usize>,
    /// The reference's rows that the engine may lack: those that a near tie pushed past the end of
    /// the list, and those that hold no detection.
    pub excused_rows: Vec<usize>,
}

/// The scores by which the rows of one batch item are ranked.
pub struct Scores {
    pub found: Vec<f64>,
    pub expected: Vec<f64>,
    /// Two scores that are no further apart than this are tied.
    tie_width: f64,
    are_probabilities: bool,
}

impl Scores {
    pub fn new(found: Vec<f64>, expected: Vec<f64>, tolerance: f64) -> Self {
        let are_probabilities = expected.iter().all(is_probability);
        let finite = expected.iter().filter(|score| score.is_finite());
        let peak = finite.map(|score| score.abs()).fold(0.0, f64::max);
        Self { tie_width: TIE_WIDTH * tolerance * peak, found, expected, are_probabilities }
    }

    fn are_tied(&self, first: f64, second: f64) -> bool {
        (first - second).abs() <= self.tie_width
    }

    /// Matches every row. `ranked_by_graph` means that the rows come from `TopK` or NMS.
    pub fn match_rows(&self, tables: &[Table], ranked_by_graph: bool) -> Matching {
        let row_count = self.expected.len();
        let (similar_rows, taken) = self.match_similar_rows(tables);
        let mut leftover_rows = (0..row_count).filter(|&row| !taken[row]);

        let last_score = self.expected[row_count - 1];
        let may_tie_at_end =
            ranked_by_graph || self.are_tied(self.expected[row_count - 2], last_score);
        let mut excuses_left = if may_tie_at_end { (row_count / 4).max(1) } else { 0 };

        let mut matching = Matching { found_rows: Vec::new(), excused_rows: Vec::new() };
        for (row, similar_row) in similar_rows.into_iter().enumerate() {
            if let Some(found_row) = similar_row {
                matching.found_rows.push(found_row);
                continue;
            }
            let found_row = leftover_rows.next().unwrap_or(row);
            matching.found_rows.push(found_row);
            let found = self.found[found_row];
            let expected = self.expected[row];
            let tied_at_end =
                self.are_tied(expected, last_score) && self.are_tied(found, last_score);
            if self.are_empty_rows(found, expected, ranked_by_graph) {
                matching.excused_rows.push(row);
            } else if tied_at_end && excuses_left > 0 {
                excuses_left -= 1;
                matching.excused_rows.push(row);
            }
        }
        matching
    }

    /// Whether two scores both mean that nothing was detected. Such rows come in any order, and no
    /// application reads them.
    fn are_empty_rows(&self, found: f64, expected: f64, ranked_by_graph: bool) -> bool {
        let both_negligible = self.are_probabilities
            && ranked_by_graph
            && expected.max(found) < CONFIDENT_SCORE / 10.0;
        both_negligible || (expected == 0.0 && found == 0.0)
    }

    /// For each row of the reference, finds an engine row with a tied score and similar values.
    /// Also returns which of the engine's rows were taken.
    fn match_similar_rows(&self, tables: &[Table]) -> (Vec<Option<usize>>, Vec<bool>) {
        let row_count = self.expected.len();
        let mut similar_rows = vec![None; row_count];
        let mut taken = vec![false; row_count];
        // Rows that kept their place are matched first, so that no other row takes their match.
        for (max_shift, max_distance) in [(0, SAME_PLACE_DISTANCE), (MAX_SHIFT, 1.0)] {
            for (row, similar_row) in similar_rows.iter_mut().enumerate() {
                if similar_row.is_none()
                    && let Some((found_row, distance)) =
                        self.nearest_tied_row(tables, row, max_shift, &taken)
                    && distance <= max_distance
                {
                    *similar_row = Some(found_row);
                    taken[found_row] = true;
                }
            }
        }
        (similar_rows, taken)
    }

    /// Among the engine's free rows whose score is tied with that of the reference's `row`, finds
    /// the most similar one. Returns its index and its distance.
    fn nearest_tied_row(
        &self,
        tables: &[Table],
        row: usize,
        max_shift: usize,
        taken: &[bool],
    ) -> Option<(usize, f64)> {
        let distance_to = |found_row: usize| {
            tables.iter().map(|table| table.distance(row, found_row)).fold(0.0, f64::max)
        };
        let nearby_rows = row.saturating_sub(max_shift)..taken.len().min(row + max_shift + 1);
        nearby_rows
            .filter(|&found_row| !taken[found_row])
            .filter(|&found_row| self.are_tied(self.found[found_row], self.expected[row]))
            .map(|found_row| (found_row, distance_to(found_row)))
            .min_by(|(_, first), (_, second)| first.total_cmp(second))
    }
}
