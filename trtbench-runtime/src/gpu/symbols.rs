//! Opens a C library for the rest of the process.

use std::ffi::c_void;
use std::ptr::null_mut;

/// Returns a function that gives the address of each of the library's symbols, or null.
///
/// # Safety
///
/// The library's initialisers must have no preconditions.
pub unsafe fn open(name: &str) -> Option<impl Fn(&str) -> *mut c_void + use<>> {
    // SAFETY: The caller vouches for the initialisers.
    let library = &*Box::leak(Box::new(unsafe { libloading::Library::new(name) }.ok()?));
    Some(move |symbol: &str| {
        // SAFETY: The symbol is taken as a plain address.
        unsafe { library.get::<*mut c_void>(symbol) }.map_or(null_mut(), |address| *address)
    })
}
