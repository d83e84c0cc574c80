//! Owns the CUDA stream that timed work is queued on.

use std::ffi::c_void;

use trtbench_protocol::error::Result;

use super::device;
use super::driver::check;
use super::sys;

/// The CUDA stream that is timed. The stream belongs to the primary context of the first visible
/// GPU, and does not wait for the default stream.
#[derive(Debug)]
pub struct Stream(pub(super) sys::CUstream);

impl Stream {
    pub(crate) fn new() -> Result<Self> {
        device::enter_context()?;
        let mut stream = std::ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: A context has just been made current, and the pointer is to a live local.
        check(unsafe { sys::cuStreamCreate(&mut stream, flags) }, "creating a stream")?;
        Ok(Self(stream))
    }

    /// The stream's `CUstream` handle, which is also a `cudaStream_t`. Do not destroy it.
    pub fn raw(&self) -> *mut c_void {
        self.0
    }

    /// Waits for all queued work. Inside a timed closure, this wait makes the measured time include
    /// time spent on the host.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: This value owns the stream, so the handle is valid.
        check(unsafe { sys::cuStreamSynchronize(self.0) }, "running queued work")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: This value owns the stream, and the driver frees it only once its work is done.
        unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}
