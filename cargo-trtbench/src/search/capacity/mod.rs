//! Finds the highest request rate that keeps a bound on a percentile of the latency.
//!
//! Short load runs near that rate record how long each batch takes. A long schedule is then simulated
//! with all those times, and the capacity is the rate at which the allowed share of its requests is
//! late. Each run's times are also simulated alone, on a schedule of their own, and the spread of
//! those simulations gives the range. Last, the real runs must not have been later than simulated.
//!
//! Where calls wait for each other, as those of a shared state do, `contended` searches instead.

mod contended;
mod estimate;
mod runs;
#[cfg(test)]
mod tests;

use std::time::Duration;

use trtbench_protocol::error::{Result, bail, error};
use trtbench_protocol::serving::{LoadRun, Served, ServedBatch};
use trtbench_protocol::simulation::SimulatedServer;
use trtbench_protocol::spec::Bound;
use trtbench_protocol::stats::median;

use self::estimate::{Mean, crossing};
use self::runs::{RUN_SECONDS, Run, Runs};
use crate::experiment::CapacityRange;

/// The first load runs are at these shares of the peak throughput. They show where to measure.
const FIRST_LOADS: [f64; 3] = [0.2, 0.5, 0.8];
/// The load runs of one round. Another round follows only where the range is still wide.
const RUNS: usize = 10;
/// The simulation of one run is long enough for this many late requests. Those of a round together
/// show the capacity to about 1%.
const SIMULATED_LATE: f64 = 200.0;

/// What one load run showed.
struct Sample {
    rate: f64,
    requests: u64,
    /// The share of the real requests that were late.
    late_share: f64,
    batches: Vec<ServedBatch>,
    server: SimulatedServer,
}

struct Search<'a> {
    bound: Bound,
    /// The share of the requests that may be late.
    allowed: f64,
    peak_rate: f64,
    runs: Runs<'a>,
    /// The capacity that each load run suggests by itself.
    suggestions: Vec<f64>,
    /// How many real requests are late for each simulated one.
    correction: f64,
}

/// Searches for the capacity within `time`. `peak_rate` is the rate of a closed loop. Each load run is
/// `template` with other arrivals and a bound, and `serve` performs it.
pub fn search(
    bound: Bound,
    peak_rate: f64,
    (template, seed): (&LoadRun, u64),
    time: Duration,
    serve: &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<CapacityRange> {
    let allowed = 1.0 - bound.percentile / 100.0;
    // Fewer requests would miss slow batches that are common enough to break the bound.
    let needed_requests = (RUNS as f64 / allowed).round();
    let needed_seconds = needed_requests / peak_rate;
    let seconds = time.as_secs_f64();
    if needed_seconds > seconds.max(RUN_SECONDS) {
        bail!(
            "to show {bound}, the search needs {needed_requests} requests, which take at least {needed_seconds:.0} s";
            "pass --max-time {:.0}s, or bound a lower percentile", 4.0 * needed_seconds
        );
    }
    if let Some(range) = contended::search(bound, peak_rate, (template, seed), time, serve)? {
        return Ok(range);
    }
    let mut search = Search {
        bound,
        allowed,
        peak_rate,
        runs: Runs {
            bound,
            template,
            seed,
            max_run_seconds: seconds.max(RUN_SECONDS) / (RUNS + FIRST_LOADS.len()) as f64,
            spent_seconds: 0.0,
            serve,
            served: Vec::new(),
        },
        suggestions: Vec::new(),
        correction: 1.0,
    };
    for load in FIRST_LOADS {
        search.run(load * peak_rate, 0.5)?;
    }
    let mut samples = Vec::new();
    loop {
        let round_start = search.runs.spent_seconds;
        for _ in 0..RUNS {
            samples.push(search.run(search.aim(), 1.0)?);
        }
        let is_confirmed = search.confirm(&samples[samples.len() - RUNS..]);
        let rate = search.capacity(&samples)?;
        let range =
            estimate::range(search.aim(), peak_rate, search.allowed_in_simulation(), |rate| {
                Mean::of(samples.iter().map(|sample| search.simulate(&sample.server, rate)))
            });
        let requests: u64 = samples.iter().map(|sample| sample.requests).sum();
        let is_done = is_confirmed && range.is_narrow && requests as f64 >= needed_requests;
        let round_seconds = search.runs.spent_seconds - round_start;
        if is_done || search.runs.spent_seconds + round_seconds > seconds {
            return Ok(CapacityRange {
                rate,
                lower: range.lower.min(rate),
                upper: range.upper.max(rate),
                cut_short: !is_done,
                load_runs: search.runs.served,
            });
        }
    }
}

impl Search<'_> {
    /// The rate of the next load run. The time of a batch depends on the rate, so the runs follow the
    /// capacity. They follow the median of three, so that one stall does not lead them away.
    fn aim(&self) -> f64 {
        let latest = self.suggestions.iter().rev().take(3).copied();
        median(latest).unwrap_or(self.peak_rate).min(self.peak_rate)
    }

    fn allowed_in_simulation(&self) -> f64 {
        self.allowed / self.correction
    }

    /// The share of late requests at this rate.
    fn simulate(&self, server: &SimulatedServer, rate: f64) -> f64 {
        server.late_share(rate, self.bound.latency_ns as f64, server.requests())
    }

    /// A server that replays `batches`, on a schedule that is long enough for `runs` load runs.
    fn server(&self, batches: &[ServedBatch], runs: usize, seed: u64) -> Result<SimulatedServer> {
        // A queue needs as many requests to settle as p99 takes, and those of p99.9 fill enough memory.
        let wanted = runs * (SIMULATED_LATE / self.allowed.clamp(0.001, 0.01)) as usize;
        let length = wanted.max(batches.iter().map(|batch| batch.requests).sum());
        SimulatedServer::new(self.runs.template, batches, length as u64, seed)
            .ok_or_else(|| error!("a load run served no request"))
    }

    /// The capacity with the times of all the runs in turn. Simulated alone, a run that was slow by
    /// chance would stay slow for ever, and lower the result.
    fn capacity(&self, samples: &[Sample]) -> Result<f64> {
        let batches = Vec::from_iter(samples.iter().flat_map(|sample| &sample.batches).copied());
        let server = self.server(&batches, RUNS, !self.runs.seed)?;
        let keeps_bound = |rate| self.simulate(&server, rate) <= self.allowed_in_simulation();
        Ok(crossing(self.aim(), self.peak_rate, keeps_bound).below)
    }

    /// Performs a load run of `length` times the usual length.
    fn run(&mut self, rate: f64, length: f64) -> Result<Sample> {
        let Run { requests, late_share, batches, spare_seed, .. } =
            self.runs.perform(rate, length)?;
        let server = self.server(&batches, 1, spare_seed)?;
        self.suggest(&server, rate);
        Ok(Sample { rate, requests, late_share, batches, server })
    }

    /// Notes the capacity by a short simulation with the times of a run at `rate`.
    fn suggest(&mut self, server: &SimulatedServer, rate: f64) {
        let bound_ns = self.bound.latency_ns as f64;
        let keeps_bound = |rate| {
            server.late_share(rate, bound_ns, server.requests() / 4) <= self.allowed_in_simulation()
        };
        let found = crossing(rate, self.peak_rate, keeps_bound);
        // The times say little about rates far below their own.
        self.suggestions.push(found.above.max(rate / 2.0));
    }

    /// Whether the simulation explains the late requests of these real runs. If they were clearly later
    /// than it says, and later than is allowed, it is corrected from here on.
    fn confirm(&mut self, samples: &[Sample]) -> bool {
        let simulated: Vec<f64> =
            samples.iter().map(|sample| self.simulate(&sample.server, sample.rate)).collect();
        let real = Mean::of(samples.iter().map(|sample| sample.late_share));
        let pairs = samples.iter().zip(&simulated);
        let excess = Mean::of(pairs.map(|(run, share)| run.late_share - self.correction * share));
        if excess.low <= 0.0 || real.value <= self.allowed {
            return true;
        }
        let expected = Mean::of(simulated.into_iter()).value;
        self.correction = real.value / expected.max(self.allowed_in_simulation());
        false
    }
}
