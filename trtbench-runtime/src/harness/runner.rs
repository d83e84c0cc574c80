//! Sets criterion up from the command line, and reports the errors of the code that it runs.

use std::panic::{self, AssertUnwindSafe};

use criterion::Criterion;
use trtbench_protocol::error::Error;

use super::cuda_events::CudaEvents;

/// A criterion runner on the GPU's clock, configured by the command line.
pub fn criterion() -> Criterion<CudaEvents> {
    Criterion::default().with_measurement(CudaEvents::new()).configure_from_args()
}

/// Whether the command line has this flag.
pub fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

/// Whether `cargo test` or nextest started the binary, and not `cargo bench`.
pub fn is_testing() -> bool {
    !has_flag("--bench") || has_flag("--test")
}

/// Runs `code`, and returns whether it finished without unwinding. If it called `abandon`, prints
/// that error after `context`.
pub fn succeeds(context: &str, code: impl FnOnce()) -> bool {
    let Err(payload) = panic::catch_unwind(AssertUnwindSafe(code)) else { return true };
    if let Some(error) = payload.downcast_ref::<Error>() {
        eprintln!("\nerror: {context}: {error}");
    }
    false
}
