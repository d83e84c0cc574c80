//! Loads the CUDA driver, and finds its functions.

use std::sync::OnceLock;

use libloading::Library;
use trtbench_protocol::error::{Result, error};

const DRIVER_FILE: &str = "libcuda.so.1";

/// The driver's library, which stays loaded until the process ends.
fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: The driver's initialisers have no preconditions.
    LIBRARY.get_or_init(|| unsafe { Library::new(DRIVER_FILE) }.ok()).as_ref()
}

/// Whether the driver's library can be loaded.
pub fn is_present() -> bool {
    library().is_some()
}

/// Looks up a driver function by name.
///
/// # Safety
///
/// `F` must be the signature of the named function.
pub unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    let library = library().ok_or_else(|| error!("{DRIVER_FILE} was not found"))?;
    // SAFETY: The caller guarantees the signature, and the library is never unloaded.
    Ok(*unsafe { library.get::<F>(name) }?)
}
