//! Aligned columns that fit the terminal's width.

use std::fmt;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::console::{BOLD, WIDTH, plain};

/// The first column is a name and stands left; the others stand right. Empty ones are left out.
pub struct Grid {
    rows: Vec<(Vec<String>, Style)>,
}

impl Grid {
    pub fn new<T: fmt::Display>(headings: impl IntoIterator<Item = T>) -> Self {
        Self { rows: vec![(headings.into_iter().map(plain).collect(), BOLD)] }
    }

    pub fn row<T: fmt::Display>(&mut self, cells: impl IntoIterator<Item = T>, style: Style) {
        self.rows.push((cells.into_iter().map(plain).collect(), style));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    fn width(&self, column: usize, skip: usize) -> usize {
        self.rows
            .iter()
            .skip(skip)
            .filter_map(|(cells, _)| cells.get(column))
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0)
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = (1..self.rows[0].0.len()).filter(|&column| self.width(column, 1) > 0);
        let columns: Vec<(usize, usize)> =
            used.map(|column| (column, self.width(column, 0))).collect();
        let room = WIDTH.saturating_sub(columns.iter().map(|(_, width)| width + 2).sum());
        let first = self.width(0, 0).min(room);
        let pad = |width: usize, text: &str| " ".repeat(width.saturating_sub(text.width()));
        let lines = self.rows.iter().map(|(cells, style)| {
            // A name is never cut or broken, so one that is too long gets a line of its own.
            let mut line = match cells[0].width() > first {
                true => format!("{}\n{}", cells[0], pad(first, "")),
                false => format!("{}{}", cells[0], pad(first, &cells[0])),
            };
            for &(column, width) in &columns {
                let cell = cells.get(column).map_or("", String::as_str);
                line.extend(["  ", &pad(width, cell), cell]);
            }
            format!("{style}{}{style:#}", line.trim_end())
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
