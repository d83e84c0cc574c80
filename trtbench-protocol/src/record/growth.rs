//! The memory that a benchmark's calls keep.

use serde::{Deserialize, Serialize};

/// What each call keeps of one kind of memory. All figures are bytes a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Kept {
    /// The size of the leak, or 0 if the memory did not keep rising.
    pub bytes: f64,
    /// The slowest rate at which the memory rose over a part of the calls.
    pub least: f64,
    /// The fastest such rate. With no leak, it is the largest leak that fits the readings.
    pub most: f64,
    /// The least leak that these calls could have shown.
    pub resolution: f64,
}

impl Kept {
    /// A watch that would have shown a leak of this many bytes a call counts as thorough.
    pub const FINE: f64 = 1024.0;

    pub fn is_leak(&self) -> bool {
        self.bytes > 0.0
    }
}

/// What a worker saw of its memory while it repeated a call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WatchedGrowth {
    pub host: Kept,
    /// The growth of the memory in use on the whole GPU, which the driver hands out in large blocks.
    /// Absent if the process has no CUDA context.
    pub card: Option<Kept>,
}
