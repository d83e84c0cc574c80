//! Loads the CUDA driver, and turns its status codes into errors.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use trtbench_protocol::error::{Result, bail};

const DRIVER_FILE: &str = "libcuda.so.1";

/// Whether the driver's library can be loaded. Ask this before any call through cudarc, which
/// panics if the library is missing.
pub fn is_present() -> bool {
    // SAFETY: The driver's initialisers have no preconditions.
    let Ok(library) = (unsafe { libloading::Library::new(DRIVER_FILE) }) else {
        return false;
    };
    // The library stays loaded, because cudarc opens it next.
    std::mem::forget(library);
    true
}

/// Looks up a driver function by name.
///
/// cudarc binds only the variant of each function that belongs to the CUDA version it was compiled
/// for, and drivers of other versions lack some of those variants.
///
/// # Safety
///
/// `F` must be the signature of the named function.
pub unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: The caller guarantees the signature. The pointer stays valid, because the driver
    // stays loaded until the process ends.
    unsafe {
        let library = libloading::Library::new(DRIVER_FILE)?;
        let function = library.get::<F>(name)?;
        Ok(*function)
    }
}

/// Turns a failed driver status into an error. `doing` completes the phrase "CUDA failed while".
pub fn check(status: CUresult, doing: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let error = DriverError(status);
    let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        bail!(
            "the GPU ran out of memory while {doing}";
            "use a smaller batch, or stop other processes that use the GPU"
        );
    }
    bail!("CUDA failed while {doing}: {text} ({status:?})")
}
