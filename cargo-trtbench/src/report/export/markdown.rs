//! Exports a Markdown summary for a pull-request comment, with the worst results first.

use std::cmp::Reverse;

use trtbench_protocol::error::Result;

use crate::report::grouping::grouped_notes;
use crate::report::tables::{self, Table};
use crate::report::{console, explanation, summary, verdicts};
use crate::store::Indexed;
use crate::verdict::Outcome;

/// GitHub refuses a comment of over 65,536 characters.
const MAX_LENGTH: usize = 60_000;
const LABEL_COLUMN: &[usize] = &[0];
const VERDICT_AND_METRIC_COLUMNS: &[usize] = &[1, 2];

pub fn markdown(results: &Indexed) -> Result<String> {
    let mut parts = vec![format!("### trtbench: {}\n", verdicts::tally(results))];
    if let Some(baseline) = &results.compared_with {
        parts.push(format!("Against {}.\n", sentence(baseline)));
    }

    let comparison = tables::comparison(results);
    let times = times_worst_first(results);
    if comparison.lines.is_empty() {
        parts.push(times);
        parts.extend(explanations(results));
    } else {
        // A benchmark can fail while its times are fine, so only the verdict and metric are bold.
        parts.push(render_table(&comparison, VERDICT_AND_METRIC_COLUMNS));
        parts.extend(explanations(results));
        parts.push(format!("<details><summary>Times</summary>\n\n{times}\n</details>\n"));
    }
    parts.push(format!("On {}.\n", escaped(&summary::machine(&results.environment))));

    parts.retain(|part| !part.is_empty());
    Ok(truncated(parts.join("\n")))
}

fn times_worst_first(results: &Indexed) -> String {
    let mut times = tables::times(results);
    times.lines.sort_by_key(|line| Reverse(line.outcome));
    render_table(&times, LABEL_COLUMN)
}

/// Lists the suite's problems, then each benchmark that does not pass, then warnings and notes.
fn explanations(results: &Indexed) -> Vec<String> {
    let mut parts = vec![bullet_list(&explanation::suite_problems(results))];
    for row in verdicts::not_passing(results) {
        let label = escaped(&results.label(row));
        let list = bullet_list(&explanation::explain(row));
        parts.push(format!("#### {label}: {}\n\n{list}", verdicts::word(row)));
    }
    let mut notes = grouped_notes(results, |row| {
        [explanation::warnings(row), explanation::notes(row)].concat()
    });
    notes.extend(summary::legend(results));
    parts.push(bullet_list(&notes));
    parts
}

/// Cuts a summary that is too long for a comment at the end of a line.
fn truncated(text: String) -> String {
    if text.len() <= MAX_LENGTH {
        return text;
    }
    let end = text[..text.floor_char_boundary(MAX_LENGTH)].rfind('\n').unwrap_or(0);
    format!("{}\n\nThe rest is in the HTML report.\n", &text[..end])
}

fn bullet_list(texts: &[String]) -> String {
    texts.iter().map(|text| format!("- {}\n", sentence(text))).collect()
}

/// Renders a table. In a line that does not pass, the cells of `bold_columns` are bold.
fn render_table(table: &Table, bold_columns: &[usize]) -> String {
    let mut alignments = vec!["--:".to_owned(); table.headings.len()];
    alignments[0] = ":--".to_owned();
    let mut text = table_line(&table.headings);
    text += &table_line(&alignments);
    for line in &table.lines {
        let mut cells: Vec<String> = line.cells.iter().map(|cell| escaped(&cell.text)).collect();
        for (column, cell) in cells.iter_mut().enumerate() {
            if line.outcome != Outcome::Fine && bold_columns.contains(&column) && !cell.is_empty() {
                *cell = format!("**{cell}**");
            }
        }
        text += &table_line(&cells);
    }
    text
}

fn table_line(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

/// Escapes a sentence but keeps its code spans, which may hold any text from the user.
fn sentence(text: &str) -> String {
    let parts: Vec<&str> = text.split('`').collect();
    let has_unmatched_backtick = parts.len().is_multiple_of(2);
    // Markdown would read two adjacent code spans as one span with longer delimiters.
    if has_unmatched_backtick || text.contains("``") {
        return escaped(text);
    }
    let mut rendered = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        let is_code = index % 2 == 1;
        rendered += &if is_code { code_span(part) } else { escaped(part) };
    }
    rendered
}

fn code_span(code: &str) -> String {
    if code.contains(['<', '>', '&', '@', '[', '|']) {
        format!("<code>{}</code>", escaped(code))
    } else {
        format!("`{}`", console::plain(code))
    }
}

/// Escapes text so that no renderer takes it for markup, a link or a mention.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '@' => "@\u{200b}".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => format!("\\{c}"),
        _ => c.to_string(),
    };
    let text: String = console::plain(text).chars().map(escape).collect();
    text.replace("://", "\\://")
}
