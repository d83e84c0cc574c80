//! The latencies of each process under the loads that the user asked for.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::serving::{Distribution, Served};
use trtbench_protocol::units::significant;

use super::capacity::describe_deployment;

/// One rate or request trace, served by one number of streams with one largest batch size.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Load {
    /// The offered load, in requests per second.
    pub rate: f64,
    /// The number of streams that serve requests at the same time.
    pub streams: usize,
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
    /// The latencies from each request's scheduled arrival to its answer, in nanoseconds.
    pub latency_ns: Distribution,
}

impl LoadProcess {
    pub fn new(wave: usize, served: &Served) -> Self {
        Self { wave, overloaded: served.overloaded, latency_ns: served.latency_ns.clone() }
    }
}

impl From<&Served> for Load {
    /// The load of a single run, whose schedule is not known.
    fn from(served: &Served) -> Self {
        let Served { rate, streams, max_batch, .. } = *served;
        let processes = vec![LoadProcess::new(0, served)];
        Self { rate, streams, max_batch, schedule: None, processes }
    }
}

impl Load {
    /// Whether more than half of the processes could not keep up.
    pub fn is_overloaded(&self) -> bool {
        let overloaded = self.processes.iter().filter(|process| process.overloaded);
        2 * overloaded.count() > self.processes.len()
    }

    /// Describes the load, such as `500/s` or `500/s with 2 streams`.
    pub fn describe(&self) -> String {
        let rate = significant(self.rate);
        if self.streams == 1 && self.max_batch == 1 {
            return format!("{rate}/s");
        }
        format!("{rate}/s with {}", describe_deployment(self.streams, self.max_batch))
    }
}
