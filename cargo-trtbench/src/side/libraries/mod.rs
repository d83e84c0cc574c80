//! Finds the inference libraries that a worker has really loaded, and their versions.
//!
//! The plugin looks from outside, at the files that the process has mapped. That works for any
//! worker, of any release or language, and whichever code has loaded the library.

mod catalogue;
mod elf;
mod scan;

pub use self::catalogue::ONNX_RUNTIME;
pub use self::scan::LibraryScanner;
