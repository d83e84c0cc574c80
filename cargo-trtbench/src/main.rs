//! `cargo trtbench`: builds engines, has workers measure them, compares and reports.
//!
//! Each folder uses only the folders that docs/architecture.md lists below it.

mod cli;
mod commands;
mod event;
mod experiment;
mod report;
mod search;
mod side;
mod store;
mod subject;
mod suite;
mod verdict;

use std::process::ExitCode;

use crate::verdict::Outcome;

fn main() -> ExitCode {
    side::program::launcher::serve_if_asked();
    trtbench_runtime::worker::serve_if_asked();
    let command = match cli::parse() {
        Ok(command) => command,
        Err(misuse) => {
            commands::refuse(&misuse);
            return ExitCode::from(2);
        }
    };
    let outcome = commands::dispatch(command).unwrap_or_else(|error| {
        report::console::error(&error);
        Outcome::Failed
    });
    ExitCode::from(match outcome {
        Outcome::Fine => 0,
        Outcome::Failed => 1,
        Outcome::Regressed => 3,
        Outcome::Inconclusive => 4,
    })
}
