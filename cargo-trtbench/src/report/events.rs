//! Shows the events of a command on the terminal, as status lines like cargo's.

use trtbench_protocol::units::show_nanos;

use super::{console, verdicts};
use crate::event::{Activity, Event, Events};
use crate::verdict::Outcome;

pub fn terminal_events() -> Events {
    Events::new(show)
}

fn show(event: Event) {
    match event {
        Event::Began { activity, label } => begin(activity, label),
        Event::Progress { label, text } => console::progress(label, text),
        Event::Ended { label } => console::end_spinner(label),
        Event::WaitingForDevice { device } => {
            console::status(
                "Waiting",
                format_args!("for other trtbench work on the {device} to finish"),
            );
        }
        Event::WorkerPrinted { line } => console::worker_line(line),
        Event::CompilingRevision { commit } => {
            console::status("Compiling", format_args!("the benches of {commit:.8}"));
        }
        Event::CompilingSetUp { description } => {
            console::status("Compiling", format_args!("the benches with {description}"));
        }
        Event::CompilingBorrowed { commit } => {
            console::status("Compiling", format_args!("today's bench files against {commit:.8}"));
        }
        Event::Built { id, took } => console::status("Built", format_args!("{id} in {took:.1?}")),
        Event::TryingCandidate { change, backend } => {
            console::status("Trying", format_args!("{change} on {backend}"));
        }
        Event::TimingPart { precision, first_node } => {
            console::status(
                "Timing",
                format_args!("how much {precision} saves from node `{first_node}` onwards"),
            );
        }
        Event::NewBest { change, p50_ns } => {
            let time = p50_ns.map(|nanos| format!(", {}", show_nanos(nanos))).unwrap_or_default();
            console::status("Best", format_args!("so far: {change}{time}"));
        }
        Event::ExaminingCommit { description, suspects } => {
            console::status(
                "Bisecting",
                format_args!("{description}, one of {suspects} commits left"),
            );
        }
        Event::CommitExamined { commit, finding } => {
            console::status("Found", format_args!("{commit:.8} {finding}"));
        }
        Event::Warning(text) => console::warning(text),
        // A failure is shown at once, so that the user can look into it while a long suite goes on.
        Event::RowFinished(row) if row.outcome() != Outcome::Fine => {
            console::status("Result", format_args!("{}: {}", row.identity.id, verdicts::word(row)));
        }
        Event::RowFinished(_) => {}
    }
}

/// Starts a spinner. Work that is always slow also gets a permanent line. Other work gets none,
/// because its result is often in the cache.
fn begin(activity: Activity, label: &str) {
    let verb = format!("{activity:?}");
    match activity {
        Activity::Fetching => {
            console::status(&verb, format_args!("{label} with pip, into the cache"))
        }
        Activity::Measuring | Activity::Diagnosing => console::status(&verb, label),
        Activity::Building | Activity::Comparing | Activity::Searching => {}
    }
    console::start_spinner(&verb, label);
}
