//! The memory that a benchmark's calls keep, as the results file holds it.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::record::Kept;

/// What each call of an application or a closure keeps.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Growth {
    /// The memory of the host.
    pub host: Kept,
    /// The memory from CUDA. Absent if the code uses no GPU, or if it could not be measured.
    pub gpu: Option<Kept>,
}

impl Growth {
    /// The larger of the two leaks, in bytes a call.
    pub fn bytes(&self) -> f64 {
        self.gpu.map_or(0.0, |gpu| gpu.bytes).max(self.host.bytes)
    }
}
