//! Reports a run to GitHub Actions, as annotations and as a step summary.

use std::io::Write;
use std::path::Path;

use trtbench_protocol::error::Result;

use super::{console, differences, explanation, export, verdicts};
use crate::store::Indexed;
use crate::verdict::{self, Outcome};

/// GitHub shows ten errors for each step, and other benchmarks need some of those.
const MAX_ANNOTATED_SITES: usize = 3;

pub fn report(results: &Indexed) -> Result<()> {
    if console::in_github_actions() {
        annotate_problems(results);
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        // Other commands in the same step write to the summary file too.
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
        file.write_all(export::markdown(results)?.as_bytes())?;
    }
    Ok(())
}

fn annotate_problems(results: &Indexed) {
    for row in verdicts::not_passing(results) {
        let title = format!("{} {}", results.label(row), verdicts::word(row));
        let lines =
            [differences::in_brief(row), explanation::problems(row), explanation::causes(row)]
                .concat();
        annotate(row.outcome(), &title, None, &lines.join("\n"));
        let sites = row.comparison.iter().flat_map(|comparison| &comparison.call_sites);
        for change in sites.take(MAX_ANNOTATED_SITES) {
            let place = &change.site.place;
            if let Some(line) = place.file.as_deref().zip(place.line) {
                annotate(
                    row.outcome(),
                    &title,
                    Some(line),
                    &explanation::describe_site_change(change),
                );
            }
        }
    }
    for finding in verdict::audit(results) {
        annotate(finding.outcome, "trtbench", None, finding.error.message());
    }
}

fn annotate(outcome: Outcome, title: &str, line: Option<(&Path, u32)>, message: &str) {
    let level = if outcome == Outcome::Inconclusive { "warning" } else { "error" };
    // A colon or a comma would end a property.
    let property = |text: &str| escaped(text).replace(':', "%3A").replace(',', "%2C");
    let place =
        line.map(|(file, line)| format!("file={},line={line},", property(&file.to_string_lossy())));
    let properties = format!("{}title={}", place.unwrap_or_default(), property(title));
    console::workflow_command(&format!("::{level} {properties}::{}", escaped(message)));
}

/// Escapes text for use in a workflow command, which must stay on one line.
fn escaped(text: &str) -> String {
    let on_one_line = text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    console::plain(on_one_line.replace("##[", "##\\["))
}
