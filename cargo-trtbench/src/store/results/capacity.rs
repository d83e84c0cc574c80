//! The result of a capacity search, as the results file holds it.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::serving::MAX_CALLERS;
use trtbench_protocol::spec::{Bound, Launch};

/// The highest request rate that keeps a bound on the latency, and the deployment that reaches it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Capacity {
    /// The bound on a percentile of the latency.
    pub bound: Bound,
    /// The deployment with the highest capacity.
    #[serde(flatten)]
    pub best: Deployment,
    /// Each deployment that was searched, with its own capacity.
    pub tried: Vec<Deployment>,
}

/// One way of serving requests, with its capacity.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Deployment {
    /// The highest rate that keeps the bound, in requests per second, or 0.
    pub rate: f64,
    /// The lower end of the 99% confidence interval of `rate`. If absent, `rate` is that end.
    pub lower: Option<f64>,
    /// The upper end of that interval, in requests per second.
    pub upper: f64,
    /// The number of streams that serve requests at the same time.
    pub streams: usize,
    /// Whether all streams call one state, from `call_shared`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The most requests that are merged into one batch.
    pub max_batch: usize,
    /// How the work was launched on the GPU.
    pub launch: Option<Launch>,
}

/// Describes a deployment, such as `2 streams, batch ≤8` or `shared state`.
pub fn describe_deployment(streams: usize, max_batch: usize, shared: bool) -> String {
    if shared {
        let limit =
            if streams < MAX_CALLERS { format!(", callers ≤{streams}") } else { String::new() };
        return format!("shared state{limit}");
    }
    let batches = if max_batch > 1 { format!(", batch ≤{max_batch}") } else { String::new() };
    let noun = if streams == 1 { "stream" } else { "streams" };
    format!("{streams} {noun}{batches}")
}
