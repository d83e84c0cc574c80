//! The only module that prints. Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use trtbench_protocol::error::Error;

pub const WIDTH: usize = 100;
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
/// Stands for a space at which no line may break. It is a noncharacter, so no text holds it.
const BOUND_SPACE: &str = "\u{fdd0}";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// The spinners that are running, each with its label.
static SPINNERS: Mutex<Vec<(String, ProgressBar)>> = Mutex::new(Vec::new());

/// Escapes control characters, so that text from a model or a user cannot control the terminal.
pub fn plain(text: impl Display) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// Puts `text` after a styled label and wraps it. Lines break only at spaces outside backticks, so
/// paths and commands stay whole.
pub fn wrapped(label: &str, style: Style, text: impl Display) -> String {
    let indent = " ".repeat(label.chars().count() + 1);
    let options = textwrap::Options::new(WIDTH.saturating_sub(indent.len()).max(20))
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines: Vec<String> = text.to_string().lines().map(|line| bind_code(&plain(line))).collect();
    let body = textwrap::wrap(&lines.join("\n"), options).join(&format!("\n{indent}"));
    format!("{style}{label}{style:#} {}", body.replace(BOUND_SPACE, " "))
}

/// Replaces the spaces between backticks with `BOUND_SPACE`.
fn bind_code(line: &str) -> String {
    let mut parts: Vec<String> = line.split('`').map(str::to_owned).collect();
    for code in parts.iter_mut().skip(1).step_by(2) {
        *code = code.replace(' ', BOUND_SPACE);
    }
    parts.join("`")
}

/// Whether the output goes into the log of a GitHub Actions job.
pub fn in_github_actions() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Keeps GitHub's runner from taking text for a workflow command. The runner acts on a line that
/// starts with `::` after any spaces, and on `##[` anywhere in a line.
fn escape_workflow_commands(text: &str) -> String {
    text.split_inclusive(['\n', '\r']).map(escape_line).collect()
}

fn escape_line(line: &str) -> String {
    // Colour codes are stripped before a line is logged, so a `::` after one still starts the line.
    let visible = anstream::adapter::strip_str(line).to_string();
    let line = line.replace("##[", "##\\[");
    if visible.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line }
}

/// Makes text safe to print into the log of a CI job.
fn for_log(text: impl Display) -> String {
    let text = text.to_string();
    if in_github_actions() { escape_workflow_commands(&text) } else { text }
}

/// Prints a result to standard output. A write error is ignored, so that a closed pipe, as after
/// `| head`, neither stops the run nor loses its results.
pub fn print(text: impl Display) {
    let _ = BARS.suspend(|| writeln!(anstream::stdout(), "{}", for_log(text)));
}

/// Prints a workflow command for GitHub's runner. The caller must escape any user text in it.
pub fn workflow_command(command: &str) {
    let _ = BARS.suspend(|| writeln!(anstream::stdout(), "{command}"));
}

fn print_to_stderr(text: impl Display) {
    let _ = BARS.suspend(|| writeln!(anstream::stderr(), "{}", for_log(text)));
}

/// Passes on a line that a worker or one of its libraries printed.
pub fn worker_line(line: &str) {
    print_to_stderr(line);
}

/// Prints a status line like cargo's, with the verb in green and aligned right.
pub fn status(verb: &str, text: impl Display) {
    print_to_stderr(wrapped(&format!("{verb:>12}"), GOOD, text));
}

pub fn warning(text: impl Display) {
    print_to_stderr(wrapped("warning:", DOUBTFUL, text));
}

/// Prints the argument parser's message, which is laid out already.
pub fn wrong_usage(message: &str) {
    print_to_stderr(message.trim_end());
}

pub fn error(error: &Error) {
    print_to_stderr(wrapped("error:", BAD, error.message()));
    if let Some(help) = error.help() {
        print_to_stderr(wrapped(" help:", BOLD, help));
    }
}

fn spinners() -> MutexGuard<'static, Vec<(String, ProgressBar)>> {
    SPINNERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows a spinner on the terminal until `end_spinner` is called with the same label.
pub fn start_spinner(verb: &str, label: &str) {
    let style = ProgressStyle::with_template("{prefix} {wide_msg} {elapsed}")
        .unwrap_or(ProgressStyle::default_spinner());
    let prefix = format!("{verb:>12} {}", plain(label));
    let bar = BARS.add(ProgressBar::new_spinner().with_style(style).with_prefix(prefix));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(500));
    }
    spinners().push((label.to_string(), bar));
}

/// Shows progress beside the spinner with this label, or as a status line if there is no terminal.
pub fn progress(label: &str, text: &str) {
    let spinners = spinners();
    match spinners.iter().find(|(known, _)| known == label) {
        Some((_, bar)) if std::io::stderr().is_terminal() => bar.set_message(plain(text)),
        _ => status("Working", format_args!("{label}: {text}")),
    }
}

pub fn end_spinner(label: &str) {
    let mut spinners = spinners();
    if let Some(index) = spinners.iter().position(|(known, _)| known == label) {
        let (_, bar) = spinners.remove(index);
        bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_command_stays_on_one_line() {
        let command = format!("`rm -- '{}'`", "long name ".repeat(12));
        let text = wrapped("help:", Style::new(), format!("clear the folder with {command} first"));
        assert_eq!(text, format!("help: clear the folder with\n      {command}\n      first"));
    }

    #[test]
    fn no_line_of_a_log_is_a_workflow_command() {
        let text =
            format!("::warning::a\n  ::error::b\r{BAD}::add-mask::c\nx ##[error]d\nstd::mem");
        let logged = anstream::adapter::strip_str(&escape_workflow_commands(&text)).to_string();
        assert_eq!(
            logged,
            "\\::warning::a\n  \\::error::b\r\\::add-mask::c\nx ##\\[error]d\nstd::mem"
        );
    }
}
