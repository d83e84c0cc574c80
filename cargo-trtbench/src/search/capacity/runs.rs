//! Performs the short load runs of a search, and keeps their results and their time.

use trtbench_protocol::error::Result;
use trtbench_protocol::serving::{Arrivals, LoadRun, Served, ServedBatch};
use trtbench_protocol::spec::Bound;

/// The usual length of a load run, in seconds.
pub const RUN_SECONDS: f64 = 1.0;
/// The most requests of a load run, since the worker sends the time of each batch.
pub const MAX_REQUESTS: f64 = 1e5;

pub struct Runs<'a> {
    pub bound: Bound,
    /// The load run whose streams and batching every run copies.
    pub template: &'a LoadRun,
    pub seed: u64,
    /// The longest load run with which one round fits in the time, in seconds.
    pub max_run_seconds: f64,
    pub spent_seconds: f64,
    pub serve: &'a mut dyn FnMut(&LoadRun) -> Result<Served>,
    /// The result of each load run so far.
    pub served: Vec<Served>,
}

/// What one load run showed.
pub struct Run {
    pub arrivals: Arrivals,
    pub requests: u64,
    /// The share of the requests that were late.
    pub late_share: f64,
    pub batches: Vec<ServedBatch>,
    /// A seed for simulating the run on another schedule.
    pub spare_seed: u64,
}

impl Runs<'_> {
    /// Performs a load run of `length` times the usual length.
    pub fn perform(&mut self, rate: f64, length: f64) -> Result<Run> {
        let allowed = 1.0 - self.bound.percentile / 100.0;
        let seconds_for_one_late = 1.0 / (allowed * rate);
        let seconds = length * seconds_for_one_late.max(RUN_SECONDS).min(self.max_run_seconds);
        let count = (rate * seconds).ceil().clamp(1.0, MAX_REQUESTS) as u64;
        // Each run and each simulation has its own schedule, which no neighbouring seed shares.
        let seed = self.seed.rotate_left(32) ^ (2 * self.served.len() as u64);
        let load = LoadRun {
            arrivals: Arrivals::Poisson { rate, count, seed },
            bound: Some((self.bound.latency_ns, count)),
            ..self.template.clone()
        };
        let mut served = (self.serve)(&load)?;
        self.spent_seconds += seconds.max(served.requests as f64 / served.achieved);
        let run = Run {
            arrivals: load.arrivals,
            requests: served.requests,
            late_share: served.over_bound.unwrap_or(0) as f64 / served.requests as f64,
            batches: std::mem::take(&mut served.batches),
            spare_seed: seed ^ 1,
        };
        self.served.push(served);
        Ok(run)
    }
}
