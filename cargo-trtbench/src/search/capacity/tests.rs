//! Tests the search for a capacity on scripted times, against a formula or a long run of the real queue.

use trtbench_protocol::compatibility::fill_in_batches;
use trtbench_protocol::serving::Arrivals;
use trtbench_runtime::client::{Batch, BatchTimes, LoadTotals, Queue};

use super::*;

const SERVICE_NS: u64 = 400_000;
const ONE_STREAM: LoadRun = LoadRun {
    arrivals: Arrivals::Times(Vec::new()),
    streams: 1,
    shared: false,
    max_batch: 1,
    max_wait: Duration::ZERO,
    bound: None,
};

/// Gives the nanoseconds of a batch.
type Service<'a> = &'a mut dyn FnMut(&Batch) -> u64;

fn p99(latency_ns: u64) -> Bound {
    Bound { percentile: 99.0, latency_ns }
}

/// Serves a load run with a worker's own queue and totals, on a scripted clock.
fn scripted(run: &LoadRun, service: Service) -> Served {
    let mut queue = Queue::new(run);
    let mut totals = LoadTotals::new(run);
    let mut streams = vec![0; run.streams];
    while let Some(free_at) = streams.iter_mut().min()
        && let Some(due) = queue.due(*free_at)
    {
        let batch = queue.take(due, due);
        let whole = service(&batch);
        *free_at = due + whole;
        if !totals.add(&batch, BatchTimes { whole, compute: whole }) {
            break;
        }
    }
    totals.finish()
}

fn found(template: &LoadRun, bound: Bound, seed: u64, service: Service) -> CapacityRange {
    let closed = Arrivals::Closed(Duration::from_millis(100));
    let peak = scripted(&LoadRun { arrivals: closed, ..template.clone() }, service).achieved;
    let time = Duration::from_secs(60);
    search(bound, peak, (template, seed), time, &mut |run| Ok(scripted(run, service))).unwrap()
}

fn seconds_of(range: &CapacityRange) -> f64 {
    range.load_runs.iter().map(|run| run.requests as f64 / run.achieved).sum()
}

/// The rate at which 99% of the requests to an M/D/1 queue keep the bound, by Erlang's formula for
/// the distribution of the wait.
fn md1_capacity(service_ns: u64, bound: Bound) -> f64 {
    let wait = bound.latency_ns as f64 / service_ns as f64 - 1.0;
    let share_in_time = |load: f64| {
        let term = |k: i32| {
            let x = load * (f64::from(k) - wait);
            x.powi(k) / (1..=k).map(f64::from).product::<f64>() * (-x).exp()
        };
        (1.0 - load) * (0..=wait as i32).map(term).sum::<f64>()
    };
    let mut loads = (1..10_000).map(|step| f64::from(step) / 1e4);
    loads.find(|&load| share_in_time(load) < 0.99).unwrap() * 1e9 / service_ns as f64
}

/// Asserts that a long run keeps the bound at 10% below `rate`, and breaks it at 10% above.
#[track_caller]
fn assert_long_runs_agree(template: &LoadRun, bound: Bound, rate: f64, service: Service) {
    let keeps = [0.9, 1.1].map(|share| {
        let arrivals = Arrivals::Poisson { rate: share * rate, count: 100_000, seed: 99 };
        let served = scripted(&LoadRun { arrivals, ..template.clone() }, service);
        served.latency_ns.p99.unwrap() <= bound.latency_ns as f64
    });
    assert_eq!(keeps, [true, false], "around {rate}");
}

#[test]
fn every_seed_finds_the_capacity_of_an_md1_queue() {
    let mut missed_ranges = 0;
    for service_ns in [SERVICE_NS, 3_000_000] {
        for times in [2.5, 6.0, 20.0] {
            let bound = p99((times * service_ns as f64) as u64);
            let truth = md1_capacity(service_ns, bound);
            let mut shares = Vec::new();
            for seed in 0..20 {
                let range = found(&ONE_STREAM, bound, seed, &mut |_| service_ns);
                assert!(!range.cut_short && range.upper < 1.15 * range.lower);
                missed_ranges += usize::from(!(range.lower..range.upper).contains(&truth));
                shares.push(range.rate / truth);
            }
            shares.sort_by(f64::total_cmp);
            println!(
                "{service_ns} ns, {bound}: {:.3} to {:.3} of {truth:.0}",
                shares[0], shares[19]
            );
            assert!(shares[0] > 0.95 && shares[19] < 1.05);
        }
    }
    println!("{missed_ranges} of 120 ranges miss the truth");
    assert!(missed_ranges <= 6);
}

#[test]
fn times_that_vary_widely_give_the_capacity_of_an_mm1_queue() {
    // With exponential times of 3 ms, the latency is exponential too, with a mean of 1 / (333 - rate).
    let truth = 1.0 / 0.003 - 100_f64.ln() / 0.15;
    let share = |seed| {
        let mut random = fastrand::Rng::with_seed(1000 + seed);
        let mut service = |_: &Batch| (-3e6 * (1.0 - random.f64()).ln()) as u64;
        found(&ONE_STREAM, p99(150_000_000), seed, &mut service).rate / truth
    };
    let mean = (0..10).map(share).sum::<f64>() / 10.0;
    assert!((0.97..1.03).contains(&mean), "{mean}");
}

#[test]
fn a_server_that_is_slower_after_idling_and_stalls_is_found_in_twelve_seconds() {
    let bound = p99(1_000_000);
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut service = |batch: &Batch| {
            let level = if batch.after_idle { 450e3 } else { 370e3 };
            let mean_excess = if random.u32(..3000) == 0 { 700e3 } else { 15e3 };
            (level - mean_excess * (1.0 - random.f64()).ln()) as u64
        };
        let range = found(&ONE_STREAM, bound, seed, &mut service);
        assert!(!range.cut_short && seconds_of(&range) < 12.5);
        assert_long_runs_agree(&ONE_STREAM, bound, range.rate, &mut service);
    }
}

#[test]
fn the_capacity_with_batches_and_streams_is_that_of_the_real_queue() {
    let bound = p99(12_000_000);
    for (streams, max_batch, wait_micros) in [(1, 64, 0), (3, 1, 0), (2, 8, 1000)] {
        let max_wait = Duration::from_micros(wait_micros);
        let template = LoadRun { streams, max_batch, max_wait, ..ONE_STREAM };
        let mut service = |batch: &Batch| 2_000_000 + 400_000 * batch.arrivals.len() as u64;
        let range = found(&template, bound, 0, &mut service);
        assert_long_runs_agree(&template, bound, range.rate, &mut service);
    }
}

#[test]
fn a_loose_bound_gives_the_peak_throughput_and_no_more() {
    let bound = Bound { percentile: 50.0, latency_ns: 60_000_000_000 };
    let range = found(&ONE_STREAM, bound, 0, &mut |_| SERVICE_NS);
    assert!((2400.0..2525.0).contains(&range.rate) && range.lower < 2500.0, "{}", range.rate);
}

#[test]
fn real_runs_correct_a_simulation_that_is_too_fast() {
    let bound = p99(6 * SERVICE_NS);
    // An earlier release sends only a mean, and this one is a tenth too short.
    let mut serve = |run: &LoadRun| {
        let mut served = scripted(run, &mut |_| SERVICE_NS);
        served.batches.clear();
        served.compute_ns *= 0.9;
        fill_in_batches(&mut served);
        Ok(served)
    };
    let range = search(bound, 2500.0, (&ONE_STREAM, 0), Duration::from_secs(60), &mut serve);
    let share = range.unwrap().rate / md1_capacity(SERVICE_NS, bound);
    assert!((0.93..1.07).contains(&share), "{share}");
}

#[test]
fn stalls_that_break_the_bound_at_any_rate_give_no_capacity() {
    let mut service =
        |batch: &Batch| if batch.first.is_multiple_of(30) { 3_000_000 } else { SERVICE_NS };
    let range = found(&ONE_STREAM, p99(2_000_000), 0, &mut service);
    assert!(range.rate == 0.0 && !range.cut_short, "{}", range.rate);
}

#[test]
fn one_long_stall_widens_the_range_and_gets_more_runs() {
    let bound = p99(1_000_000);
    let mut served = 0;
    let mut service = |_: &Batch| {
        served += 1;
        if served == 5000 { 60_000_000 } else { SERVICE_NS }
    };
    let range = found(&ONE_STREAM, bound, 0, &mut service);
    let truth = md1_capacity(SERVICE_NS, bound);
    assert!(seconds_of(&range) > 20.0 && range.rate > 0.85 * truth, "{}", range.rate);
    assert!((range.lower..range.upper).contains(&truth));
}

#[test]
fn a_model_too_slow_for_the_time_is_refused_before_any_load() {
    let time = Duration::from_secs(5);
    let result = search(p99(1 << 30), 30.0, (&ONE_STREAM, 0), time, &mut |_| unreachable!());
    assert!(result.err().unwrap().message().contains("1000 requests, which take at least 33 s"));
}

#[test]
fn a_search_with_time_for_too_few_requests_keeps_to_it_and_says_so() {
    let mut serve = |run: &LoadRun| Ok(scripted(run, &mut |_| 3_000_000));
    let time = Duration::from_secs(5);
    let range = search(p99(7_500_000), 333.0, (&ONE_STREAM, 0), time, &mut serve).unwrap();
    assert!(range.cut_short && range.rate > 0.0 && seconds_of(&range) < 6.0);
}

/// Serves a run whose calls each hold one of `permits` locks for the time that `service` gives.
fn contending(run: &LoadRun, permits: usize, service: Service) -> Served {
    let mut locks = vec![0; permits];
    scripted(run, &mut |batch| {
        let free_at = locks.iter_mut().min().unwrap();
        *free_at = batch.started.max(*free_at) + service(batch);
        *free_at - batch.started
    })
}

/// The search for a service whose peak throughput is 500 requests a second.
fn found_contending(bound: Bound, seed: u64, permits: usize, service: Service) -> CapacityRange {
    let mut serve = |run: &LoadRun| Ok(contending(run, permits, service));
    let template = LoadRun { streams: 64, shared: true, ..ONE_STREAM };
    search(bound, 500.0, (&template, seed), Duration::from_secs(60), &mut serve).unwrap()
}

#[test]
fn calls_that_contend_for_a_lock_have_the_capacity_of_that_lock() {
    for bound in [5_000_000, 12_000_000, 40_000_000].map(p99) {
        let truth = md1_capacity(2_000_000, bound);
        for seed in 0..3 {
            let range = found_contending(bound, seed, 1, &mut |_| 2_000_000);
            println!(
                "{bound}: {:.0} in {:.0} to {:.0}, of {truth:.0}",
                range.rate, range.lower, range.upper
            );
            assert!((0.95..1.05).contains(&(range.rate / truth)), "{} of {truth}", range.rate);
            assert!(!range.cut_short && (range.lower..range.upper).contains(&truth));
        }
    }
}

#[test]
fn a_lock_that_is_held_for_varying_times_gives_the_capacity_of_an_mm1_queue() {
    let truth = 500.0 - 100_f64.ln() / 0.04;
    let mut shares = Vec::new();
    let mut missed_ranges = 0;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(1000 + seed);
        let mut service = |_: &Batch| (-2e6 * (1.0 - random.f64()).ln()) as u64;
        let range = found_contending(p99(40_000_000), seed, 1, &mut service);
        missed_ranges += usize::from(!(range.lower..range.upper).contains(&truth));
        shares.push(range.rate / truth);
    }
    let mean = shares.iter().sum::<f64>() / 20.0;
    println!("{shares:.2?}: {mean:.3} on average, and {missed_ranges} ranges miss the truth");
    assert!((0.9..1.1).contains(&mean) && missed_ranges <= 2);
}

#[test]
fn a_pool_of_four_has_the_capacity_of_four_streams() {
    let bound = p99(20_000_000);
    let streams = found(&LoadRun { streams: 4, ..ONE_STREAM }, bound, 0, &mut |_| 8_000_000).rate;
    let shares =
        (0..8).map(|seed| found_contending(bound, seed, 4, &mut |_| 8_000_000).rate / streams);
    let mean = shares.sum::<f64>() / 8.0;
    println!("{mean:.3} of {streams:.0}");
    assert!((0.92..1.08).contains(&mean));
}

#[test]
fn a_shared_state_has_at_most_its_peak_and_with_frequent_stalls_no_capacity() {
    let loose = found_contending(p99(60_000_000_000), 0, 1, &mut |_| 2_000_000);
    assert!((490.0..=500.0).contains(&loose.rate), "{}", loose.rate);
    let mut stalls =
        |batch: &Batch| if batch.first.is_multiple_of(10) { 11_000_000 } else { 1_000_000 };
    assert_eq!(found_contending(p99(10_000_000), 0, 1, &mut stalls).rate, 0.0);
}

#[test]
fn streams_whose_copies_contend_for_one_lock_have_the_capacity_of_that_lock() {
    for streams in [2, 3, 8] {
        for bound in [5_000_000, 12_000_000].map(p99) {
            let template = LoadRun { streams, ..ONE_STREAM };
            let mut serve = |run: &LoadRun| Ok(contending(run, 1, &mut |_| 2_000_000));
            let range = search(bound, 500.0, (&template, 0), Duration::from_secs(60), &mut serve);
            let share = range.unwrap().rate / md1_capacity(2_000_000, bound);
            assert!((0.93..1.07).contains(&share), "{streams} streams, {bound}: {share}");
        }
    }
}
