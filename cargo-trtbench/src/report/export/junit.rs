//! Exports JUnit XML, with one test case for each benchmark and for each fault of the whole run.

use trtbench_protocol::error::Result;

use crate::report::metrics::reported_value;
use crate::report::{console, differences, explanation, summary, verdicts};
use crate::store::{Indexed, Row, Status};
use crate::verdict::metric::P50;
use crate::verdict::{self, Outcome};

pub fn junit(results: &Indexed) -> Result<String> {
    let rows = &results.results;
    let findings = verdict::audit(results);
    let mut elements: Vec<_> = rows.iter().map(result_element).collect();
    elements.extend(findings.iter().map(|finding| outcome_element(finding.outcome)));
    let count = |name| elements.iter().filter(|element| **element == Some(name)).count();
    let attributes = format!(
        r#"name="trtbench" tests="{}" failures="{}" errors="{}""#,
        elements.len(),
        count("failure"),
        count("error")
    );
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!("<testsuites {attributes}>"),
        format!(r#"  <testsuite {attributes} skipped="{}">"#, count("skipped")),
    ];
    lines.extend(rows.iter().flat_map(test_case));
    for finding in &findings {
        let Some(element) = outcome_element(finding.outcome) else { continue };
        let message = escaped(finding.error.message());
        lines.push(r#"    <testcase classname="trtbench" name="the whole run">"#.to_owned());
        lines.push(format!(r#"      <{element} message="{message}"/>"#));
        lines.push("    </testcase>".to_owned());
    }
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
        let problems = [differences::in_brief(row), explanation::problems(row)].concat();
        let problems = escaped(&problems.join("; "));
        let causes =
            escaped(&[row.differences.clone(), explanation::causes(row)].concat().join("; "));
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

fn result_element(row: &Row) -> Option<&'static str> {
    if row.status == Status::Skipped { Some("skipped") } else { outcome_element(row.outcome()) }
}

/// Names the XML element that marks a test case as not passed. A pass has no such element.
fn outcome_element(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Inconclusive => Some("skipped"),
        Outcome::Failed => Some("error"),
        Outcome::Regressed => Some("failure"),
        Outcome::Fine => None,
    }
}

fn escaped(text: &str) -> String {
    // XML does not allow U+FFFE and U+FFFF, even as character references.
    let text = console::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
