//! Puts ranked rows, such as detections, back into the reference's order where nearly tied rows
//! have changed places.
//!
//! A ranking is a sorted list of scores. It is either a whole output or one column of an output.
//! Every output that has one row for each score is reordered with it.

mod matching;
mod table;

use self::matching::Scores;
use self::table::Table;
use super::output::PendingOutput;
use super::pair::is_probability;

/// A shorter list is too often sorted by chance, unless the graph shows that it is ranked.
const MIN_ROWS: usize = 8;
/// A wider table is not searched for a column of scores.
const MAX_COLUMNS: usize = 128;

/// Says where a sorted list of scores lies among a model's outputs.
struct Ranking {
    /// The index of the output that holds the scores.
    output: usize,
    /// The leading sizes of that output's shape. The last of them is the number of rows.
    leading_shape: Vec<usize>,
    score_column: usize,
    column_count: usize,
}

/// Finds each ranking among the outputs, and reorders the engine's rows to match the reference's.
/// An output for which the user chose a way of judging is left as it is.
pub fn align(outputs: &mut [PendingOutput]) {
    let mut remaining: Vec<usize> =
        (0..outputs.len()).filter(|&index| outputs[index].judge.criteria.judge.is_none()).collect();
    while let Some(ranking) = remaining.iter().find_map(|&index| Ranking::find(outputs, index)) {
        let members: Vec<usize> =
            remaining.extract_if(.., |index| ranking.orders(outputs, *index)).collect();
        // A list of scores with no other columns is already in order.
        if members.len() > 1 || ranking.column_count > 1 {
            ranking.align(outputs, &members);
        }
    }
}

impl Ranking {
    /// Looks for sorted scores in one output: first in the whole output, then in each column.
    fn find(outputs: &[PendingOutput], output: usize) -> Option<Self> {
        let pair = &outputs[output].pair;
        if !pair.dtype.is_float() {
            return None;
        }
        let (&column_count, leading_shape) = pair.shape.split_last()?;
        let whole =
            Self { output, leading_shape: pair.shape.to_vec(), score_column: 0, column_count: 1 };
        if whole.is_sorted(&outputs[output]) {
            return Some(whole);
        }
        if column_count > MAX_COLUMNS || pair.shape.len() > 3 {
            return None;
        }
        let mut columns = (0..column_count).map(|score_column| Self {
            output,
            leading_shape: leading_shape.to_vec(),
            score_column,
            column_count,
        });
        columns.find(|column| column.is_sorted(&outputs[output]))
    }

    /// The number of rows in one batch item.
    fn row_count(&self) -> usize {
        self.leading_shape.last().copied().unwrap_or(0)
    }

    fn scores_in(&self, values: &[f64]) -> Vec<f64> {
        values.iter().skip(self.score_column).step_by(self.column_count).copied().collect()
    }

    /// Whether the reference's scores are sorted in every batch item, and are not all equal.
    fn is_sorted(&self, output: &PendingOutput) -> bool {
        let row_count = self.row_count();
        let min_rows = if output.judge.criteria.traits.ranked { 2 } else { MIN_ROWS };
        if row_count < min_rows {
            return false;
        }
        let scores = self.scores_in(&output.pair.expected);
        let items = || scores.chunks(row_count);
        let descending = items().all(|item| item.is_sorted_by(|score, next| score >= next));
        let sorted = if self.column_count == 1 {
            descending || items().all(<[f64]>::is_sorted)
        } else {
            descending && scores.iter().all(is_probability)
        };
        sorted && items().any(|item| item[0] != item[row_count - 1])
    }

    /// Whether the output at `index` has one row for each score of this ranking.
    fn orders(&self, outputs: &[PendingOutput], index: usize) -> bool {
        let PendingOutput { judge, pair } = &outputs[index];
        pair.shape.starts_with(&self.leading_shape)
            && !pair.found.is_empty()
            && judge.criteria.traits.ranked == outputs[self.output].judge.criteria.traits.ranked
    }

    /// Reorders the rows of the outputs whose indices are in `members`.
    fn align(&self, outputs: &mut [PendingOutput], members: &[usize]) {
        let total_rows: usize = self.leading_shape.iter().product();
        for item in 0..total_rows / self.row_count() {
            let wrong_class_share = self.align_item(outputs, members, item);
            let judge = &mut outputs[self.output].judge;
            judge.wrong_class_share = judge.wrong_class_share.max(wrong_class_share);
        }
        for &index in members {
            outputs[index].judge.allows_ties = true;
        }
    }

    /// Reorders one batch item, and returns the share of its confident rows that have a wrong class.
    fn align_item(&self, outputs: &mut [PendingOutput], members: &[usize], item: usize) -> f64 {
        let criteria = &outputs[self.output].judge.criteria;
        let tolerance = criteria.tolerance;
        let ranked_by_graph = criteria.traits.ranked;
        let total_rows = self.leading_shape.iter().product();
        let rows = item * self.row_count()..(item + 1) * self.row_count();

        let mut tables = Vec::new();
        let mut score_table = 0;
        for (index, output) in outputs.iter_mut().enumerate() {
            if members.contains(&index) {
                if index == self.output {
                    score_table = tables.len();
                }
                tables.push(Table::new(&mut output.pair, total_rows, rows.clone(), tolerance));
            }
        }

        let found_scores = self.scores_in(tables[score_table].found);
        let expected_scores = self.scores_in(tables[score_table].expected);
        let scores = Scores::new(found_scores, expected_scores, tolerance);
        let matching = scores.match_rows(&tables, ranked_by_graph);
        for table in &mut tables {
            table.reorder(&matching.found_rows, &matching.excused_rows);
        }
        // An excused row keeps the engine's score, which must still be within the tolerance.
        for &row in &matching.excused_rows {
            let score = scores.found[matching.found_rows[row]];
            tables[score_table].found[row * self.column_count + self.score_column] = score;
        }
        tables[score_table].wrong_class_share(&scores.expected)
    }
}
