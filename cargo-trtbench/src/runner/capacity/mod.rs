//! Finds the highest rate that keeps a bound on a percentile of the latency.
//!
//! A rate passes by a binomial test on its late requests, as in the early stopping of MLPerf's
//! LoadGen. Every rate has the same seeded schedule, faster or slower.

mod replay;

use std::time::Duration;

use statrs::distribution::{Binomial, DiscreteCDF};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, Offer, Served};
use trtbench_protocol::spec::Bound;

use self::replay::{Replay, highest};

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

pub struct Found {
    /// The highest rate that passed, or 0.
    pub rate: f64,
    /// The lowest that is known to fail.
    pub upper: f64,
    /// Whether the time was up before the search was done.
    pub cut_short: bool,
    pub stretches: Vec<Served>,
}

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
    like: &'a Offer,
    seed: u64,
    time: Duration,
    /// The seconds of a stretch that decides.
    long: f64,
    serve: &'a mut dyn FnMut(&Offer) -> Result<Served>,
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
    (like, seed): (&Offer, u64),
    time: Duration,
    serve: &mut dyn FnMut(&Offer) -> Result<Served>,
) -> Result<Found> {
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
    Ok(Found { rate: search.passed, upper: search.upper(), cut_short, stretches: search.stretches })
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
    fn offer(&self, rate: f64, count: u64, late: u64) -> Offer {
        Offer {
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

#[cfg(test)]
mod tests {
    use trtbench_protocol::serving::{Batch, Parts, Queue, Tally};

    use super::*;

    const BOUND: Bound = Bound { percentile: 99.0, latency_ns: 2_000_000 };
    /// ResNet-50's on an H100, with its copies.
    const SERVICE: u64 = 378_000;
    const ONE_STREAM: Offer = Offer {
        arrivals: Arrivals::Times(Vec::new()),
        streams: 1,
        max_batch: 1,
        max_wait: Duration::ZERO,
        bound: None,
    };

    /// `service` gives the nanoseconds of each request, by its number.
    fn scripted(offer: &Offer, service: &dyn Fn(u64) -> u64) -> Served {
        in_batches(offer, &|batch| service(batch.first))
    }

    fn in_batches(offer: &Offer, service: &dyn Fn(&Batch) -> u64) -> Served {
        let (mut queue, mut tally, mut now) = (Queue::new(offer), Tally::new(offer), 0);
        while let Some(due) = queue.due(now) {
            let batch = queue.take(due, due);
            let whole = service(&batch);
            now = due + whole;
            if !tally.add(&batch, Parts { whole, compute: whole }) {
                break;
            }
        }
        tally.finish()
    }

    fn found(bound: Bound, seed: u64, seconds: u64, service: &dyn Fn(u64) -> u64) -> Found {
        let (most, time) = (1e9 / service(1) as f64, Duration::from_secs(seconds));
        search(bound, most, (&ONE_STREAM, seed), time, &mut |it| Ok(scripted(it, service))).unwrap()
    }

    fn seconds_of(stretches: &[Served]) -> f64 {
        stretches.iter().map(|it| it.requests as f64 / it.rate).sum()
    }

    /// By stretches of 200,000 requests.
    fn true_capacity(bound: Bound, service: u64) -> f64 {
        let (mut low, mut high) = (0.0, 1e9 / service as f64);
        while high > 1.003 * low {
            let rate = (low + high) / 2.0;
            let arrivals = Arrivals::Poisson { rate, count: 200_000, seed: 99 };
            let long = Offer { arrivals, bound: Some((bound.latency_ns, 2000)), ..ONE_STREAM };
            let is_kept = scripted(&long, &|_| service).over_bound <= Some(2000);
            *if is_kept { &mut low } else { &mut high } = rate;
        }
        low
    }

    #[test]
    fn the_least_counts_are_those_of_loadgens_early_stopping() {
        assert_eq!(
            [458, 459, 661, 662].map(|count| thresholds(BOUND, count).unwrap().0),
            [None, Some(0), Some(0), Some(1)]
        );
    }

    #[test]
    fn the_true_capacity_of_a_queue_is_near_what_is_found() {
        // With the second bound, the queue is nearly never empty.
        for bound in [BOUND, Bound { latency_ns: 20_000_000, ..BOUND }] {
            let truth = true_capacity(bound, SERVICE);
            let share = |seed| {
                let Found { rate, upper, cut_short, .. } = found(bound, seed, 60, &|_| SERVICE);
                assert!(!cut_short && (rate..1.3 * truth).contains(&upper), "{rate} to {upper}");
                rate / truth
            };
            let mut shares: Vec<f64> = (0..100).map(share).collect();
            shares.sort_by(f64::total_cmp);
            let [least, median, most] = [0, 50, 99].map(|at| shares[at]);
            println!("{bound}: {median:.3} of {truth:.0} a second, from {least:.3} to {most:.3}");
            assert!((0.95..1.02).contains(&median) && least > 0.85 && most < 1.1);
        }
    }

    #[test]
    fn the_default_seed_overstates_little_for_slow_models_and_tight_bounds() {
        for service in [SERVICE, 3_000_000] {
            for times in [2.5, 6.0, 20.0] {
                let bound = Bound { latency_ns: (times * service as f64) as u64, ..BOUND };
                let truth = true_capacity(bound, service);
                let all: Vec<Found> =
                    (0..20).map(|it| found(bound, it, 60, &|_| service)).collect();
                let mut shares: Vec<f64> = all.iter().map(|it| it.rate / truth).collect();
                let (kept, broken) = (shares[0], all[0].upper / truth);
                shares.sort_by(f64::total_cmp);
                let (least, most) = (shares[0], shares[19]);
                println!("{service} ns, {bound}: {kept:.2}; of 20 seeds, {least:.2} to {most:.2}");
                assert!(kept < 1.05 && broken > 1.0, "{kept} to {broken}");
            }
        }
    }

    #[test]
    fn a_rate_that_passes_is_a_few_percent_below_one_that_just_keeps_the_percentile() {
        let share = |seed| {
            let highest_with = |late: &dyn Fn(u64) -> u64| {
                highest((1000.0, 2000.0), |rate| {
                    let count = (SECONDS.1 * rate) as u64;
                    let (arrivals, late) = (Arrivals::Poisson { rate, count, seed }, late(count));
                    let bound = Some((BOUND.latency_ns, late));
                    scripted(&Offer { arrivals, bound, ..ONE_STREAM }, &|_| SERVICE).over_bound
                        <= Some(late)
                })
            };
            highest_with(&|count| thresholds(BOUND, count).unwrap().0.unwrap())
                / highest_with(&|count| count / 100)
        };
        let mean = (0..50).map(share).sum::<f64>() / 50.0;
        println!("the binomial test costs {:.1}% of the rate", 100.0 * (1.0 - mean));
        assert!((0.95..0.99).contains(&mean));
    }

    #[test]
    fn twenty_seconds_find_the_capacity_of_a_queue() {
        let late = |rate: f64| {
            let arrivals = Arrivals::Poisson { rate, count: 300_000, seed: 99 };
            let long = Offer { arrivals, bound: Some((BOUND.latency_ns, u64::MAX)), ..ONE_STREAM };
            scripted(&long, &|_| 350_000).over_bound.unwrap() as f64 / 3e5
        };
        let truth =
            (1500..2200).step_by(20).map(f64::from).find(|&rate| late(rate) > 0.01).unwrap();
        for seed in 0..5 {
            let Found { rate, upper, cut_short, .. } = found(BOUND, seed, 20, &|_| 350_000);
            println!("{truth}: {rate} to {upper}, cut short: {cut_short}");
            assert!(!cut_short && (0.85 * truth..1.08 * truth).contains(&rate));
            assert!((rate..1.3 * truth).contains(&upper));
        }
    }

    #[test]
    fn processes_that_differ_a_little_find_nearly_one_rate_in_few_stretches() {
        let all = [376_000, 378_000, 380_000].map(|service| found(BOUND, 0, 60, &|_| service));
        assert!(all.iter().all(|a| all.iter().all(|b| a.rate <= 1.03 * b.rate)));
        for Found { stretches, .. } in all {
            assert!(seconds_of(&stretches) < 17.0);
        }
    }

    #[test]
    fn two_long_stretches_come_near_the_highest_rate_that_passes() {
        // On one H200, a request took 370 µs at 1660 a second and 374 µs at 1560. On another, the
        // rate made no difference.
        for (least, slope) in (362..=378).flat_map(|micros| [(micros, 0.0), (micros, 40.0)]) {
            let serve = |offer: &Offer| {
                let Arrivals::Poisson { rate, .. } = offer.arrivals else { unreachable!() };
                let service = least * 1000 + (slope * (1660.0 - rate)).clamp(0.0, 6e3) as u64;
                scripted(offer, &|_| service)
            };
            let passes = |rate: f64| {
                let (count, bound) =
                    ((4.5 * rate).ceil() as u64, Some((BOUND.latency_ns, u64::MAX)));
                let arrivals = Arrivals::Poisson { rate, count, seed: 0 };
                serve(&Offer { arrivals, bound, ..ONE_STREAM }).over_bound
                    <= thresholds(BOUND, count).unwrap().0
            };
            let (most, time) = (1e6 / least as f64, Duration::from_secs(60));
            let Found { rate, stretches, .. } =
                search(BOUND, most, (&ONE_STREAM, 0), time, &mut |it| Ok(serve(it))).unwrap();
            let decides = |it: &&Served| it.requests as f64 > 4.4 * it.rate;
            let long = stretches.iter().filter(decides).count();
            assert!(long <= 2 && !passes(1.025 * rate), "{least}, {slope}: {rate} in {long}");
        }
    }

    #[test]
    fn stalls_of_the_host_seldom_set_five_searches_apart() {
        let agree = |&micros: &u64| {
            let random = std::cell::RefCell::new(fastrand::Rng::with_seed(micros));
            let draw = || random.borrow_mut().f64();
            // About one stall in two seconds, of 0.7 ms on average.
            let stall = || if draw() < 1.0 / 3000.0 { -7e5 * draw().ln() } else { 0.0 };
            let rates = [-1000.0, -500.0, 0.0, 500.0, 1000.0].map(|level| {
                let service = |_| micros * 1000 + (level + 3e3 + 6e3 * draw() + stall()) as u64;
                found(BOUND, 0, 60, &service).rate
            });
            rates.iter().all(|a| rates.iter().all(|b| a / b <= 1.03))
        };
        let agreed = (360..380).filter(agree).count();
        assert!(agreed >= 19, "{agreed} of 20");
    }

    #[test]
    fn a_server_that_is_slower_than_its_times_say_is_aimed_at_too() {
        let mut serve = |offer: &Offer| {
            let served = scripted(offer, &|_| SERVICE);
            Ok(Served { compute_ns: served.compute_ns / 1.04, ..served })
        };
        let (most, time) = (1e9 / SERVICE as f64, Duration::from_secs(60));
        let Found { rate, stretches, .. } =
            search(BOUND, most, (&ONE_STREAM, 0), time, &mut serve).unwrap();
        let seconds = seconds_of(&stretches);
        let plain = found(BOUND, 0, 60, &|_| SERVICE).rate;
        assert!((rate / plain - 1.0).abs() < 0.02 && seconds < 25.0, "{rate}, {plain}, {seconds}");
    }

    #[test]
    fn batches_are_aimed_at_too() {
        let like = Offer { max_batch: 16, ..ONE_STREAM };
        let mut serve = |offer: &Offer| {
            Ok(in_batches(offer, &|batch| 300_000 + 70_000 * batch.arrivals.len() as u64))
        };
        for seed in 0..3 {
            let Found { rate, upper, stretches, .. } =
                search(BOUND, 16e6 / 1420.0, (&like, seed), Duration::from_secs(60), &mut serve)
                    .unwrap();
            let seconds = seconds_of(&stretches);
            assert!(rate > 7000.0 && upper < 1.25 * rate && seconds < 20.0, "{rate}, {seconds}");
        }
    }

    #[test]
    fn stalls_that_break_the_bound_at_any_rate_give_no_capacity() {
        for every in [30, 120] {
            let service = |number| if number % every == 0 { 3_000_000 } else { SERVICE };
            let Found { rate, cut_short, .. } = found(BOUND, 0, 600, &service);
            assert!(rate == 0.0 && !cut_short, "{every}: {rate}");
        }
    }

    #[test]
    fn one_stall_in_the_first_stretch_does_not_cap_the_search() {
        let stalled = std::cell::Cell::new(false);
        let service = |number| match number == 500 && !stalled.replace(true) {
            true => 30_000_000,
            false => SERVICE,
        };
        let bound = Bound { latency_ns: 5_000_000, ..BOUND };
        let Found { rate, upper, .. } = found(bound, 0, 60, &service);
        assert!(rate > 0.9 * true_capacity(bound, SERVICE) && upper > rate, "{rate} to {upper}");
    }

    #[test]
    fn a_slow_model_gets_the_highest_rate_that_passed() {
        let bound = Bound { latency_ns: 25_000_000, ..BOUND };
        let passing = thresholds(bound, 1000).unwrap().0;
        for seed in 0..60 {
            let Found { rate, stretches, .. } = found(bound, seed, 600, &|_| 5_000_000);
            let passed = stretches.iter().filter(|it| it.over_bound <= passing);
            assert_eq!(passed.map(|it| it.rate).fold(0.0, f64::max), rate);
        }
    }

    #[test]
    fn a_model_too_slow_for_the_time_is_refused_before_any_load() {
        let (like, time) = ((&ONE_STREAM, 0), Duration::from_secs(5));
        let error = search(BOUND, 30.0, like, time, &mut |_| unreachable!()).err().unwrap();
        assert!(error.message().contains("needs 1000 requests, which take about 56 s"));
    }

    #[test]
    fn a_search_that_runs_out_of_time_says_so_and_keeps_what_has_passed() {
        let Found { rate, cut_short, .. } =
            found(Bound { latency_ns: 20_000_000, ..BOUND }, 0, 3, &|_| SERVICE);
        assert!(cut_short && rate > 0.5e9 / SERVICE as f64);
    }
}
