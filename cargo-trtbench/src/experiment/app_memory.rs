//! Reads the GPU memory of an application's process from outside, through NVML.
//!
//! The application makes its own CUDA context, at a moment that nobody else knows. So the figure
//! includes that context, unlike an engine's.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use trtbench_protocol::record::Memory;
use trtbench_protocol::units::Bytes;
use trtbench_runtime::client::Monitor;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Follows the GPU memory of one process.
#[derive(Clone, Copy)]
pub struct AppMemory {
    source: Source,
    pub memory: Memory,
}

#[derive(Clone, Copy)]
enum Source {
    Process(u32),
    /// A container hides the process from NVML, so the figure is the change on the whole card.
    Card {
        bytes_before: u64,
    },
}

impl AppMemory {
    /// Takes the first reading of a process that has loaded. `card_before` is what the whole card
    /// held before the process started.
    pub fn new(monitor: &Monitor, process_id: u32, card_before: Option<u64>) -> Option<Self> {
        let source = match monitor.memory_of(process_id) {
            Some(_) => Source::Process(process_id),
            None => Source::Card { bytes_before: card_before? },
        };
        let bytes = source.read(monitor)?;
        // A context takes memory, so an application that has none here is on another GPU.
        let memory = Memory { loaded_bytes: bytes, peak_bytes: bytes };
        (bytes.0 > 0).then_some(Self { source, memory })
    }

    pub fn reads_whole_card(&self) -> bool {
        matches!(self.source, Source::Card { .. })
    }

    pub fn read(&mut self, monitor: &Monitor) {
        let bytes = self.source.read(monitor).unwrap_or_default();
        self.memory.peak_bytes = self.memory.peak_bytes.max(bytes);
    }

    /// Reads the memory again and again during `work`, to see what a call frees before it returns.
    pub fn follow<T>(&mut self, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.read(monitor);
                }
            });
            let _running = running;
            work()
        })
    }
}

impl Source {
    fn read(self, monitor: &Monitor) -> Option<Bytes> {
        Some(Bytes(match self {
            Self::Process(id) => monitor.memory_of(id)?,
            Self::Card { bytes_before } => monitor.card_memory()?.saturating_sub(bytes_before),
        }))
    }
}
