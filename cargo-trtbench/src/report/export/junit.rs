//! JUnit XML: one test case for each benchmark.

use trtbench_protocol::error::Result;

use crate::report::{console, summary, verdicts};
use crate::store::{Indexed, Row, Status};
use crate::verdict::Outcome;

fn escaped(text: &str) -> String {
    let text = console::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn element(row: &Row) -> Option<&'static str> {
    match (row.status, row.outcome()) {
        (Status::Skipped, _) | (_, Outcome::Inconclusive) => Some("skipped"),
        (_, Outcome::Failed) => Some("error"),
        (_, Outcome::Regressed) => Some("failure"),
        (_, Outcome::Fine) => None,
    }
}

pub fn junit(results: &Indexed) -> Result<String> {
    let count = |kind| results.results.iter().filter(|row| element(row) == Some(kind)).count();
    let counts = format!(
        r#"name="trtbench" tests="{}" failures="{}" errors="{}""#,
        results.results.len(),
        count("failure"),
        count("error")
    );
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!("<testsuites {counts}>"),
        format!(r#"  <testsuite {counts} skipped="{}">"#, count("skipped")),
    ];
    for row in &results.results {
        let class: Vec<&str> = ["trtbench"]
            .into_iter()
            .chain(row.identity.package.as_deref())
            .chain(row.identity.target.as_deref())
            .collect();
        let seconds =
            row.p50().map(|nanos| format!(r#" time="{:.9}""#, nanos / 1e9)).unwrap_or_default();
        lines.push(format!(
            r#"    <testcase classname="{}" name="{}"{seconds}>"#,
            escaped(&class.join(".")),
            escaped(&row.identity.id.0)
        ));
        let (problems, reasons) =
            (verdicts::problems(row).join("; "), verdicts::reasons(row).join("; "));
        lines.extend(element(row).map(|it| {
            format!(
                r#"      <{it} message="{}: {}">{}</{it}>"#,
                verdicts::word(row),
                escaped(&problems),
                escaped(&reasons)
            )
        }));
        lines.push(format!(
            "      <system-out>{}</system-out>\n    </testcase>",
            escaped(&summary::method(row))
        ));
    }
    Ok(format!("{}\n  </testsuite>\n</testsuites>\n", lines.join("\n")))
}
