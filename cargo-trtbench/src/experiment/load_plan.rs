//! Decides how many requests a load run has, and how many processes serve it.

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::serving::Arrivals;
use trtbench_protocol::spec::Settings;

use crate::subject::read_trace;
use crate::verdict::metric::THROUGHPUT;
use crate::verdict::{Limit, SETS_UNDER_LOAD};

/// The shortest default length of a load run at a given rate, in seconds.
const MIN_SECONDS: f64 = 2.0;
/// The longest default length of a load run at a given rate, in seconds.
const MAX_SECONDS: f64 = 10.0;
/// Between those two lengths, a load run lasts long enough for this many requests.
const TARGET_REQUESTS: f64 = 1000.0;
/// Clients run for this many times as long as the requests that they need would take in a trial.
const CLIENTS_TIME_MARGIN: f64 = 1.2;
/// The processes of each side that serve a load for a comparison, however long that takes.
const MIN_PROCESSES: usize = 3;

/// How much to measure under load. Both sides of a comparison share it.
#[derive(Clone, Copy)]
pub struct LoadPlan {
    /// The requests that any limits need: for the highest percentile, and to reach the input sets.
    requests_for_limits: Option<usize>,
    /// Whether a confidence interval needs the latencies of several processes.
    is_replicated: bool,
    /// The time for each capacity search, and for all load runs at the rates that were asked for.
    pub max_time: Duration,
}

impl LoadPlan {
    pub fn new(limits: &[Limit], is_replicated: bool, max_time: Duration) -> Self {
        let under_load = limits
            .iter()
            .filter(|limit| limit.metric.under_load.is_some() || limit.metric.is(&THROUGHPUT));
        let requests_for_limits = under_load.map(|limit| limit.metric.samples_needed).max();
        Self { requests_for_limits, is_replicated, max_time }
    }

    /// The plan with enough requests for limits to reach so many input sets. An application tells
    /// their number only once it has run.
    #[must_use]
    pub fn reaching(self, input_sets: usize) -> Self {
        let to_reach = input_sets.min(SETS_UNDER_LOAD);
        Self {
            requests_for_limits: self.requests_for_limits.map(|needed| needed.max(to_reach)),
            ..self
        }
    }

    /// Whether to serve the loads again, once `finished` processes a side have taken `spent`.
    pub fn wants_another_process(self, finished: usize, spent: Duration) -> bool {
        if self.is_replicated {
            finished < MIN_PROCESSES || spent < self.max_time
        } else {
            finished == 0
        }
    }

    /// The requests of a load run at this rate.
    fn requests_at(self, rate: f64, settings: &Settings) -> f64 {
        if let Some(nanos) = settings.serving.duration_ns {
            return rate * (nanos as f64 / 1e9);
        }
        let that_fit = rate * self.max_time.as_secs_f64();
        let for_limits = that_fit.min(self.requests_for_limits.unwrap_or(1) as f64);
        TARGET_REQUESTS.clamp(rate * MIN_SECONDS, rate * MAX_SECONDS).max(for_limits)
    }

    /// The length of a load run whose clients got this rate in a trial.
    pub fn seconds_for_clients(self, trial_rate: f64, settings: &Settings) -> f64 {
        let cautious_rate = trial_rate / CLIENTS_TIME_MARGIN;
        self.requests_at(cautious_rate, settings) / cautious_rate
    }

    /// The arrivals of each rate and each request trace that was asked for.
    pub fn schedules(self, settings: &Settings) -> Result<Vec<Arrivals>> {
        let serving = &settings.serving;
        let seed = settings.inputs.seed.unwrap_or(0);
        let mut schedules = Vec::new();
        for &rate in &serving.rates {
            let count = self.requests_at(rate, settings);
            schedules.push(Arrivals::Poisson { rate, count: count.ceil().max(1.0) as u64, seed });
        }
        schedules.extend(read_trace(serving)?);
        Ok(schedules)
    }
}
