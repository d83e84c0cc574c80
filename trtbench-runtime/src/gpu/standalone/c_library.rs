//! Declares the functions of a C library that is opened at run time, as NVML and CUPTI are.

/// The status that NVML and CUPTI functions return when they succeed.
pub const SUCCESS: u32 = 0;
/// The status that a declared function returns if the installed library does not export it.
pub const MISSING_FUNCTION: u32 = u32::MAX;

/// Defines a struct with one unsafe method for each listed function of a library.
///
/// Each method returns the function's status code, or [`MISSING_FUNCTION`], which must be in scope. Its
/// caller must pass arguments that are valid for the C function.
macro_rules! c_library {
    ($(#[$doc:meta])* $library:ident { $($name:ident($($argument:ident: $type:ty),*);)* }) => {
        $(#[$doc])*
        pub struct $library {
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        impl $library {
            /// # Safety
            ///
            /// `find` must return null, or the address of the named function in a library that stays open.
            pub unsafe fn new(find: impl Fn(&str) -> *mut std::ffi::c_void) -> Self {
                Self {$(
                    // SAFETY: The declared signature matches the library's header, and null is `None`.
                    $name: unsafe {
                        std::mem::transmute::<
                            *mut std::ffi::c_void,
                            Option<unsafe extern "C" fn($($type),*) -> u32>,
                        >(find(stringify!($name)))
                    },
                )*}
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> u32 {
                // SAFETY: The caller guarantees that the arguments are valid.
                self.$name.map_or(MISSING_FUNCTION, |function| unsafe { function($($argument),*) })
            })*
        }
    };
}

pub(crate) use c_library;
