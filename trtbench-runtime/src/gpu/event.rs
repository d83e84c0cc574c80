//! Owns a CUDA event, which marks a point in a stream's work.

use std::ptr::null_mut;

use trtbench_protocol::error::Result;

use super::driver::check;
use super::stream::Stream;
use super::sys;

/// An owned CUDA event.
pub struct CudaEvent(pub(super) sys::CUevent);

impl CudaEvent {
    pub fn new(_stream: &Stream) -> Result<Self> {
        let mut event = null_mut();
        // SAFETY: The stream proves that a context is current, and the pointer is to a live local.
        check(unsafe { sys::cuEventCreate(&mut event, 0) }, "creating an event")?;
        Ok(Self(event))
    }

    /// Waits until the GPU has passed the point where the event was recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: This value owns the event, so the handle is valid.
        check(unsafe { sys::cuEventSynchronize(self.0) }, "running the timed work")
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: The event and the stream are borrowed, so both handles are valid.
        check(unsafe { sys::cuEventRecord(self.0, stream.0) }, "recording an event")
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: This value owns the event, so nothing else destroys or uses it.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
