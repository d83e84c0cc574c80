//! GPU work that is launched without trtbench, for other clocks to time beside ours.

#[cfg(feature = "tensorrt-rtx")]
mod plan;
#[cfg(feature = "tensorrt-rtx")]
mod work;

use std::ffi::c_void;

use cudarc::driver::{DriverError, result, sys};
#[cfg(feature = "tensorrt-rtx")]
pub use {plan::Plan, work::Work};

/// A kernel that spins for a known time, and a kernel that faults.
pub struct Spin {
    spin: sys::CUfunction,
    fault: sys::CUfunction,
}

impl Spin {
    /// Loads both kernels into the current context.
    pub fn load() -> Result<Self, DriverError> {
        let ptx = concat!(include_str!("spin.ptx"), "\0");
        // SAFETY: the PTX ends in a zero byte, and the module is never unloaded.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            Ok(Self {
                spin: result::module::get_function(module, c"spin".into())?,
                fault: result::module::get_function(module, c"fault".into())?,
            })
        }
    }

    /// Queues a kernel that spins for `micros` microseconds.
    pub fn queue(&self, stream: *mut c_void, micros: u64) -> Result<(), DriverError> {
        launch(self.spin, stream, micros * 1000)
    }

    /// Queues a kernel that accesses an illegal address.
    pub fn queue_fault(&self, stream: *mut c_void) -> Result<(), DriverError> {
        launch(self.fault, stream, 0)
    }
}

/// Queues `kernel` with a single thread.
fn launch(
    kernel: sys::CUfunction,
    stream: *mut c_void,
    mut argument: u64,
) -> Result<(), DriverError> {
    let grid = (1, 1, 1);
    let block = (1, 1, 1);
    let shared_bytes = 0;
    let mut arguments = [(&raw mut argument).cast()];
    // SAFETY: both kernels take one 64-bit argument.
    unsafe {
        result::launch_kernel(kernel, grid, block, shared_bytes, stream.cast(), &mut arguments)
    }
}
