//! The only code that prints. Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use trtbench_protocol::error::Error;

pub const WIDTH: usize = 100;
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static SPINNING: Mutex<Vec<(String, ProgressBar)>> = Mutex::new(Vec::new());

/// Text from models and users, with nothing in it that a terminal would act on.
pub fn plain(text: impl Display) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// `text` after a label, on lines that fit the width. A path is never broken.
pub fn wrapped(label: &str, style: Style, text: impl Display) -> String {
    let indent = " ".repeat(label.chars().count() + 1);
    let options = textwrap::Options::new(WIDTH.saturating_sub(indent.len()).max(20))
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let text: Vec<String> = text.to_string().lines().map(plain).collect();
    format!(
        "{style}{label}{style:#} {}",
        textwrap::wrap(&text.join("\n"), options).join(&format!("\n{indent}"))
    )
}

/// Whether the output goes into the log of a GitHub Actions job.
pub fn in_github_actions() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Keeps GitHub's runner from taking text for a workflow command. The runner acts on a line that
/// starts with `::` after any spaces, and on `##[` anywhere in a line.
fn without_commands(text: &str) -> String {
    let defuse = |line: &str| {
        // Colours would hide the start of a line from this test, and are stripped before it is logged.
        let visible = anstream::adapter::strip_str(line).to_string();
        let line = line.replace("##[", "##\\[");
        if visible.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line }
    };
    text.split_inclusive(['\n', '\r']).map(defuse).collect()
}

fn for_log(text: impl Display) -> String {
    let text = text.to_string();
    if in_github_actions() { without_commands(&text) } else { text }
}

/// Prints a result. A reader that has gone away, as `head` does, is no reason to stop or to lose
/// results, so an error is ignored.
pub fn print(text: impl Display) {
    let _ = BARS.suspend(|| writeln!(anstream::stdout(), "{}", for_log(text)));
}

/// Prints a workflow command for GitHub's runner. The caller has escaped any user's text in it.
pub fn workflow_command(command: &str) {
    let _ = BARS.suspend(|| writeln!(anstream::stdout(), "{command}"));
}

fn tell(text: impl Display) {
    let _ = BARS.suspend(|| writeln!(anstream::stderr(), "{}", for_log(text)));
}

/// Passes on a line that a worker or one of its libraries printed.
pub fn worker_line(line: &str) {
    tell(line);
}

/// A line in cargo's manner.
pub fn status(verb: &str, text: impl Display) {
    tell(wrapped(&format!("{verb:>12}"), GOOD, text));
}

pub fn warning(text: impl Display) {
    tell(wrapped("warning:", DOUBTFUL, text));
}

pub fn error(error: &Error) {
    tell(wrapped("error:", BAD, error.message()));
    error.help().into_iter().for_each(|help| tell(wrapped(" help:", BOLD, help)));
}

/// Shows on a terminal that some work is going on, until `end_spinner` is called with its label.
pub fn start_spinner(verb: &str, label: &str) {
    let style = ProgressStyle::with_template("{prefix} {wide_msg} {elapsed}")
        .unwrap_or(ProgressStyle::default_spinner());
    let bar = BARS.add(
        ProgressBar::new_spinner()
            .with_style(style)
            .with_prefix(format!("{verb:>12} {}", plain(label))),
    );
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(500));
    }
    SPINNING.lock().unwrap_or_else(PoisonError::into_inner).push((label.to_string(), bar));
}

/// Says how far the work behind a spinner is.
pub fn progress(label: &str, text: &str) {
    let spinning = SPINNING.lock().unwrap_or_else(PoisonError::into_inner);
    match spinning.iter().find(|(known, _)| known == label) {
        Some((_, bar)) if std::io::stderr().is_terminal() => bar.set_message(plain(text)),
        _ => status("Working", format_args!("{label}: {text}")),
    }
}

pub fn end_spinner(label: &str) {
    let mut spinning = SPINNING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(index) = spinning.iter().position(|(known, _)| known == label) {
        spinning.remove(index).1.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_of_a_log_is_a_workflow_command() {
        let text =
            format!("::warning::a\n  ::error::b\r{BAD}::add-mask::c\nx ##[error]d\nstd::mem");
        let logged = anstream::adapter::strip_str(&without_commands(&text)).to_string();
        assert_eq!(
            logged,
            "\\::warning::a\n  \\::error::b\r\\::add-mask::c\nx ##\\[error]d\nstd::mem"
        );
    }
}
