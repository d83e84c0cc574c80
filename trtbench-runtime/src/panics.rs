//! Reports a panic on any thread of a worker that runs the user's code.
//!
//! A thread or an async task that panics leaves the others running. They would go on to time a
//! service that no longer works, or wait for its answer for ever. Only a panic hook sees all of these.

use std::panic::{self, PanicHookInfo};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use trtbench_protocol::error::Error;

static LISTENER: OnceLock<Box<dyn Fn(Error) + Send + Sync>> = OnceLock::new();
static HAS_HOOK: AtomicBool = AtomicBool::new(false);

/// Sets the function that receives this process's panics. Only the first call counts.
pub fn listen(listener: impl Fn(Error) + Send + Sync + 'static) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Passes each panic from now on to the listener, after the current hook has printed it. Call it
/// again after the user's set-up, which may have replaced the hook.
pub fn watch() {
    if HAS_HOOK.swap(true, Ordering::SeqCst) {
        return;
    }
    let previous = panic::take_hook();
    let reporter = Reporter;
    panic::set_hook(Box::new(move |info| {
        previous(info);
        reporter.report(info);
    }));
}

/// Lives as long as our hook does, and so shows when another hook has replaced it.
struct Reporter;

impl Reporter {
    fn report(&self, info: &PanicHookInfo) {
        let Some(listener) = LISTENER.get() else { return };
        let text = info.payload_as_str().unwrap_or("no message");
        let thread = std::thread::current();
        let thread = match thread.name() {
            Some("main") => String::new(),
            Some(name) => format!("on the thread `{name}`, "),
            None => "on another thread, ".to_owned(),
        };
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        listener(Error::new(format!("the benchmark panicked: {text} ({thread}at {place})")));
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        HAS_HOOK.store(false, Ordering::SeqCst);
    }
}
