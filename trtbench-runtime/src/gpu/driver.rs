//! Turns the CUDA driver's status codes into errors.

use std::ffi::{CStr, c_char};

use trtbench_protocol::error::{Result, bail};

use super::sys::{self, CUresult};

/// Turns a failed driver status into an error. `doing` completes the phrase "CUDA failed while".
pub fn check(status: CUresult, doing: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        bail!(
            "the GPU ran out of memory while {doing}";
            "use a smaller batch, or stop other processes that use the GPU"
        );
    }
    let text = describe(status, sys::cuGetErrorString).unwrap_or("unknown error".to_owned());
    let name = describe(status, sys::cuGetErrorName).unwrap_or(status.0.to_string());
    bail!("CUDA failed while {doing}: {text} ({name})")
}

/// The text that `get` has for a status, if the driver knows that status.
fn describe(
    status: CUresult,
    get: unsafe fn(CUresult, *mut *const c_char) -> CUresult,
) -> Option<String> {
    let mut text = std::ptr::null();
    // SAFETY: The driver leaves the pointer null, or sets it to a static C string.
    unsafe {
        get(status, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
