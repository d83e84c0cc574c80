//! The system calls that only Linux has. On other systems they return errors, so that a crate with
//! benchmarks still compiles there and passes its tests.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod calls;
#[cfg_attr(target_os = "linux", path = "linux_memory.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other_memory.rs")]
mod memory;
mod memory_sizes;

pub use calls::*;
pub use memory::*;
pub use memory_sizes::{Heap, Pages};

use crate::error::{Error, error};

/// Whether benchmarks can run on this operating system.
pub const SUPPORTED: bool = cfg!(target_os = "linux");

/// The error for an operating system on which benchmarks cannot run.
pub fn unsupported() -> Error {
    error!(
        "trtbench measures on Linux only, and this is {}", std::env::consts::OS;
        "run the benchmarks on a Linux machine, in a container or in WSL"
    )
}

/// A program or a shared library in the memory of a process.
pub struct LoadedCode {
    pub file: std::path::PathBuf,
    /// The address at which the file's first part is mapped.
    pub start: u64,
}

/// The metadata that tells one state of a file from every other.
#[derive(serde::Serialize)]
pub struct Stamp {
    /// The device number and the inode number.
    pub place: (u64, u64),
    /// The number of hard links.
    pub links: u64,
    /// The size in bytes.
    pub length: u64,
    /// The modification time, which any program can set.
    pub modified: Option<std::time::SystemTime>,
    /// The change time (ctime) since the Unix epoch, which no program can set back.
    pub changed: std::time::Duration,
}
