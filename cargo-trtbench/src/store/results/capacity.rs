//! The highest rate that keeps a bound on the latency.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::spec::{Bound, Launch};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Capacity {
    pub bound: Bound,
    #[serde(flatten)]
    pub best: Deployment,
    pub tried: Vec<Deployment>,
}

/// One way of serving.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Deployment {
    /// The requests a second that are shown to keep the bound, or 0.
    pub rate: f64,
    /// Those that are shown to break it, or that cannot be served at all.
    pub upper: f64,
    pub streams: usize,
    pub max_batch: usize,
    pub launch: Option<Launch>,
}

/// A way of serving, in words.
pub fn way(streams: usize, max_batch: usize) -> String {
    let batches = if max_batch > 1 { format!(", batch ≤{max_batch}") } else { String::new() };
    format!("{streams} stream{}{batches}", if streams == 1 { "" } else { "s" })
}
