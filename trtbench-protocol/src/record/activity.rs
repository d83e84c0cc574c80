//! What the GPU did during an application's calls, as CUPTI recorded it.

use serde::{Deserialize, Serialize};

/// The result of recording an application's GPU activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recording {
    /// The process has no CUDA context, so there is nothing to record.
    NoContext,
    /// The process has a CUDA context, but CUPTI cannot be used. The text says why, and what to do.
    Unavailable(String),
    /// The calls were recorded.
    Calls {
        /// The mangled names of the kernels.
        names: Vec<String>,
        /// The recorded calls, in order.
        calls: Vec<Call>,
    },
}

/// The GPU activity of one call of an application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// The index of the call's input.
    #[serde(default)]
    pub input: usize,
    /// Nanoseconds until the GPU had finished the call's work. Recording slows the host down.
    pub length_ns: u64,
    /// The kernels, copies and fills of the call.
    pub spans: Vec<Span>,
    /// The number of times that the host waited for the GPU.
    pub synchronizations: u64,
    /// The number of memory allocations through CUDA.
    pub allocations: u64,
}

/// One kernel, copy or fill on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// What the GPU did.
    pub work: Work,
    /// The id of the CUDA stream.
    pub stream: u32,
    /// When the work started, in nanoseconds from the start of the call.
    pub start_ns: u64,
    /// When the work ended, in nanoseconds from the start of the call.
    pub end_ns: u64,
}

/// A kind of work on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// A kernel, given by its index in the recording's list of names.
    Kernel(usize),
    /// A memory copy.
    Copy {
        /// The direction of the copy.
        route: Route,
        /// The size of the copy in bytes.
        bytes: u64,
        /// Whether one end is pageable host memory, which needs a staging buffer in the driver.
        pageable: bool,
    },
    /// A fill of memory with one value, such as `cudaMemset`.
    Fill,
}

/// The direction of a memory copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// A copy from the host to the GPU.
    ToDevice,
    /// A copy from the GPU to the host.
    ToHost,
    /// A copy within one GPU, between two GPUs, or within the host.
    Other,
}
