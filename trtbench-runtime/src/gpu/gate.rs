//! The gate, which holds a stream back until the host has queued all the work that is to be timed.
//!
//! Closing the gate makes the stream wait until a word of pinned memory reaches the next ticket
//! number. The host opens the gate by writing that number to the word.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;

use super::driver::check;
use super::memory::PinnedMemory;
use super::stream::Stream;
use super::sys;

/// How long after the watchdog first sees a closed gate it forces the gate open.
///
/// Work that synchronises, loads a kernel or fills the launch queue blocks the host behind a closed
/// gate, so the host would never get to open it.
const WATCHDOG_TIMEOUT: Duration = Duration::from_millis(400);

/// A gate for one stream, with a watchdog thread that prevents deadlock.
pub struct Gate {
    state: Arc<GateState>,
    /// The address at which the GPU sees the pinned word.
    device_address: sys::CUdeviceptr,
    watchdog: Option<JoinHandle<()>>,
    _word_memory: PinnedMemory,
}

impl Gate {
    pub fn new(stream: &Stream) -> Result<Self> {
        let memory = PinnedMemory::holding(stream, &[0; 4])?;
        let mut device_address = 0;
        // SAFETY: The memory was allocated as mapped memory, and the pointer is to a live local.
        let status = unsafe {
            sys::cuMemHostGetDevicePointer_v2(&mut device_address, memory.start.cast(), 0)
        };
        check(status, "mapping the timer's gate into GPU memory")?;
        // SAFETY: The memory is aligned, the host uses it only through this atomic, and it is freed
        // only after `drop` has joined the watchdog.
        let word = unsafe { AtomicU32::from_ptr(memory.start.cast()) };
        let state =
            Arc::new(GateState { word, ticket: AtomicU32::new(0), done: AtomicBool::new(false) });
        let watched = Arc::clone(&state);
        let watchdog =
            thread::Builder::new().name("watchdog".into()).spawn(move || watched.run_watchdog())?;
        Ok(Self { state, device_address, watchdog: Some(watchdog), _word_memory: memory })
    }

    /// Makes `stream` wait, and returns the ticket that opens the gate again.
    ///
    /// Returns `None` if the driver cannot make a stream wait, as on some virtual GPUs.
    pub fn close(&self, stream: &Stream) -> Result<Option<u32>> {
        let ticket = self.state.ticket.fetch_add(1, SeqCst).wrapping_add(1);
        let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0;
        // SAFETY: The stream is alive, and the address is that of the word which this gate owns.
        let status =
            unsafe { sys::cuStreamWaitValue32_v2(stream.0, self.device_address, ticket, at_least) };
        if status != sys::CUresult::CUDA_SUCCESS {
            self.state.open(ticket);
        }
        if status == sys::CUresult::CUDA_ERROR_NOT_SUPPORTED {
            return Ok(None);
        }
        check(status, "closing the timer's gate")?;
        Ok(Some(ticket))
    }

    /// Lets the stream run. Returns false if the watchdog had already opened the gate.
    pub fn open(&self, ticket: u32) -> bool {
        self.state.open(ticket)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.state.done.store(true, SeqCst);
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.thread().unpark();
            // A destructor has no way to report that the watchdog panicked.
            watchdog.join().ok();
        }
    }
}

/// The state that a gate shares with its watchdog. The gate is closed while `word` is one less than
/// `ticket`.
struct GateState {
    /// The word that the stream waits on. The gate's pinned memory holds it, and outlives the watchdog.
    word: &'static AtomicU32,
    /// The ticket from the last time that the gate was closed.
    ticket: AtomicU32,
    /// Tells the watchdog to stop.
    done: AtomicBool,
}

impl GateState {
    /// Opens the gate that was closed with `ticket`. Returns false if it was already open.
    fn open(&self, ticket: u32) -> bool {
        self.word.compare_exchange(ticket.wrapping_sub(1), ticket, SeqCst, SeqCst).is_ok()
    }

    /// Opens any gate that stays closed for [`WATCHDOG_TIMEOUT`].
    ///
    /// The watchdog must make no CUDA call, because the blocked thread may hold the driver's lock.
    fn run_watchdog(&self) {
        while !self.done.load(SeqCst) {
            let ticket = self.ticket.load(SeqCst);
            let first_seen = Instant::now();
            while !self.done.load(SeqCst) && first_seen.elapsed() < WATCHDOG_TIMEOUT {
                thread::park_timeout(WATCHDOG_TIMEOUT.saturating_sub(first_seen.elapsed()));
            }
            self.open(ticket);
        }
    }
}
