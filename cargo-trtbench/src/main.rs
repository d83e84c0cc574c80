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
    trtbench_runtime::worker::serve_if_asked();
    let outcome = commands::dispatch(cli::parse()).unwrap_or_else(|error| {
        report::console::error(&error);
        Outcome::Failed
    });
    // Exit code 2 means wrong usage. In that case clap has already exited.
    ExitCode::from(match outcome {
        Outcome::Fine => 0,
        Outcome::Failed => 1,
        Outcome::Regressed => 3,
        Outcome::Inconclusive => 4,
    })
}
