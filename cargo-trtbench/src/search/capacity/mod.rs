//! Finds the highest request rate that keeps a bound on a percentile of the latency.
//!
//! Each rate is tried in a load run. A rate passes by a binomial test on its late requests, as in the
//! early stopping of MLPerf's LoadGen. Every rate has the same seeded schedule, faster or slower.

mod replay;
#[cfg(test)]
mod tests;

use std::time::Duration;

use statrs::distribution::{Binomial, DiscreteCDF};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::spec::Bound;

use self::replay::{SimulatedServer, highest};
use crate::experiment::CapacityRange;

/// The chance that the binomial test passes or fails a rate wrongly.
const RISK: f64 = 0.01;
/// The search ends when a rate that passes is within this factor of a rate that does not pass, or is
/// not expected to.
const PRECISION: f64 = 1.015;
/// One stall of the host makes as many requests late as a server would that is slower by up to this
/// factor. The mean time of a request is far steadier, so the search aims by that time while it can.
const DOUBT: f64 = 1.06;
/// The search first aims at this share of the allowed late requests, to leave room for a small stall.
const ROOM: f64 = 0.96;
/// The search aims below the expected rate by this factor, since only a passing rate can be the result.
const MARGIN: f64 = 1.005;
/// After a rate that did not pass, the search aims lower by at least this factor.
const RETREAT: f64 = 1.01;
/// To find a rate that breaks the bound, the search goes up from its result by this factor, and then
/// in steps of half that size.
const STEP: f64 = 1.12;
/// The seconds of a short load run, which only gives a rough answer.
const SHORT_SECONDS: f64 = 1.0;
/// The most seconds of a long load run, which decides whether a rate passes. The shorter a load run
/// is, the further below the true capacity a rate must be to pass.
const LONG_SECONDS: f64 = 4.5;
/// The rates that are tried first, as shares of the highest throughput.
const FIRST_LOADS: [f64; 3] = [0.6, 0.8, 0.9];
/// A load run has at least this many requests beyond the percentile.
const BEYOND: f64 = 10.0;
/// The most long load runs whose rate is predicted by simulation. If these runs do not settle the
/// rate, the server does not behave like a queue, and the search halves the range instead.
const AIMED: usize = 4;
/// Below this share of the highest throughput, queueing is not what breaks the bound.
const LOWEST: f64 = 0.02;

/// The numbers of late requests that decide a load run.
struct Thresholds {
    /// The most late requests that prove the bound kept, or `None` if the run is too short for that.
    passing: Option<u64>,
    /// The fewest late requests that prove the bound broken.
    breaking: u64,
}

/// The thresholds of a load run with `count` requests.
fn thresholds(bound: Bound, count: u64) -> Result<Thresholds> {
    let distribution = Binomial::new(1.0 - bound.percentile / 100.0, count)?;
    // Both thresholds lie well above `least`, and starting there saves time at high rates.
    let mean = distribution.p() * count as f64;
    let least = (mean - 4.0 * mean.sqrt()) as u64;
    let quantile =
        |share: f64| (least..=count).find(|&late| distribution.cdf(late) > share).unwrap_or(count);
    Ok(Thresholds { passing: quantile(RISK).checked_sub(1), breaking: quantile(1.0 - RISK) + 1 })
}

struct Search<'a> {
    bound: Bound,
    /// The highest throughput, which is the rate of a closed loop.
    max_rate: f64,
    /// The load run whose streams and batching every run copies.
    template: &'a LoadRun,
    seed: u64,
    time_left: Duration,
    /// The seconds of a long load run in this search.
    long_seconds: f64,
    serve: &'a mut dyn FnMut(&LoadRun) -> Result<Served>,
    runs: Vec<Served>,
    /// The highest rate that has passed a long load run, or 0.
    passed: f64,
    /// The lowest rate that has not passed a long load run.
    failed: f64,
    /// The rates that a load run of any length has shown to break the bound.
    broken: Vec<f64>,
}

/// Searches for the capacity within `time`. `max_rate` is the rate of a closed loop. Each load run is
/// `template` with other arrivals and another bound, and `serve` performs it.
pub fn search(
    bound: Bound,
    max_rate: f64,
    (template, seed): (&LoadRun, u64),
    time: Duration,
    serve: &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<CapacityRange> {
    let mut search = Search {
        bound,
        max_rate,
        template,
        seed,
        time_left: time,
        long_seconds: (time.as_secs_f64() / 4.0).clamp(SHORT_SECONDS, LONG_SECONDS),
        serve,
        runs: Vec::new(),
        passed: 0.0,
        failed: max_rate,
        broken: Vec::new(),
    };
    search.check_time()?;
    let rough_rate = search.try_first_loads()?;
    let is_finished = search.narrow()?;
    if is_finished {
        search.find_breaking_rate()?;
    } else if search.passed == 0.0 && rough_rate < search.failed {
        search.passed = rough_rate;
    }
    Ok(CapacityRange {
        rate: search.passed,
        upper: search.upper(),
        cut_short: !is_finished,
        load_runs: search.runs,
    })
}

impl Search<'_> {
    /// The number of requests in a load run of about this length.
    fn request_count(&self, rate: f64, seconds: f64) -> u64 {
        let least = BEYOND / (1.0 - self.bound.percentile / 100.0);
        (rate * seconds).ceil().max(least.round()) as u64
    }

    /// Fails if the model is so slow that its first load run would outlast the whole search.
    fn check_time(&self) -> Result<()> {
        let count = self.request_count(0.0, 0.0);
        let seconds = count as f64 / (FIRST_LOADS[0] * self.max_rate);
        if seconds > self.time_left.as_secs_f64().max(SHORT_SECONDS) {
            bail!(
                "to show {}, each rate needs {count} requests, which take about {seconds:.0} s",
                self.bound;
                "pass --max-time {:.0}s, or bound a lower percentile", 4.0 * seconds
            );
        }
        Ok(())
    }

    /// A load run that ends early once more than `allowed_late` requests have exceeded the bound.
    fn load_run(&self, rate: f64, count: u64, allowed_late: u64) -> LoadRun {
        LoadRun {
            arrivals: Arrivals::Poisson { rate, count, seed: self.seed },
            bound: Some((self.bound.latency_ns, allowed_late)),
            ..self.template.clone()
        }
    }

    /// The lowest rate that is known to break the bound. One stall can break a short load run, so a
    /// broken rate does not count if a higher rate has passed.
    fn upper(&self) -> f64 {
        let above_passed = self.broken.iter().copied().filter(|&rate| rate > self.passed);
        above_passed.fold(self.max_rate, f64::min)
    }

    /// Performs one load run, and returns whether it passed. Returns `None` if there is no time for it.
    fn try_rate(&mut self, rate: f64, seconds: f64) -> Result<Option<bool>> {
        let count = self.request_count(rate, seconds);
        if count as f64 / rate > self.time_left.as_secs_f64() && !self.runs.is_empty() {
            return Ok(None);
        }
        let Thresholds { passing, breaking } = thresholds(self.bound, count)?;
        let run = self.load_run(rate, count, breaking - 1);
        let served = (self.serve)(&run)?;
        let took = served.requests as f64 / served.achieved.max(f64::MIN_POSITIVE);
        self.time_left = self.time_left.saturating_sub(Duration::from_secs_f64(took));
        let is_broken = served.requests < count || served.overloaded;
        let passes = !is_broken && served.over_bound <= passing;
        if is_broken {
            self.broken.push(rate);
        }
        self.runs.push(served);
        // At a low rate, a short load run has as many requests as a long one, and so decides too.
        let decides = count == self.request_count(rate, self.long_seconds);
        if decides && passes {
            self.passed = rate;
        } else if decides {
            self.failed = self.failed.min(rate);
        }
        Ok(Some(passes))
    }

    /// Raises the rate in short load runs until some requests are late, and returns the highest rate
    /// that passed. A short run proves little, since a backlog takes time to build up.
    fn try_first_loads(&mut self) -> Result<f64> {
        let mut passed = 0.0;
        for load in FIRST_LOADS {
            let rate = load * self.max_rate;
            if self.try_rate(rate, SHORT_SECONDS)? != Some(true) {
                break;
            }
            passed = rate;
            if self.runs.iter().any(|run| run.over_bound > Some(0)) {
                break;
            }
        }
        Ok(passed)
    }

    /// Predicts from the last load run the highest rate at which a long run passes. `misses` is the
    /// number of long runs that have not passed.
    fn expected_rate(&self, misses: u32) -> Option<f64> {
        let last = self.runs.last()?;
        if last.overloaded {
            return None;
        }
        // After two rates that should have passed and did not, the lateness is no accident.
        let doubt = if misses < 2 { DOUBT } else { 1.0 };
        let room = if misses == 0 { ROOM } else { 1.0 };
        let last_run = self.load_run(last.rate, last.requests, last.over_bound?);
        let server = SimulatedServer::fitted(&last_run, last, doubt);
        let passes = |rate: f64| {
            let count = self.request_count(rate, self.long_seconds);
            let Ok(Thresholds { passing: Some(passing), .. }) = thresholds(self.bound, count)
            else {
                return false;
            };
            let allowed_late = (room * passing as f64).round() as u64;
            server.keeps_bound(&self.load_run(rate, count, allowed_late))
        };
        Some(highest(LOWEST * self.max_rate, self.max_rate, passes))
    }

    /// Raises `passed` as far as it goes, in long load runs. Returns false if the time runs out first.
    fn narrow(&mut self) -> Result<bool> {
        let mut has_just_passed = false;
        let mut misses = 0;
        for tries in 0.. {
            let expected = self.expected_rate(misses);
            let close_enough = PRECISION * self.passed;
            let is_narrow = self.failed <= close_enough.max(LOWEST * self.max_rate);
            let expects_no_more = expected.is_some_and(|rate| rate <= close_enough);
            if is_narrow || (has_just_passed && expects_no_more) {
                break;
            }
            let rate = self.next_rate(if tries < AIMED { expected } else { None });
            let Some(passes) = self.try_rate(rate, self.long_seconds)? else { return Ok(false) };
            has_just_passed = passes;
            if !passes {
                misses += 1;
            }
        }
        Ok(true)
    }

    /// A rate just below the expected one, if that lies in the undecided range. Otherwise, a rate that
    /// splits the range.
    fn next_rate(&self, expected: Option<f64>) -> f64 {
        if let Some(expected) = expected {
            let aim = (expected / MARGIN).min(self.failed / RETREAT);
            let lowest = self.passed.max(LOWEST * self.max_rate);
            if (lowest..self.failed).contains(&aim) {
                return aim;
            }
        }
        if self.passed > 0.0 { (self.passed + self.failed) / 2.0 } else { 0.6 * self.failed }
    }

    /// Raises the rate above the result until a load run breaks the bound. The range needs this upper
    /// end, because a rate can fail to pass without being shown to break the bound.
    fn find_breaking_rate(&mut self) -> Result<()> {
        let mut rate = STEP * PRECISION * self.passed;
        let mut seconds = SHORT_SECONDS;
        while rate > 0.0 && rate < self.upper() {
            if self.try_rate(rate, seconds)?.is_none() {
                break;
            }
            rate *= STEP.sqrt();
            // The schedule may begin with no bursts. A long run ends as soon as the bound is broken.
            seconds = self.long_seconds;
        }
        Ok(())
    }
}
