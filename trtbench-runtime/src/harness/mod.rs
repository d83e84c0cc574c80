//! The `main` of a bench binary. The binary acts as a worker if the plugin started it, and as a
//! criterion benchmark otherwise.

mod cuda_events;
mod declared;
mod runner;

use std::path::Path;
use std::process::ExitCode;

use criterion::Criterion;
use trtbench_protocol::error::abandon;
use trtbench_protocol::system;

pub use self::cuda_events::CudaEvents;
use self::runner::{criterion, is_testing, succeeds};
use crate::worker;

/// A hand-written criterion group. `Kind` only keeps the two implementations from overlapping.
pub trait Group<Kind> {
    fn run(&self);
}

impl<F: Fn()> Group<()> for F {
    fn run(&self) {
        self();
    }
}

impl<F: Fn(&mut Criterion<CudaEvents>)> Group<CudaEvents> for F {
    fn run(&self) {
        self(&mut criterion());
    }
}

/// Runs the `#[trt_bench]` functions, and then the hand-written groups.
pub fn main(manifest_dir: &str, groups: &[&dyn Fn()]) -> ExitCode {
    if !system::SUPPORTED {
        return report_unsupported_system();
    }
    worker::serve_if_asked();
    // Cargo and nextest also set this variable at run time. Unlike the compiled-in value, that one
    // is right even after the binary has moved.
    let base = std::env::var("CARGO_MANIFEST_DIR").unwrap_or_else(|_| manifest_dir.to_owned());
    let mut all_passed = false;
    succeeds("cannot list the benchmarks", || {
        all_passed = declared::run_all(Path::new(&base)).unwrap_or_else(|error| abandon(error));
    });
    for group in groups {
        all_passed &= succeeds("a criterion group failed", group);
    }
    criterion().final_summary();
    if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says that this operating system is not supported. Under `cargo test` the binary still succeeds,
/// so that the benchmarks do not break the user's test suite.
fn report_unsupported_system() -> ExitCode {
    if is_testing() {
        eprintln!("the benchmarks are skipped: {}", system::unsupported());
        ExitCode::SUCCESS
    } else {
        eprintln!("error: {}", system::unsupported());
        ExitCode::FAILURE
    }
}
