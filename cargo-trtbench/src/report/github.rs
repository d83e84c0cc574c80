//! The step summary and the annotations of a run in GitHub Actions.

use std::io::Write;

use trtbench_protocol::error::Result;

use super::{console, export, verdicts};
use crate::store::Indexed;
use crate::verdict;
use crate::verdict::Outcome;

pub fn report(results: &Indexed) -> Result<()> {
    if console::in_github_actions() {
        for row in
            verdicts::worst_first(results).into_iter().filter(|row| row.outcome() != Outcome::Fine)
        {
            let level = if row.outcome() == Outcome::Inconclusive { "warning" } else { "error" };
            let title = escaped(&format!("{} {}", results.label(row), verdicts::word(row)))
                .replace(':', "%3A")
                .replace(',', "%2C");
            let text = [verdicts::problems(row), verdicts::reasons(row)].concat().join("\n");
            console::workflow_command(&format!("::{level} title={title}::{}", escaped(&text)));
        }
        for finding in verdict::audit(results) {
            let level = if finding.outcome == Outcome::Inconclusive { "warning" } else { "error" };
            console::workflow_command(&format!(
                "::{level} title=trtbench::{}",
                escaped(finding.error.message())
            ));
        }
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        // Other commands of the step write to it too.
        fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)?
            .write_all(export::markdown(results)?.as_bytes())?;
    }
    Ok(())
}

fn escaped(text: &str) -> String {
    console::plain(text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"))
}
