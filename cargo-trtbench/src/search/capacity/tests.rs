//! Tests the search for a capacity on scripted times.

use trtbench_runtime::client::{Batch, BatchTimes, LoadTotals, Queue};

use super::*;

const BOUND: Bound = Bound { percentile: 99.0, latency_ns: 2_000_000 };
/// The nanoseconds that one request to ResNet-50 takes on an H100, including its copies.
const SERVICE_NS: u64 = 378_000;
const ONE_STREAM: LoadRun = LoadRun {
    arrivals: Arrivals::Times(Vec::new()),
    streams: 1,
    max_batch: 1,
    max_wait: Duration::ZERO,
    bound: None,
};

/// Serves a load run on one stream. `service` gives the nanoseconds of each request, by its number.
fn scripted(run: &LoadRun, service: &dyn Fn(u64) -> u64) -> Served {
    in_batches(run, &|batch| service(batch.first))
}

fn in_batches(run: &LoadRun, service: &dyn Fn(&Batch) -> u64) -> Served {
    let mut queue = Queue::new(run);
    let mut totals = LoadTotals::new(run);
    let mut now = 0;
    while let Some(due) = queue.due(now) {
        let batch = queue.take(due, due);
        let whole = service(&batch);
        now = due + whole;
        if !totals.add(&batch, BatchTimes { whole, compute: whole }) {
            break;
        }
    }
    totals.finish()
}

fn found(bound: Bound, seed: u64, seconds: u64, service: &dyn Fn(u64) -> u64) -> CapacityRange {
    let most = 1e9 / service(1) as f64;
    let time = Duration::from_secs(seconds);
    search(bound, most, (&ONE_STREAM, seed), time, &mut |run| Ok(scripted(run, service))).unwrap()
}

fn seconds_of(runs: &[Served]) -> f64 {
    runs.iter().map(|run| run.requests as f64 / run.rate).sum()
}

/// The most late requests with which a load run of `count` requests passes.
fn most_late(bound: Bound, count: u64) -> Option<u64> {
    thresholds(bound, count).unwrap().passing
}

/// Whether at most `late` requests exceed the bound.
fn keeps(bound: Bound, arrivals: Arrivals, late: u64, service: u64) -> bool {
    let run = LoadRun { arrivals, bound: Some((bound.latency_ns, late)), ..ONE_STREAM };
    scripted(&run, &|_| service).over_bound <= Some(late)
}

/// The highest rate at which at most 1% of 200,000 requests are late.
fn true_capacity(bound: Bound, service: u64) -> f64 {
    let most = 1e9 / service as f64;
    highest(LOWEST * most, most, |rate| {
        keeps(bound, Arrivals::Poisson { rate, count: 200_000, seed: 99 }, 2000, service)
    })
}

#[test]
fn the_least_counts_are_those_of_loadgens_early_stopping() {
    assert_eq!(
        [458, 459, 661, 662].map(|count| most_late(BOUND, count)),
        [None, Some(0), Some(0), Some(1)]
    );
}

#[test]
fn the_true_capacity_of_a_queue_is_near_what_is_found() {
    // With the second bound, the queue is nearly never empty.
    for bound in [BOUND, Bound { latency_ns: 20_000_000, ..BOUND }] {
        let truth = true_capacity(bound, SERVICE_NS);
        let share = |seed| {
            let CapacityRange { rate, upper, cut_short, .. } =
                found(bound, seed, 60, &|_| SERVICE_NS);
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
    for service in [SERVICE_NS, 3_000_000] {
        for times in [2.5, 6.0, 20.0] {
            let bound = Bound { latency_ns: (times * service as f64) as u64, ..BOUND };
            let truth = true_capacity(bound, service);
            let all: Vec<CapacityRange> =
                (0..20).map(|seed| found(bound, seed, 60, &|_| service)).collect();
            let mut shares: Vec<f64> = all.iter().map(|range| range.rate / truth).collect();
            let kept = shares[0];
            let broken = all[0].upper / truth;
            shares.sort_by(f64::total_cmp);
            let least = shares[0];
            let most = shares[19];
            println!("{service} ns, {bound}: {kept:.2}; of 20 seeds, {least:.2} to {most:.2}");
            assert!(kept < 1.05 && broken > 1.0, "{kept} to {broken}");
        }
    }
}

#[test]
fn a_rate_that_passes_is_a_few_percent_below_one_that_just_keeps_the_percentile() {
    let share = |seed| {
        let highest_with = |late: &dyn Fn(u64) -> u64| {
            highest(1000.0, 2000.0, |rate| {
                let count = (LONG_SECONDS * rate) as u64;
                keeps(BOUND, Arrivals::Poisson { rate, count, seed }, late(count), SERVICE_NS)
            })
        };
        highest_with(&|count| most_late(BOUND, count).unwrap()) / highest_with(&|count| count / 100)
    };
    let mean = (0..50).map(share).sum::<f64>() / 50.0;
    println!("the binomial test costs {:.1}% of the rate", 100.0 * (1.0 - mean));
    assert!((0.95..0.99).contains(&mean));
}

#[test]
fn twenty_seconds_find_the_capacity_of_a_queue() {
    let is_broken = |&rate: &f64| {
        !keeps(BOUND, Arrivals::Poisson { rate, count: 300_000, seed: 99 }, 3000, 350_000)
    };
    let truth = (1500..2200).step_by(20).map(f64::from).find(is_broken).unwrap();
    for seed in 0..5 {
        let CapacityRange { rate, upper, cut_short, .. } = found(BOUND, seed, 20, &|_| 350_000);
        println!("{truth}: {rate} to {upper}, cut short: {cut_short}");
        assert!(!cut_short && (0.85 * truth..1.08 * truth).contains(&rate));
        assert!((rate..1.3 * truth).contains(&upper));
    }
}

#[test]
fn processes_that_differ_a_little_find_nearly_one_rate_in_few_load_runs() {
    let all = [376_000, 378_000, 380_000].map(|service| found(BOUND, 0, 60, &|_| service));
    assert!(all.iter().all(|a| all.iter().all(|b| a.rate <= 1.03 * b.rate)));
    for range in all {
        assert!(seconds_of(&range.load_runs) < 17.0);
    }
}

#[test]
fn two_long_load_runs_come_near_the_highest_rate_that_passes() {
    // On one H200, a request took 370 µs at 1660 a second and 374 µs at 1560. On another
    // H200, the rate made no difference.
    for (least, slope) in (362..=378).flat_map(|micros| [(micros, 0.0), (micros, 40.0)]) {
        let service = |rate: f64| least * 1000 + (slope * (1660.0 - rate)).clamp(0.0, 6e3) as u64;
        let serve = |run: &LoadRun| {
            let Arrivals::Poisson { rate, .. } = run.arrivals else { unreachable!() };
            scripted(run, &|_| service(rate))
        };
        let passes = |rate: f64| {
            let count = (4.5 * rate).ceil() as u64;
            let late = most_late(BOUND, count).unwrap();
            keeps(BOUND, Arrivals::Poisson { rate, count, seed: 0 }, late, service(rate))
        };
        let most = 1e6 / least as f64;
        let time = Duration::from_secs(60);
        let CapacityRange { rate, load_runs, .. } =
            search(BOUND, most, (&ONE_STREAM, 0), time, &mut |run| Ok(serve(run))).unwrap();
        let is_long = |run: &&Served| run.requests as f64 > 4.4 * run.rate;
        let long = load_runs.iter().filter(is_long).count();
        assert!(long <= 2 && !passes(1.025 * rate), "{least}, {slope}: {rate} in {long}");
    }
}

#[test]
fn stalls_of_the_host_seldom_set_five_searches_apart() {
    let agree = |&micros: &u64| {
        let random = std::cell::RefCell::new(fastrand::Rng::with_seed(micros));
        let draw = || random.borrow_mut().f64();
        // The host stalls about once in two seconds, for 0.7 ms on average.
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
fn a_server_that_is_slower_than_its_measured_times_gets_the_same_rate() {
    let mut serve = |run: &LoadRun| {
        let served = scripted(run, &|_| SERVICE_NS);
        Ok(Served { compute_ns: served.compute_ns / 1.04, ..served })
    };
    let most = 1e9 / SERVICE_NS as f64;
    let time = Duration::from_secs(60);
    let CapacityRange { rate, load_runs, .. } =
        search(BOUND, most, (&ONE_STREAM, 0), time, &mut serve).unwrap();
    let seconds = seconds_of(&load_runs);
    let plain = found(BOUND, 0, 60, &|_| SERVICE_NS).rate;
    assert!((rate / plain - 1.0).abs() < 0.02 && seconds < 25.0, "{rate}, {plain}, {seconds}");
}

#[test]
fn the_capacity_with_batching_is_found_in_twenty_seconds() {
    let template = LoadRun { max_batch: 16, ..ONE_STREAM };
    let mut serve = |run: &LoadRun| {
        Ok(in_batches(run, &|batch| 300_000 + 70_000 * batch.arrivals.len() as u64))
    };
    for seed in 0..3 {
        let CapacityRange { rate, upper, load_runs, .. } =
            search(BOUND, 16e6 / 1420.0, (&template, seed), Duration::from_secs(60), &mut serve)
                .unwrap();
        let seconds = seconds_of(&load_runs);
        assert!(rate > 7000.0 && upper < 1.25 * rate && seconds < 20.0, "{rate}, {seconds}");
    }
}

#[test]
fn stalls_that_break_the_bound_at_any_rate_give_no_capacity() {
    for every in [30, 120] {
        let service = |number| if number % every == 0 { 3_000_000 } else { SERVICE_NS };
        let CapacityRange { rate, cut_short, .. } = found(BOUND, 0, 600, &service);
        assert!(rate == 0.0 && !cut_short, "{every}: {rate}");
    }
}

#[test]
fn one_stall_in_the_first_load_run_does_not_cap_the_search() {
    let stalled = std::cell::Cell::new(false);
    let service = |number| {
        let stalls = number == 500 && !stalled.replace(true);
        if stalls { 30_000_000 } else { SERVICE_NS }
    };
    let bound = Bound { latency_ns: 5_000_000, ..BOUND };
    let CapacityRange { rate, upper, .. } = found(bound, 0, 60, &service);
    assert!(rate > 0.9 * true_capacity(bound, SERVICE_NS) && upper > rate, "{rate} to {upper}");
}

#[test]
fn a_slow_model_gets_the_highest_rate_that_passed() {
    let bound = Bound { latency_ns: 25_000_000, ..BOUND };
    let passing = most_late(bound, 1000);
    for seed in 0..60 {
        let CapacityRange { rate, load_runs, .. } = found(bound, seed, 600, &|_| 5_000_000);
        let passed = load_runs.iter().filter(|run| run.over_bound <= passing);
        assert_eq!(passed.map(|run| run.rate).fold(0.0, f64::max), rate);
    }
}

#[test]
fn a_model_too_slow_for_the_time_is_refused_before_any_load() {
    let time = Duration::from_secs(5);
    let error = search(BOUND, 30.0, (&ONE_STREAM, 0), time, &mut |_| unreachable!()).err().unwrap();
    assert!(error.message().contains("needs 1000 requests, which take about 56 s"));
}

#[test]
fn a_search_that_runs_out_of_time_says_so_and_keeps_what_has_passed() {
    let CapacityRange { rate, cut_short, .. } =
        found(Bound { latency_ns: 20_000_000, ..BOUND }, 0, 3, &|_| SERVICE_NS);
    assert!(cut_short && rate > 0.5e9 / SERVICE_NS as f64);
}
