//! Exports JUnit XML, with one test case for each benchmark.

use trtbench_protocol::error::Result;

use crate::report::metrics::reported_value;
use crate::report::{console, explanation, summary, verdicts};
use crate::store::{Indexed, Row, Status};
use crate::verdict::Outcome;
use crate::verdict::metric::P50;

pub fn junit(results: &Indexed) -> Result<String> {
    let rows = &results.results;
    let count = |name| rows.iter().filter(|row| result_element(row) == Some(name)).count();
    let attributes = format!(
        r#"name="trtbench" tests="{}" failures="{}" errors="{}""#,
        rows.len(),
        count("failure"),
        count("error")
    );
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!("<testsuites {attributes}>"),
        format!(r#"  <testsuite {attributes} skipped="{}">"#, count("skipped")),
    ];
    lines.extend(rows.iter().flat_map(test_case));
    Ok(format!("{}\n  </testsuite>\n</testsuites>\n", lines.join("\n")))
}

/// Gives the lines of one benchmark's `testcase` element.
fn test_case(row: &Row) -> Vec<String> {
    let class = escaped(&class_name(row));
    let name = escaped(&row.identity.id.0);
    let time = match reported_value(&P50, row) {
        Some(nanos) => format!(r#" time="{:.9}""#, nanos / 1e9),
        None => String::new(),
    };
    let mut lines = vec![format!(r#"    <testcase classname="{class}" name="{name}"{time}>"#)];
    if let Some(element) = result_element(row) {
        let word = verdicts::word(row);
        let problems = escaped(&explanation::problems(row).join("; "));
        let causes = escaped(&explanation::causes(row).join("; "));
        lines
            .push(format!(r#"      <{element} message="{word}: {problems}">{causes}</{element}>"#));
    }
    let method = escaped(&summary::timing_method(row));
    lines.push(format!("      <system-out>{method}</system-out>"));
    lines.push("    </testcase>".to_owned());
    lines
}

fn class_name(row: &Row) -> String {
    let mut parts = vec!["trtbench"];
    parts.extend(row.identity.package.as_deref());
    parts.extend(row.identity.target.as_deref());
    parts.join(".")
}

/// Names the XML element that marks a test case as not passed. A pass has no such element.
fn result_element(row: &Row) -> Option<&'static str> {
    match (row.status, row.outcome()) {
        (Status::Skipped, _) | (_, Outcome::Inconclusive) => Some("skipped"),
        (_, Outcome::Failed) => Some("error"),
        (_, Outcome::Regressed) => Some("failure"),
        (_, Outcome::Fine) => None,
    }
}

fn escaped(text: &str) -> String {
    // XML does not allow U+FFFE and U+FFFF, even as character references.
    let text = console::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
