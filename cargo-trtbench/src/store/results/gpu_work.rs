//! What an application's call has the GPU do, as the results file holds it.

use serde::{Deserialize, Serialize};
use trtbench_protocol::record::Latency;

/// Each figure is the median over the calls that were recorded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GpuWork {
    /// The time in which at least one kernel ran.
    pub busy_ns: Latency,
    /// The time in which only copies and fills ran.
    pub copies_ns: u64,
    pub launches: u64,
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    /// The part of both that is in pageable host memory.
    pub pageable_bytes: u64,
    pub synchronizations: u64,
    pub allocations: u64,
}

/// The recorded call of median length.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timeline {
    pub length_ns: u64,
    /// The earliest first.
    pub events: Vec<TimelineSpan>,
    /// How many later ones there were.
    pub left_out: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimelineSpan {
    /// Its position in the row's `layers`.
    pub layer: usize,
    pub stream: u32,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// The `kind` of an application's layers.
pub const KERNEL: &str = "kernel";
pub const COPY: &str = "copy";

impl GpuWork {
    /// What is left of a call's wall time: the GPU is idle, and waits for the host.
    pub fn waiting_ns(&self, wall_ns: f64) -> f64 {
        (wall_ns - self.busy_ns.p50 - self.copies_ns as f64).max(0.0)
    }
}
