//! A table as headings and cells, before it is rendered in any format.

use std::collections::HashSet;

use super::cell::Cell;
use crate::store::{Indexed, Row};
use crate::verdict::Outcome;

pub struct Table {
    /// The first heading is also the name of the table.
    pub headings: Vec<String>,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub cells: Vec<Cell>,
    /// The outcome decides how the line is highlighted.
    pub outcome: Outcome,
}

impl Table {
    /// Starts a table with no lines. `name` heads the first column, and `headings` the others.
    pub fn new(name: &str, headings: &[&str]) -> Self {
        let mut all_headings = vec![name.to_owned()];
        all_headings.extend(headings.iter().map(ToString::to_string));
        Self { headings: all_headings, lines: Vec::new() }
    }

    /// Builds a table in which each benchmark has any number of lines that start with its label.
    /// Empty columns are left out.
    pub fn of_benchmarks<const N: usize, Lines: IntoIterator<Item = [Cell; N]>>(
        name: &str,
        headings: [&str; N],
        results: &Indexed,
        lines_of: impl Fn(&Row) -> Lines,
    ) -> Self {
        let mut table = Self::new(name, &headings);
        for row in &results.results {
            for cells in lines_of(row) {
                table.push(results.label(row), cells, row.outcome());
            }
        }
        table.without_empty_columns()
    }

    /// Adds a line with `label` in the first column.
    pub fn push(&mut self, label: String, cells: impl IntoIterator<Item = Cell>, outcome: Outcome) {
        let mut all_cells = vec![Cell::text(label)];
        all_cells.extend(cells);
        self.lines.push(Line { cells: all_cells, outcome });
    }

    /// Keeps the lines of the benchmarks whose label is one of `labels`.
    #[must_use]
    pub fn only(mut self, labels: &HashSet<String>) -> Self {
        self.lines.retain(|line| labels.contains(&line.cells[0].text));
        self.without_empty_columns()
    }

    #[must_use]
    pub fn without_empty_columns(mut self) -> Self {
        for column in (1..self.headings.len()).rev() {
            if self.lines.iter().all(|line| line.cells[column].text.is_empty()) {
                self.headings.remove(column);
                for line in &mut self.lines {
                    line.cells.remove(column);
                }
            }
        }
        self
    }
}
