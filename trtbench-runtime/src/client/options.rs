//! The options of a client: logs, timeouts, the GPU to use, and who is told about progress.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use trtbench_protocol::error::{ErrorCode, Result, error};
use trtbench_protocol::files;

/// The name of every log file starts with this prefix.
pub const LOG_PREFIX: &str = "trtbench-";

const DEFAULT_RUN_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

/// Makes the log names of this run unique. Errors point to logs, so a later run must not write
/// into the same files.
static RUN_ID: LazyLock<String> = LazyLock::new(|| {
    let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    format!("{seconds}-{}", std::process::id())
});

/// News that the client passes to its observer while it waits.
pub enum Notice<'a> {
    /// A long step reports its progress.
    Progress { label: &'a str, text: &'a str },
    /// Another process is measuring on this device.
    Waiting { device: &'a str },
    /// A worker that has no log file has printed a line.
    Printed { line: &'a str },
}

/// Says how a client runs its workers.
pub struct Options {
    /// The folder for the workers' log files. Without one, each printed line goes to the observer.
    pub logs: Option<PathBuf>,
    /// How long a worker may stay silent before it counts as hung.
    pub timeout: Option<Duration>,
    /// The index of the GPU to use, among the visible ones.
    pub device: usize,
    /// Becomes true when the user presses Ctrl-C.
    pub interrupted: Arc<AtomicBool>,
    /// Receives every notice.
    pub observer: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Options {
    /// The log file of the workers with this label, or `None` if no logs are kept.
    pub(super) fn log_file(&self, label: &str) -> Option<PathBuf> {
        let folder = self.logs.as_ref()?;
        Some(folder.join(format!("{LOG_PREFIX}{}-{}.log", files::safe_name(label), *RUN_ID)))
    }

    /// The timeout for requests that only run something.
    pub fn run_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_RUN_TIMEOUT)
    }

    /// The timeout for requests that may build an engine or compile kernels.
    pub fn build_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_BUILD_TIMEOUT)
    }

    /// Returns an error if the user has pressed Ctrl-C.
    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(error!("interrupted").with_code(ErrorCode::Interrupted));
        }
        Ok(())
    }
}
