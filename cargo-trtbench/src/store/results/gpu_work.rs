//! The GPU work of an application's call, as the results file holds it.

use serde::{Deserialize, Serialize};
use trtbench_protocol::record::Latency;

/// The GPU work of one call of an application. Each count is the median over the recorded calls.
/// With several inputs, it is the mean of their medians, rounded up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GpuWork {
    /// The time in which at least one kernel ran, in nanoseconds.
    pub busy_ns: Latency,
    /// The median time in which only copies and fills ran, in nanoseconds.
    pub copies_ns: u64,
    /// The number of kernel launches.
    pub launches: u64,
    /// The bytes copied from the host to the GPU.
    pub bytes_to_device: u64,
    /// The bytes copied from the GPU to the host.
    pub bytes_to_host: u64,
    /// The bytes of both directions that were copied from or to pageable host memory.
    pub pageable_bytes: u64,
    /// The number of times that the host waited for the GPU.
    pub synchronizations: u64,
    /// The number of memory allocations through CUDA.
    pub allocations: u64,
    /// With several inputs, the exact means, to which limits apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_of_inputs: Option<CallFigures>,
}

/// The figures of a call that limits apply to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallFigures {
    /// The time in which at least one kernel ran, in nanoseconds.
    pub busy_ns: f64,
    /// The number of kernel launches.
    pub launches: f64,
    /// The bytes copied from the host to the GPU.
    pub bytes_to_device: f64,
    /// The bytes copied from the GPU to the host.
    pub bytes_to_host: f64,
    /// The number of times that the host waited for the GPU.
    pub synchronizations: f64,
    /// The number of memory allocations through CUDA.
    pub allocations: f64,
}

/// The GPU work of one whole run of a program, with all its processes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WholeRun {
    /// The time in which at least one kernel ran, summed over the processes, in nanoseconds.
    pub busy_ns: u64,
    /// The number of kernels.
    pub launches: u64,
    /// How often one sequence of kernels repeats. `gpu_work` is of one such call. If this is absent, no
    /// sequence repeats, and `gpu_work` is of the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
}

/// The kernels and copies of an application's recorded call of median length.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timeline {
    /// The length of the call, in nanoseconds.
    pub length_ns: u64,
    /// The kernels and copies, the earliest first.
    pub events: Vec<TimelineSpan>,
    /// The number of events after the first 5000, which are not stored.
    pub left_out: usize,
}

/// One run of a kernel, or one copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimelineSpan {
    /// The index of this kernel or kind of copy in the row's `layers`.
    pub layer: usize,
    /// The id of the CUDA stream.
    pub stream: u32,
    /// The start, in nanoseconds since the call began.
    pub start_ns: u64,
    /// The end, in nanoseconds since the call began.
    pub end_ns: u64,
}

/// The `kind` of an application's layer that is a kernel.
pub const KERNEL: &str = "kernel";
/// The `kind` of an application's layer that copies or fills memory.
pub const COPY: &str = "copy";

impl GpuWork {
    /// The figures of the median call, or their means over several inputs.
    pub fn figures(&self) -> CallFigures {
        self.mean_of_inputs.unwrap_or(CallFigures {
            busy_ns: self.busy_ns.p50,
            launches: self.launches as f64,
            bytes_to_device: self.bytes_to_device as f64,
            bytes_to_host: self.bytes_to_host as f64,
            synchronizations: self.synchronizations as f64,
            allocations: self.allocations as f64,
        })
    }

    /// The part of a call's wall time in which the GPU is idle and waits for the host.
    pub fn waiting_ns(&self, wall_ns: f64) -> f64 {
        (wall_ns - self.figures().busy_ns - self.copies_ns as f64).max(0.0)
    }
}
