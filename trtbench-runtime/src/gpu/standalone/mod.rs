//! The code that needs only the standard library, because the plugin also compiles it into the library
//! that it injects into other programs.

pub mod c_library;
pub mod cupti;
pub mod records;
