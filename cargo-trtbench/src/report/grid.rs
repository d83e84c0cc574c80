//! Aligns text in columns that fit the terminal's width.

use std::fmt;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::console::{BOLD, WIDTH, plain};

const COLUMN_GAP: &str = "  ";

/// A table for the terminal. The first column holds names and is aligned left. The other columns
/// are aligned right, and are left out if all their cells are empty.
pub struct Grid {
    /// The first line holds the headings.
    lines: Vec<Line>,
}

struct Line {
    cells: Vec<String>,
    style: Style,
}

struct Column {
    index: usize,
    width: usize,
}

impl Grid {
    pub fn new<T: fmt::Display>(headings: impl IntoIterator<Item = T>) -> Self {
        let mut grid = Self { lines: Vec::new() };
        grid.row(headings, BOLD);
        grid
    }

    pub fn row<T: fmt::Display>(&mut self, cells: impl IntoIterator<Item = T>, style: Style) {
        self.lines.push(Line { cells: cells.into_iter().map(plain).collect(), style });
    }

    /// Whether the grid has nothing but its headings.
    pub fn is_empty(&self) -> bool {
        self.lines.len() == 1
    }

    /// The columns after the first that have any content below their heading.
    fn value_columns(&self) -> Vec<Column> {
        (1..self.lines[0].cells.len())
            .filter(|&index| column_width(&self.lines[1..], index) > 0)
            .map(|index| Column { index, width: column_width(&self.lines, index) })
            .collect()
    }
}

fn column_width(lines: &[Line], index: usize) -> usize {
    let cells = lines.iter().filter_map(|line| line.cells.get(index));
    cells.map(|cell| cell.width()).max().unwrap_or(0)
}

/// The spaces that `text` needs to fill `width` columns of the terminal.
fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}

impl Line {
    fn render(&self, name_width: usize, columns: &[Column]) -> String {
        let name = &self.cells[0];
        // A name is never cut or wrapped, so a name that is too long gets a line of its own.
        let mut text = if name.width() > name_width {
            format!("{name}\n{}", " ".repeat(name_width))
        } else {
            format!("{name}{}", padding(name, name_width))
        };
        for column in columns {
            let cell = self.cells.get(column.index).map_or("", String::as_str);
            text.extend([COLUMN_GAP, &padding(cell, column.width), cell]);
        }
        let style = self.style;
        format!("{style}{}{style:#}", text.trim_end())
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.value_columns();
        let values_width = columns.iter().map(|column| COLUMN_GAP.len() + column.width).sum();
        let name_width = column_width(&self.lines, 0).min(WIDTH.saturating_sub(values_width));
        let lines: Vec<String> =
            self.lines.iter().map(|line| line.render(name_width, &columns)).collect();
        f.write_str(&lines.join("\n"))
    }
}
