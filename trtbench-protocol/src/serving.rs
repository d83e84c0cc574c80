//! Load: requests that arrive on a schedule or from waiting clients, and what becomes of them.
//!
//! A latency counts from the scheduled arrival, so a stall delays every request behind it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// The most threads that call a shared state at the same time, and so the most clients.
pub const MAX_CALLERS: usize = 1024;

/// One load run: when its requests arrive, and how they are served.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadRun {
    /// When the requests arrive.
    pub arrivals: Arrivals,
    /// The number of streams that serve requests at the same time.
    pub streams: usize,
    /// Whether all streams call one state. Requests then also wait for each other inside the calls.
    #[serde(default)]
    pub shared: bool,
    /// The most requests that one batch may hold.
    pub max_batch: usize,
    /// How long a request may wait for its batch to fill.
    pub max_wait: Duration,
    /// A latency in nanoseconds, and how many requests may exceed it before the run ends early. A
    /// run with a bound also records its batches.
    pub bound: Option<(u64, u64)>,
}

/// The schedule on which requests arrive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    /// Requests arrive at random, as a Poisson process.
    Poisson {
        /// The mean number of requests per second.
        rate: f64,
        /// The total number of requests.
        count: u64,
        /// The seed of the random arrival times.
        seed: u64,
    },
    /// Requests arrive at these sorted times, in nanoseconds from the start.
    Times(Vec<u64>),
    /// A full batch arrives whenever a stream is free, for this long. It shows the peak throughput.
    Closed(Duration),
    /// Each client sends its next request as soon as it has its answer.
    Clients {
        /// The number of clients.
        count: usize,
        /// Answers before this time add no latency, since the first requests find the server empty.
        lead_in: Duration,
        /// No request is sent after this time. Those under way are still answered, and counted.
        length: Duration,
    },
}

/// The latencies of a load run. A percentile above the median needs ten requests above it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Distribution {
    /// The shortest latency, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The mean, in nanoseconds.
    pub mean: f64,
    /// The median, in nanoseconds.
    pub p50: f64,
    /// The 80th percentile, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p80: Option<f64>,
    /// The 90th percentile, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p90: Option<f64>,
    /// The 95th percentile, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p95: Option<f64>,
    /// The 99th percentile, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
    /// The 99.9th percentile, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p99_9: Option<f64>,
    /// The longest latency, in nanoseconds.
    pub max: f64,
}

/// The result of one load run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Served {
    /// The offered load, in requests per second. Clients offer as much as is served.
    pub rate: f64,
    /// In a closed loop, the number of clients, each of which waits for its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clients: Option<usize>,
    /// The throughput that was achieved, in requests per second.
    pub achieved: f64,
    /// Whether the queue kept growing. The latencies then depend on the length of the run.
    pub overloaded: bool,
    /// The number of streams that served requests at the same time. For a shared state, the most
    /// callers that were allowed.
    pub streams: usize,
    /// Whether all streams called one state, from `call_shared`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The most requests that one batch could hold.
    pub max_batch: usize,
    /// The number of requests that were served.
    pub requests: u64,
    /// The mean number of requests in a batch.
    pub mean_batch: f64,
    /// The latencies from each request's scheduled arrival to its answer, in nanoseconds.
    pub latency_ns: Distribution,
    /// The mean time that a request waited in the queue, in nanoseconds.
    pub queue_ns: f64,
    /// The mean time that a request spent on copying inputs and outputs, in nanoseconds.
    pub copies_ns: f64,
    /// The mean time that a request spent in the inference itself, in nanoseconds.
    pub compute_ns: f64,
    /// The share of the requests, from 0 to 1, that a free stream started over 20 µs late.
    pub started_late: f64,
    /// What late starts add to the mean latency, in nanoseconds.
    pub start_delay_ns: f64,
    /// The number of requests that exceeded the latency bound. Only a capacity search sets a bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_bound: Option<u64>,
    /// The most host memory that was resident in the process until the end of the run, in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rss_bytes: Option<Bytes>,
    /// Each batch of a run with a bound, in order. The results file leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub batches: Vec<ServedBatch>,
}

/// How long one batch kept its stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServedBatch {
    /// The number of requests in the batch.
    pub requests: usize,
    /// Whether the stream had to wait for the batch.
    pub after_idle: bool,
    /// The time from when the batch was due until its answers, in nanoseconds.
    pub nanos: u64,
}

impl LoadRun {
    /// The most streams that the run can keep busy at the same time.
    pub fn usable_streams(&self) -> usize {
        let requests = match &self.arrivals {
            Arrivals::Poisson { count, .. } => *count as usize,
            Arrivals::Times(times) => times.len(),
            Arrivals::Closed(_) => self.streams,
            Arrivals::Clients { count, .. } => *count,
        };
        self.streams.min(requests)
    }
}

impl Arrivals {
    /// The arrival times, in nanoseconds from the start. A closed loop has none.
    pub fn times(&self) -> Box<dyn Iterator<Item = u64> + Send> {
        match self {
            Self::Poisson { rate, count, seed } => Box::new(poisson_times(*rate, *count, *seed)),
            Self::Times(times) => Box::new(times.clone().into_iter()),
            Self::Closed(_) | Self::Clients { .. } => Box::new(std::iter::empty()),
        }
    }

    /// The offered requests per second, or `None` where the schedule does not fix them.
    pub fn rate(&self) -> Option<f64> {
        match self {
            Self::Poisson { rate, .. } => Some(*rate),
            Self::Times(times) => {
                let last = *times.last()?;
                // The requests at the last time open an interval that the schedule does not hold.
                let earlier = times.partition_point(|&time| time < last);
                (last > 0).then(|| earlier as f64 * 1e9 / last as f64)
            }
            Self::Closed(_) | Self::Clients { .. } => None,
        }
    }

    /// The number of clients, if the requests come from clients that wait for their answers.
    pub fn clients(&self) -> Option<usize> {
        match self {
            Self::Clients { count, .. } => Some(*count),
            _ => None,
        }
    }
}

/// The arrival times of a Poisson process, whose gaps are exponentially distributed.
fn poisson_times(rate: f64, count: u64, seed: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut now = 0.0;
    (0..count).map(move |_| {
        let gap = -(1.0 - random.f64()).ln() * 1e9 / rate;
        now += gap;
        now as u64
    })
}
