//! A spin or a plan behind one call, for Rust and for Python.

use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CStr, c_char, c_void};

use crate::{Plan, Spin};

pub enum Work {
    Spin(Spin, u64),
    Plan(Plan),
}

impl Work {
    /// `what` is a number of microseconds, or the path of a plan.
    pub fn load(what: &str) -> Result<Self, Box<dyn Error>> {
        Ok(match what.parse() {
            Ok(micros) => Self::Spin(Spin::load()?, micros),
            Err(_) => Self::Plan(Plan::load(what.as_ref())?),
        })
    }

    /// # Safety
    ///
    /// `stream` must be a stream of the context that the work was loaded into.
    pub unsafe fn queue(&mut self, stream: *mut c_void) -> Result<(), Box<dyn Error>> {
        match self {
            Self::Spin(spin, micros) => Ok(spin.queue(stream, *micros)?),
            // SAFETY: the caller's.
            Self::Plan(plan) => unsafe { plan.queue(stream) },
        }
    }
}

thread_local! {
    static LOADED: RefCell<Option<&'static mut Work>> = const { RefCell::new(None) };
}

/// # Safety
///
/// `what` must end in a zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_load(what: *const c_char) -> bool {
    // SAFETY: the caller's.
    let work = Work::load(&unsafe { CStr::from_ptr(what) }.to_string_lossy());
    work.inspect_err(|error| eprintln!("{error}"))
        .map(|work| LOADED.set(Some(Box::leak(Box::new(work)))))
        .is_ok()
}

/// # Safety
///
/// As for [`Work::queue`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_queue(stream: *mut c_void) -> bool {
    // SAFETY: the caller's.
    LOADED.with_borrow_mut(|work| {
        work.as_mut().is_some_and(|work| unsafe { work.queue(stream) }.is_ok())
    })
}
