//! Finds the CUDA contexts that an application has created, without creating any itself.

use std::ptr::null_mut;

use trtbench_protocol::error::Result;

use super::driver::check;
use super::driver_library;
use super::sys::{self, CUcontext, CUresult};

const SEARCHING: &str = "looking for the application's contexts";

/// The active primary context of each GPU, which nearly every library uses, and the context that is
/// current on this thread.
#[derive(Default)]
pub struct Contexts(Vec<CUcontext>);

impl Contexts {
    /// Updates the list to the contexts that exist at this moment.
    pub fn look(&mut self) -> Result<()> {
        if !driver_library::is_present() {
            return Ok(());
        }
        let mut gpu_count = 0;
        // SAFETY: The driver's library is loaded, and the pointer is to a live local.
        let status = unsafe { sys::cuDeviceGetCount(&mut gpu_count) };
        if status != CUresult::CUDA_SUCCESS {
            // The call fails until the application has started the driver.
            return Ok(());
        }
        self.0.clear();
        for ordinal in 0..gpu_count {
            if let Some(context) = active_primary_context(ordinal)? {
                self.0.push(context);
            }
        }
        let mut current = null_mut();
        // SAFETY: The driver has started, and the pointer is to a live local.
        check(unsafe { sys::cuCtxGetCurrent(&mut current) }, SEARCHING)?;
        if !current.is_null() && !self.0.contains(&current) {
            self.0.push(current);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that all processes together hold on the GPU of the first context.
    pub fn card_memory(&self) -> Option<u64> {
        let context = *self.0.first()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: The driver only returns an error for a context that has been destroyed. The pop
        // matches the push, and both pointers are to live locals.
        let status = unsafe {
            check(sys::cuCtxPushCurrent_v2(context), SEARCHING).ok()?;
            let status = sys::cuMemGetInfo_v2(&mut free, &mut total);
            sys::cuCtxPopCurrent_v2(&mut null_mut());
            status
        };
        (status == CUresult::CUDA_SUCCESS).then(|| (total - free) as u64)
    }

    /// Waits for the work on every stream of every context.
    pub fn wait(&self) -> Result<()> {
        for &context in &self.0 {
            // SAFETY: The driver only returns an error for a context that has been destroyed. The
            // pop matches the push, so the thread gets its own context back.
            unsafe {
                check(sys::cuCtxPushCurrent_v2(context), "entering the application's context")?;
                let status = sys::cuCtxSynchronize();
                sys::cuCtxPopCurrent_v2(&mut null_mut());
                check(status, "running the application's work")?;
            }
        }
        Ok(())
    }
}

/// The primary context of a GPU, if it is in use. The context is retained and never released, so
/// its handle stays valid.
fn active_primary_context(ordinal: i32) -> Result<Option<CUcontext>> {
    let mut device = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDeviceGet(&mut device, ordinal) }, SEARCHING)?;

    let mut flags = 0;
    let mut active = 0;
    // SAFETY: The driver has just returned the device, and both pointers are to live locals.
    check(unsafe { sys::cuDevicePrimaryCtxGetState(device, &mut flags, &mut active) }, SEARCHING)?;
    if active == 0 {
        return Ok(None);
    }

    let mut context = null_mut();
    // SAFETY: The driver has just returned the device, and the pointer is to a live local.
    check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) }, SEARCHING)?;
    Ok(Some(context))
}
