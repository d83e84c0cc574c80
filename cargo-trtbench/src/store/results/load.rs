//! The latencies of each process under the loads that the user asked for.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::serving::{Distribution, MAX_CALLERS, Served};
use trtbench_protocol::stats::median;
use trtbench_protocol::units::{Bytes, significant};

use super::capacity::describe_deployment;

/// One rate, request trace or number of clients, served by one number of streams with one largest batch size.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Load {
    /// The offered load, in requests per second. Clients offer as much as is served.
    pub rate: f64,
    /// In a closed loop, the number of clients, each of which waits for its answer.
    pub clients: Option<usize>,
    /// The number of streams that serve requests at the same time.
    pub streams: usize,
    /// Whether all streams call one state, from `call_shared`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The most requests that one batch could hold.
    pub max_batch: usize,
    /// A hash of the arrival times, which every process shares.
    pub schedule: Option<Digest>,
    /// What each fresh process measured.
    pub processes: Vec<LoadProcess>,
}

/// What one fresh process measured under one load.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LoadProcess {
    /// The number of the wave, from 0.
    pub wave: usize,
    /// Whether the queue kept growing.
    pub overloaded: bool,
    /// With clients, the throughput in requests per second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub achieved: Option<f64>,
    /// The latencies from each request's scheduled arrival to its answer, in nanoseconds.
    pub latency_ns: Distribution,
    /// The most host memory that was resident in the process until the end of this load, in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rss_bytes: Option<Bytes>,
}

impl LoadProcess {
    pub fn new(wave: usize, served: &Served) -> Self {
        let achieved = served.clients.is_some().then_some(served.achieved);
        Self {
            wave,
            overloaded: served.overloaded,
            achieved,
            latency_ns: served.latency_ns.clone(),
            rss_bytes: served.rss_bytes,
        }
    }
}

impl From<&Served> for Load {
    /// The load of a single run, whose schedule is not known.
    fn from(served: &Served) -> Self {
        let Served { rate, clients, streams, shared, max_batch, .. } = *served;
        let processes = vec![LoadProcess::new(0, served)];
        Self { rate, clients, streams, shared, max_batch, schedule: None, processes }
    }
}

impl Load {
    /// Whether more than half of the processes could not keep up.
    pub fn is_overloaded(&self) -> bool {
        let overloaded = self.processes.iter().filter(|process| process.overloaded);
        2 * overloaded.count() > self.processes.len()
    }

    /// The median over the processes of their peak resident memory.
    pub fn rss_bytes(&self) -> Option<Bytes> {
        let sizes = self.processes.iter().filter_map(|process| Some(process.rss_bytes?.0 as f64));
        median(sizes).map(|bytes| Bytes(bytes as u64))
    }

    /// Whether both have the same deployment, and the same number of clients or no clients.
    pub fn is_served_like(&self, other: &Self) -> bool {
        self.clients == other.clients
            && self.streams == other.streams
            && self.shared == other.shared
            && self.max_batch == other.max_batch
    }

    /// Describes the load, such as `8 clients` or `500/s with 2 streams`.
    pub fn describe(&self) -> String {
        let demand = match self.clients {
            Some(1) => "1 client".to_owned(),
            Some(count) => format!("{count} clients"),
            None => format!("{}/s", significant(self.rate)),
        };
        let default_streams = if self.shared { MAX_CALLERS } else { 1 };
        if self.streams == default_streams && self.max_batch == 1 {
            return demand;
        }
        format!("{demand} with {}", describe_deployment(self.streams, self.max_batch, self.shared))
    }
}
