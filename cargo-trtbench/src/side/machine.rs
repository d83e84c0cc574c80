//! What all sides share: this machine's workers and devices, and the signal to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use trtbench_protocol::error::Result;
use trtbench_runtime::client::{Client, Notice, Options};

use super::libraries::LibraryScanner;
use crate::event::{Event, Events};

pub struct MachineSettings {
    /// The index of the GPU to use, among the visible GPUs.
    pub device: usize,
    /// How long a worker may stay silent.
    pub timeout: Option<Duration>,
    /// Whether downloads are forbidden.
    pub offline: bool,
    /// The folder that workers print into. Without one, each line becomes an event.
    pub logs: Option<PathBuf>,
}

pub struct Machine {
    pub client: Client,
    pub events: Events,
    pub libraries: LibraryScanner,
    pub offline: bool,
}

impl Machine {
    /// Creates the client for workers and installs the signal handlers. From then on, Ctrl-C asks
    /// the work to stop, and does not end the process at once.
    pub fn start(settings: MachineSettings, events: Events) -> Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal lets finished results be saved, and a second one ends the process.
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let listener = events.clone();
        let observer = move |notice: Notice| {
            listener.send(match notice {
                Notice::Progress { label, text } => Event::Progress { label, text },
                Notice::Waiting { device } => Event::WaitingForDevice { device },
                Notice::Printed { line } => Event::WorkerPrinted { line },
            });
        };
        let MachineSettings { device, timeout, offline, logs } = settings;
        let options = Options { logs, timeout, device, interrupted, observer: Arc::new(observer) };
        Ok(Self {
            client: Client::new(options)?,
            events,
            libraries: LibraryScanner::default(),
            offline,
        })
    }

    /// Fails once the user has pressed Ctrl-C.
    pub fn check_interrupt(&self) -> Result<()> {
        self.client.options.check_interrupt()
    }
}
