//! Turns tables, outcomes and sentences into the values of the templates.

use minijinja::{HtmlEscape, Value, context};

use crate::report::console::plain;
use crate::report::tables::{Line, Table};
use crate::verdict::Outcome;

/// The CSS class that colours an outcome.
pub fn class_of(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Fine => "",
        Outcome::Inconclusive => "doubtful",
        Outcome::Regressed | Outcome::Failed => "bad",
    }
}

pub fn table_value(table: &Table) -> Value {
    let line_value = |line: &Line| context!(cells => line.cells, class => class_of(line.outcome));
    let lines: Vec<Value> = table.lines.iter().map(line_value).collect();
    context!(headings => table.headings, lines)
}

/// Escapes a sentence, and sets what stands between two backticks as code.
pub fn prose(text: &str) -> Value {
    let lines: Vec<String> = text.lines().map(plain).collect();
    let text = lines.join("\n");
    let mut html = String::new();
    let mut rest = text.as_str();
    while let Some((before, after)) = rest.split_once('`')
        && let Some((code, after)) = after.split_once('`')
    {
        html += &format!("{}<code>{}</code>", HtmlEscape(before), HtmlEscape(code));
        rest = after;
    }
    Value::from_safe_string(format!("{html}{}", HtmlEscape(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_marked_and_stays_text() {
        let html = prose("a `<b>` & a ` alone").to_string();
        assert_eq!(html, "a <code>&lt;b&gt;</code> &amp; a ` alone");
    }
}
