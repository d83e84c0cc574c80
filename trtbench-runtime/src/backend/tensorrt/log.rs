//! Collects what TensorRT logs. TensorRT gives the reason for a failure only to its logger.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use trtbench_protocol::error::Result;
use trtx::{LogHandler, Logger, Severity};

/// The largest number of logged errors that one message quotes. The log file keeps all of them.
const MAX_REASONS: usize = 3;

/// The errors that TensorRT has logged since the last call of [`reasons`].
fn logged_errors() -> MutexGuard<'static, Vec<String>> {
    static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    ERRORS.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Handler;

impl LogHandler for Handler {
    fn log(&self, severity: Severity, message: &str) {
        if matches!(severity, Severity::InternalError | Severity::Error) {
            logged_errors().push(message.trim().to_owned());
        }
        // A worker's standard error goes to its log file.
        if severity != Severity::Verbose {
            eprintln!("[TensorRT {severity:?}] {message}");
        }
    }
}

/// Creates a logger that is never freed, because TensorRT keeps using the first logger that it is
/// given until the process ends.
pub fn logger() -> Result<&'static Logger> {
    let logger = Logger::new(Handler)?;
    Ok(Box::leak(Box::new(logger)))
}

/// Takes the errors that TensorRT has logged, and returns them on one line. Returns `fallback` if
/// TensorRT has logged none.
pub fn reasons(fallback: impl fmt::Display) -> String {
    let mut errors = std::mem::take(&mut *logged_errors());
    errors.retain(|error| !error.is_empty() && !is_node_dump(error));
    // On a machine with no GPU, every build logs that CUDA is absent, so those errors go last.
    errors.sort_by_key(|error| error.contains("catchCudaError"));
    errors.dedup();
    errors.truncate(MAX_REASONS);
    let text = if errors.is_empty() { fallback.to_string() } else { errors.join(" ") };
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ")
}

/// Whether an error is part of the dump of a whole node, which the ONNX parser logs before it gives
/// its reason.
fn is_node_dump(error: &str) -> bool {
    error.contains("--- Begin node ---")
        || error.contains("--- End node ---")
        || error.starts_with("input:")
}
