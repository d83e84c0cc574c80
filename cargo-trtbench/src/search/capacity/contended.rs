//! Finds the capacity of streams that hold each other up, by counting the late requests of real runs.
//!
//! The time of such a call includes its wait for the other calls, as for a lock, and so holds at no
//! other rate. A replay of those times would show no queue at all. A simulation serves here only to
//! correct each run for its empty queue at the start, and for the luck of its arrivals.

use std::time::Duration;

use trtbench_protocol::error::{Result, error};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::simulation::Bottleneck;
use trtbench_protocol::spec::Bound;

use super::estimate::Mean;
use super::runs::{MAX_REQUESTS, RUN_SECONDS, Runs};
use crate::experiment::CapacityRange;

/// Streams that reach this share of what each serves alone hardly hold each other up.
const INDEPENDENT_SHARE: f64 = 0.8;
/// The first runs bisect the rates up to the peak throughput.
const FIRST_RUNS: usize = 4;
/// In a round, this many runs are below the estimate, as many at it, and as many above it.
const RUNS_PER_LEVEL: usize = 6;
/// The factor between those three levels. Each further round doubles its distance from 1.
const FIRST_STEP: f64 = 1.25;
/// The fewest runs that can show an end of the range.
const MIN_RUNS_FOR_END: usize = 5;
/// A low share of late requests is a matter of rare bursts, which a few runs may miss. So the lower
/// end of the range is where at most this part of the allowed share is late.
const LOWER_END_SHARE: f64 = 0.7;
/// The peak throughput is a short measurement that errs low, by less than this factor.
const PEAK_MARGIN: f64 = 1.1;
/// The requests of the simulation that stands for the long run.
const LONG_RUN: u64 = 200_000;
/// How often a run's own arrivals are simulated, so that the drawn times average out.
const REPLAYS: usize = 16;

struct Sample {
    rate: f64,
    requests: f64,
    /// The share of late requests that the run suggests for the long run. Noise can make it negative.
    late_share: f64,
}

struct Search<'a> {
    /// The share of the requests that may be late.
    allowed: f64,
    peak_rate: f64,
    bottleneck: Bottleneck,
    runs: Runs<'a>,
    /// The samples are sorted by rate.
    samples: Vec<Sample>,
}

/// Searches for the capacity within `time`, with the arguments of the search by simulation. Returns
/// `None` where that search is right, because the streams hardly wait for each other.
pub fn search(
    bound: Bound,
    peak_rate: f64,
    (template, seed): (&LoadRun, u64),
    time: Duration,
    serve: &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<Option<CapacityRange>> {
    // Of two streams, one waits for a single other call at most, which a replay still gets right.
    let most_replayed_streams = if template.shared { 1 } else { 2 };
    if template.streams <= most_replayed_streams {
        return Ok(None);
    }
    let seconds = time.as_secs_f64().max(RUN_SECONDS);
    let max_run_seconds = seconds / (1 + FIRST_RUNS + 3 * RUNS_PER_LEVEL) as f64;
    let length = max_run_seconds.min(RUN_SECONDS).min(MAX_REQUESTS / peak_rate);
    let alone = serve(&LoadRun {
        arrivals: Arrivals::Closed(Duration::from_secs_f64(length)),
        streams: 1,
        bound: Some((bound.latency_ns, u64::MAX)),
        ..template.clone()
    })?;
    if !template.shared && peak_rate >= INDEPENDENT_SHARE * template.streams as f64 * alone.achieved
    {
        return Ok(None);
    }
    let bottleneck = Bottleneck::new(&alone.batches, peak_rate);
    let mut search = Search {
        allowed: 1.0 - bound.percentile / 100.0,
        peak_rate,
        bottleneck: bottleneck.ok_or_else(|| error!("a load run served no request"))?,
        runs: Runs {
            bound,
            template,
            seed,
            max_run_seconds,
            spent_seconds: length,
            serve,
            served: Vec::new(),
        },
        samples: Vec::new(),
    };
    for _ in 0..FIRST_RUNS {
        search.run(search.aim())?;
    }
    let mut step = FIRST_STEP;
    loop {
        let round_start = search.runs.spent_seconds;
        for _ in 0..RUNS_PER_LEVEL {
            let aim = search.aim();
            for rate in [aim / step, aim, aim * step] {
                search.run(rate.min(peak_rate))?;
            }
        }
        step = 2.0 * step - 1.0;
        let range = search.range();
        let round_seconds = search.runs.spent_seconds - round_start;
        if !range.cut_short || search.runs.spent_seconds + round_seconds > seconds {
            return Ok(Some(CapacityRange { load_runs: search.runs.served, ..range }));
        }
    }
}

impl Search<'_> {
    fn run(&mut self, rate: f64) -> Result<()> {
        let run = self.runs.perform(rate, 1.0)?;
        let bound_ns = self.runs.bound.latency_ns as f64;
        let long_run = Arrivals::Poisson { rate, count: LONG_RUN, seed: run.spare_seed };
        let correction = self.bottleneck.late_share(&long_run, bound_ns, 1)
            - self.bottleneck.late_share(&run.arrivals, bound_ns, REPLAYS);
        let sample =
            Sample { rate, requests: run.requests as f64, late_share: run.late_share + correction };
        let position = self.samples.partition_point(|sample| sample.rate <= rate);
        self.samples.insert(position, sample);
        Ok(())
    }

    /// How many samples lie below the capacity. Single runs contradict each other, so this is the
    /// split below which the late requests stay furthest under those that are allowed.
    fn samples_below(&self) -> usize {
        let mut excess = 0.0;
        let mut least_excess = 0.0;
        let mut below = 0;
        for (position, sample) in self.samples.iter().enumerate() {
            excess += (sample.late_share - self.allowed) * sample.requests;
            if excess <= least_excess {
                least_excess = excess;
                below = position + 1;
            }
        }
        below
    }

    /// The rate midway between the samples on either side of the capacity.
    fn aim(&self) -> f64 {
        let (below, above) = self.samples.split_at(self.samples_below());
        let lower = below.last().map_or(0.0, |sample| sample.rate);
        lower.midpoint(above.first().map_or(self.peak_rate, |sample| sample.rate))
    }

    /// The capacity so far. More requests are late at a higher rate, so neighbouring runs that clearly
    /// keep the bound vouch for the lowest of their rates, and those that break it for the highest.
    fn range(&self) -> CapacityRange {
        let rate = if self.samples_below() == 0 { 0.0 } else { self.aim() };
        let mut lower: f64 = 0.0;
        let mut upper = PEAK_MARGIN * self.peak_rate;
        for size in MIN_RUNS_FOR_END..=self.samples.len() {
            for neighbours in self.samples.windows(size) {
                let late_share = Mean::of(neighbours.iter().map(|sample| sample.late_share));
                if late_share.high <= LOWER_END_SHARE * self.allowed {
                    lower = lower.max(neighbours[0].rate);
                } else if late_share.low > self.allowed {
                    upper = upper.min(neighbours[size - 1].rate);
                }
            }
        }
        let requests: f64 = self.samples.iter().map(|sample| sample.requests).sum();
        let has_enough = requests * self.allowed >= self.samples.len() as f64 / 2.0;
        let is_done = rate == 0.0 || (has_enough && upper <= 2.0 * lower);
        CapacityRange {
            rate,
            lower: lower.min(rate),
            upper: upper.max(rate),
            cut_short: !is_done,
            load_runs: Vec::new(),
        }
    }
}
