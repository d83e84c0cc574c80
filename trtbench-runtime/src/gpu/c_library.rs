//! Declares the functions of a C library that is opened at run time, as NVML and CUPTI are.

/// The status that NVML and CUPTI functions return when they succeed.
pub const SUCCESS: u32 = 0;
/// The status that a declared function returns if the installed library does not export it.
pub const MISSING_FUNCTION: u32 = u32::MAX;

/// Defines a struct around an open library, with one unsafe method for each listed function.
///
/// Each method returns the function's status code, or [`MISSING_FUNCTION`]. Its caller must pass
/// arguments that are valid for the C function.
macro_rules! c_library {
    ($(#[$doc:meta])* $library:ident { $($name:ident($($argument:ident: $type:ty),*);)* }) => {
        $(#[$doc])*
        pub struct $library(libloading::Library);

        impl $library {$(
            pub unsafe fn $name(&self, $($argument: $type),*) -> u32 {
                type Function = unsafe extern "C" fn($($type),*) -> u32;
                // SAFETY: The declared signature matches the library's header, and the caller
                // guarantees that the arguments are valid.
                unsafe {
                    match self.0.get::<Function>(stringify!($name)) {
                        Ok(function) => function($($argument),*),
                        Err(_) => $crate::gpu::c_library::MISSING_FUNCTION,
                    }
                }
            }
        )*}
    };
}

pub(super) use c_library;
