//! Renders lists and tables. Each folds away what is long, and has a bounded size.

use super::text::{escaped, line_start, preformatted, shortened};
use crate::report::tables::Table;
use crate::store::redact;
use crate::verdict::Outcome;

/// How many items of a list are shown before the fold.
pub const SHOWN_ITEMS: usize = 10;
const SHOWN_TABLE_LINES: usize = 20;
/// The bytes that a list or a table may take on each side of its fold.
const LIST_BYTES: usize = 8000;
/// The bytes that the folded lines of one item may take, such as those of a backtrace.
const DETAIL_BYTES: usize = 4000;
/// The bytes that are shown of one line or cell, before it is escaped.
pub const LINE_BYTES: usize = 500;

pub fn details(summary: &str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>\n\n{body}\n</details>\n")
}

/// How many of the first `items` fit into `bytes`.
fn fitting(items: &[String], bytes: usize) -> usize {
    let mut used = 0;
    let fits = |item: &&String| {
        used += item.len();
        used <= bytes
    };
    items.iter().take_while(fits).count()
}

/// Shows the first items, and folds the others away. Those that find no room are counted. The items
/// on each side of the fold come after `header`.
pub fn folded(header: &str, items: &[String], shown: usize, bytes: usize) -> String {
    let (shown, rest) = items.split_at(fitting(items, bytes).min(shown));
    let mut text =
        if shown.is_empty() { String::new() } else { header.to_owned() + &shown.concat() };
    if !rest.is_empty() {
        let (kept, dropped) = rest.split_at(fitting(rest, bytes));
        let mut body = header.to_owned() + &kept.concat();
        if !dropped.is_empty() {
            body += &format!("\n{} more are in the HTML report.\n", dropped.len());
        }
        text += &format!("\n{}", details(&format!("{} more", rest.len()), &body));
    }
    text
}

pub fn bullet_list(texts: &[String]) -> String {
    let items: Vec<String> = texts.iter().map(|text| bullet(text)).collect();
    folded("", &items, SHOWN_ITEMS, LIST_BYTES)
}

/// An item shows its first line. Its other lines, and the whole of a long one, are folded away.
fn bullet(text: &str) -> String {
    // The home folder goes first, so that no cut can leave a part of it.
    let text = redact::without_home(text);
    // A blank line would end the HTML block, and what follows would be read as Markdown.
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let first = lines.first().copied().unwrap_or_default();
    let mut item = format!("- {}\n", line_start(&shortened(first, LINE_BYTES)));
    let hidden = lines.iter().skip(usize::from(first.len() <= LINE_BYTES));
    let hidden: Vec<String> = hidden
        .map(|line| format!("  {}\n", preformatted(&shortened(line, DETAIL_BYTES / 2))))
        .collect();
    if !hidden.is_empty() {
        let (kept, dropped) = hidden.split_at(fitting(&hidden, DETAIL_BYTES));
        item += &format!("  <details><summary>Details</summary><pre>\n{}", kept.concat());
        if !dropped.is_empty() {
            item += &format!("  {} more lines are in the HTML report.\n", dropped.len());
        }
        item += "  </pre></details>\n";
    }
    item
}

/// Renders a table. In a line that does not pass, the cells of `bold_columns` are bold.
pub fn table(table: &Table, bold_columns: &[usize]) -> String {
    let mut alignments = vec!["--:".to_owned(); table.headings.len()];
    alignments[0] = ":--".to_owned();
    let header = table_line(&table.headings) + &table_line(&alignments);
    let mut lines = Vec::new();
    for line in &table.lines {
        let mut cells = Vec::new();
        for (column, cell) in line.cells.iter().enumerate() {
            let text = escaped(&shortened(&cell.text, LINE_BYTES));
            let is_bold = line.outcome != Outcome::Fine && bold_columns.contains(&column);
            cells.push(if is_bold && !text.is_empty() { format!("**{text}**") } else { text });
        }
        lines.push(table_line(&cells));
    }
    folded(&header, &lines, SHOWN_TABLE_LINES, LIST_BYTES)
}

fn table_line(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}
