//! Times GPU work with two CUDA events, behind a gate.
//!
//! Two bare events mostly time the host, because the GPU idles while kernels are being queued. So a
//! [`Gate`] first blocks the stream. The start event, the work and the end event are queued behind
//! the gate, and only then does the host open it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Result, catching};

use super::driver::check;
use super::driver_library;
use super::event::CudaEvent;
use super::gate::Gate;
use super::stream::Stream;
use super::sys;

/// The times of one run.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// How much longer than `gpu` the host waited. Another process's time slice shows up here.
    pub delay: Duration,
    /// The time between the start event and the end event.
    pub gpu: Duration,
    /// The time that the host took to queue the work.
    pub enqueue: Duration,
    /// Whether the gate stayed closed until all work was queued. If not, `gpu` includes time in
    /// which the GPU waited for the host.
    pub gated: bool,
}

/// The signature of `cuEventElapsedTime`.
type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;

/// Times the work that is queued on one stream.
pub struct Timer {
    stream: Rc<Stream>,
    start: CudaEvent,
    end: CudaEvent,
    gate: Gate,
    elapsed_time: ElapsedTime,
}

impl Timer {
    pub fn new(stream: Rc<Stream>) -> Result<Self> {
        // SAFETY: `ElapsedTime` is the signature that the driver's header gives this function.
        let elapsed_time = unsafe { driver_library::function("cuEventElapsedTime")? };
        Ok(Self {
            start: CudaEvent::new(&stream)?,
            end: CudaEvent::new(&stream)?,
            gate: Gate::new(&stream)?,
            stream,
            elapsed_time,
        })
    }

    /// Times the GPU work that `work` queues, and waits for it to finish.
    pub fn time(&self, use_gate: bool, work: impl FnOnce() -> Result<()>) -> Result<Timing> {
        let ticket = if use_gate { self.gate.close(&self.stream)? } else { None };
        let queued = catching(|| {
            self.start()?;
            let began = Instant::now();
            work()?;
            let enqueue = began.elapsed();
            self.mark_end()?;
            Ok(enqueue)
        });
        // The gate must open even if `work` failed or panicked.
        let gated = match ticket {
            Some(ticket) => self.gate.open(ticket),
            None => false,
        };
        let enqueue = queued?;
        let opened = Instant::now();
        let gpu = self.elapsed()?;
        let delay = opened.elapsed().saturating_sub(gpu);
        Ok(Timing { gpu, enqueue, gated, delay })
    }

    /// Starts an interval without closing the gate.
    pub fn start(&self) -> Result<()> {
        self.start.record(&self.stream)
    }

    /// Ends the interval, waits for its work, and returns its length.
    pub fn stop(&self) -> Result<Duration> {
        self.mark_end()?;
        self.elapsed()
    }

    /// Ends the interval without waiting for its work.
    pub fn mark_end(&self) -> Result<()> {
        self.end.record(&self.stream)
    }

    /// Waits for the end of the interval, and returns its length.
    pub fn elapsed(&self) -> Result<Duration> {
        self.elapsed_until(&self.end)
    }

    /// Waits for `event`, and returns the time from the start of the interval to it.
    pub fn elapsed_until(&self, event: &CudaEvent) -> Result<Duration> {
        event.wait()?;
        let mut millis = 0.0;
        // SAFETY: Both events are borrowed, and the pointer is to a live local.
        let status = unsafe { (self.elapsed_time)(&mut millis, self.start.0, event.0) };
        check(status, "reading the time between two events")?;
        Ok(Duration::from_nanos((f64::from(millis) * 1e6).round() as u64))
    }
}
