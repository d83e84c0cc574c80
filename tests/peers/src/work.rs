//! One interface to a spinning kernel or a TensorRT plan, for Rust and for Python.

use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CStr, c_char, c_void};

use crate::{Plan, Spin};

/// The GPU work that a clock times.
pub enum Work {
    Spin { kernel: Spin, micros: u64 },
    Plan(Plan),
}

impl Work {
    /// Loads work into the current context. `name` is a spin's microseconds, or a plan's path.
    pub fn load(name: &str) -> Result<Self, Box<dyn Error>> {
        Ok(match name.parse() {
            Ok(micros) => Self::Spin { kernel: Spin::load()?, micros },
            Err(_) => Self::Plan(Plan::load(name.as_ref())?),
        })
    }

    /// Queues the work once.
    ///
    /// # Safety
    ///
    /// `stream` must be a stream of the context that the work was loaded into.
    pub unsafe fn queue(&mut self, stream: *mut c_void) -> Result<(), Box<dyn Error>> {
        match self {
            Self::Spin { kernel, micros } => Ok(kernel.queue(stream, *micros)?),
            // SAFETY: the caller guarantees the stream's context.
            Self::Plan(plan) => unsafe { plan.queue(stream) },
        }
    }
}

thread_local! {
    /// The work that Python loaded last. It is leaked, because Python may still replay its graphs.
    static LOADED: RefCell<Option<&'static mut Work>> = const { RefCell::new(None) };
}

/// Calls [`Work::load`] for Python. On an error, it prints the error and returns false.
///
/// # Safety
///
/// `name` must point to a string that ends in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_load(name: *const c_char) -> bool {
    // SAFETY: the caller guarantees the zero byte.
    let name = unsafe { CStr::from_ptr(name) };
    match Work::load(&name.to_string_lossy()) {
        Ok(work) => {
            LOADED.set(Some(Box::leak(Box::new(work))));
            true
        }
        Err(error) => {
            eprintln!("{error}");
            false
        }
    }
}

/// Queues the work that [`peer_load`] loaded on this thread. Returns whether that succeeded.
///
/// # Safety
///
/// `stream` must be a stream of the context that the work was loaded into.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_queue(stream: *mut c_void) -> bool {
    LOADED.with_borrow_mut(|loaded| match loaded {
        // SAFETY: the caller guarantees the stream's context.
        Some(work) => unsafe { work.queue(stream) }.is_ok(),
        None => false,
    })
}
