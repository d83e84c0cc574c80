//! Finds the highest rate that keeps a bound on a percentile of the latency.
//!
//! A rate passes by a binomial test on its late requests, as in the early stopping of MLPerf's
//! LoadGen. Every rate has the same seeded schedule, faster or slower.

mod replay;
#[cfg(test)]
mod tests;

use std::time::Duration;

use statrs::distribution::{Binomial, DiscreteCDF};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::spec::Bound;

use self::replay::{Replay, highest};
use crate::experiment::CapacityRange;

const RISK: f64 = 0.01;
/// It ends when a rate that passes is this close to one that does not, or is not expected to.
const PRECISION: f64 = 1.015;
/// One stall of the host makes as many requests late as a server would that is slower by up to this
/// factor. The mean time of a request is far steadier, so the search aims by that while it can.
const DOUBT: f64 = 1.06;
/// It first aims at this share of the late requests that still pass, to leave room for a small stall.
const ROOM: f64 = 0.96;
/// It aims below the expected rate by this factor, since only a rate that passes can be the result.
const MARGIN: f64 = 1.005;
/// After a rate that did not pass, it aims lower by at least this factor.
const RETREAT: f64 = 1.01;
/// From the rate that it ends on, it goes up by this much, then by half as much, until the bound breaks.
const STEP: f64 = 1.12;
/// The seconds of a stretch that only has to tell roughly, and of one that decides. The shorter a
/// stretch, the further below the true capacity a rate must be to pass.
const SECONDS: (f64, f64) = (1.0, 4.5);
/// The loads that are tried first, as shares of the most that can be served.
const SCOUTED: [f64; 3] = [0.6, 0.8, 0.9];
/// A stretch has at least this many requests beyond the percentile.
const BEYOND: f64 = 10.0;
/// After so many aimed stretches the load does not behave as a queue does, and ranges are halved.
const AIMED: usize = 4;
/// Below this share of the most that can be served, queueing is not what breaks the bound.
const LOWEST: f64 = 0.02;

/// The most late requests among `count` that prove the percentile kept, and the fewest that prove it broken.
fn thresholds(bound: Bound, count: u64) -> Result<(Option<u64>, u64)> {
    let late = Binomial::new(1.0 - bound.percentile / 100.0, count)?;
    // Both lie well above this, which saves time at high rates.
    let mean = late.p() * count as f64;
    let least = (mean - 4.0 * mean.sqrt()) as u64;
    let first = |share: f64| (least..=count).find(|&it| late.cdf(it) > share).unwrap_or(count);
    Ok((first(RISK).checked_sub(1), first(1.0 - RISK) + 1))
}

struct Search<'a> {
    bound: Bound,
    most: f64,
    like: &'a LoadRun,
    seed: u64,
    time: Duration,
    /// The seconds of a stretch that decides.
    long: f64,
    serve: &'a mut dyn FnMut(&LoadRun) -> Result<Served>,
    stretches: Vec<Served>,
    /// In such stretches: the highest rate that has passed, or 0, and the lowest that has not.
    passed: f64,
    failed: f64,
    /// The rates that any stretch has shown to break the bound.
    broken: Vec<f64>,
}

/// `most` is the rate of a closed loop. Of `like`, only the arrivals and the bound are replaced.
pub fn search(
    bound: Bound,
    most: f64,
    (like, seed): (&LoadRun, u64),
    time: Duration,
    serve: &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<CapacityRange> {
    let long = (time.as_secs_f64() / 4.0).clamp(SECONDS.0, SECONDS.1);
    let (stretches, passed, failed, broken) = (Vec::new(), 0.0, most, Vec::new());
    let mut search =
        Search { bound, most, like, seed, time, long, serve, stretches, passed, failed, broken };
    search.check_time()?;
    let scouted = search.scout()?;
    let cut_short = !search.narrow()?;
    if cut_short && search.passed == 0.0 && scouted < search.failed {
        search.passed = scouted;
    }
    // A rate that did not pass need not be shown to fail, so the upper end is sought too.
    let (mut rate, mut seconds) = (STEP * PRECISION * search.passed, SECONDS.0);
    while !cut_short && rate > 0.0 && rate < search.upper() {
        if search.passes(rate, seconds)?.is_none() {
            break;
        }
        // The schedule may begin calmly. A long stretch ends as soon as the bound is broken.
        (rate, seconds) = (rate * STEP.sqrt(), long);
    }
    Ok(CapacityRange {
        rate: search.passed,
        upper: search.upper(),
        cut_short,
        stretches: search.stretches,
    })
}

impl Search<'_> {
    fn count(&self, rate: f64, seconds: f64) -> u64 {
        (rate * seconds).ceil().max((BEYOND / (1.0 - self.bound.percentile / 100.0)).round()) as u64
    }

    /// A slow model may need longer for its first stretch than the whole search has.
    fn check_time(&self) -> Result<()> {
        let count = self.count(0.0, 0.0);
        let seconds = count as f64 / (SCOUTED[0] * self.most);
        if seconds > self.time.as_secs_f64().max(SECONDS.0) {
            bail!("to show {}, each rate needs {count} requests, which take about {seconds:.0} s", self.bound; "pass --max-time {:.0}s, or bound a lower percentile", 4.0 * seconds);
        }
        Ok(())
    }

    /// It ends early once more than `late` requests have exceeded the bound.
    fn offer(&self, rate: f64, count: u64, late: u64) -> LoadRun {
        LoadRun {
            arrivals: Arrivals::Poisson { rate, count, seed: self.seed },
            bound: Some((self.bound.latency_ns, late)),
            ..self.like.clone()
        }
    }

    /// One stall can break a short stretch, so a higher rate that has passed overrules it.
    fn upper(&self) -> f64 {
        self.broken.iter().copied().filter(|&it| it > self.passed).fold(self.most, f64::min)
    }

    /// Serves one stretch. `None` if there is no time for it.
    fn passes(&mut self, rate: f64, seconds: f64) -> Result<Option<bool>> {
        let count = self.count(rate, seconds);
        if count as f64 / rate > self.time.as_secs_f64() && !self.stretches.is_empty() {
            return Ok(None);
        }
        let (passing, breaking) = thresholds(self.bound, count)?;
        let offer = self.offer(rate, count, breaking - 1);
        let served = (self.serve)(&offer)?;
        let took = served.requests as f64 / served.achieved.max(f64::MIN_POSITIVE);
        self.time = self.time.saturating_sub(Duration::from_secs_f64(took));
        let is_broken = served.requests < count || served.overloaded;
        let passes = !is_broken && served.over_bound <= passing;
        self.broken.extend(is_broken.then_some(rate));
        self.stretches.push(served);
        // At a low rate, every stretch is long enough to decide.
        match (count == self.count(rate, self.long), passes) {
            (true, true) => self.passed = rate,
            (true, false) => self.failed = self.failed.min(rate),
            (false, _) => {}
        }
        Ok(Some(passes))
    }

    /// Raises the rate in short stretches until some requests are late, and returns the highest that
    /// passed. That proves little, since a backlog takes time to build up.
    fn scout(&mut self) -> Result<f64> {
        let mut passed = 0.0;
        for rate in SCOUTED.map(|load| load * self.most) {
            if self.passes(rate, SECONDS.0)? != Some(true) {
                break;
            }
            passed = rate;
            if self.stretches.iter().any(|it| it.over_bound > Some(0)) {
                break;
            }
        }
        Ok(passed)
    }

    /// The highest rate at which a stretch that decides should pass, to judge by the last one.
    fn expected(&self, misses: u32) -> Option<f64> {
        // After two rates that should have passed and did not, the lateness is no accident.
        let doubt = if misses < 2 { DOUBT } else { 1.0 };
        let room = if misses == 0 { ROOM } else { 1.0 };
        let last = self.stretches.last().filter(|it| !it.overloaded)?;
        let seen = self.offer(last.rate, last.requests, last.over_bound?);
        let server = Replay::fitted(&seen, last, doubt);
        let passes = |rate: f64| {
            let count = self.count(rate, self.long);
            let passing = thresholds(self.bound, count).ok().and_then(|it| it.0);
            let aimed_at = passing.map(|late| (room * late as f64).round() as u64);
            aimed_at.is_some_and(|late| server.keeps(&self.offer(rate, count, late)))
        };
        Some(highest((LOWEST * self.most, self.most), passes))
    }

    /// Raises `passed` as far as it goes. Returns false if the time is up first.
    fn narrow(&mut self) -> Result<bool> {
        let (mut has_just_passed, mut misses) = (false, 0);
        for tries in 0.. {
            let (passed, failed, expected) = (self.passed, self.failed, self.expected(misses));
            if failed <= (PRECISION * passed).max(LOWEST * self.most)
                || has_just_passed && expected.is_some_and(|it| it <= PRECISION * passed)
            {
                break;
            }
            let aim = expected.map(|it| (it / MARGIN).min(failed / RETREAT));
            let lowest = passed.max(LOWEST * self.most);
            let rate = match aim.filter(|it| tries < AIMED && (lowest..failed).contains(it)) {
                Some(aim) => aim,
                None if passed > 0.0 => (passed + failed) / 2.0,
                None => 0.6 * failed,
            };
            let Some(passes) = self.passes(rate, self.long)? else { return Ok(false) };
            (has_just_passed, misses) = (passes, misses + u32::from(!passes));
        }
        Ok(true)
    }
}
