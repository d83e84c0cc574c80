//! Describes the C function from which a worker can learn a library's version.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a version function is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VersionFunction {
    /// A shared library exports the function under this name.
    Exported { file: PathBuf, name: String },
    /// The library is linked into the worker's own program, which exports nothing. The function is
    /// this many bytes after the program's start in memory.
    Linked { offset: u64 },
}

/// The signature of a version function, and how it encodes the version.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VersionForm {
    /// `const char *f(void)`
    Text,
    /// `int f(void)` or `size_t f(void)`, with the version as one decimal number.
    Number,
    /// `status f(int part, int *value)`, where the parts 0 to 2 are major, minor and patch.
    Parts,
    /// `status f(int *version)`, with 1000 × major + 10 × minor.
    CudaRuntime,
    /// `const OrtApiBase *f(void)`
    OnnxRuntime,
    /// `ov::Version f(void)`
    OpenVino,
}
