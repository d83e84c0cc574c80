//! Verdicts on scripted latencies under load.

use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::Clock;
use trtbench_protocol::record::Latency;
use trtbench_protocol::serving::{Distribution, MAX_CALLERS, Served};

use super::conclude::{Old, conclude};
use super::fairness::Observed;
use super::judge::Rules;
use crate::store::{Comparison, Environment, Load, LoadProcess, Process, Row, Verdict};

/// A benchmark that takes 1 ms without load. It is served at two rates by one and by two streams, and
/// `median_ns` gives each of six processes its median there.
fn served(mut median_ns: impl FnMut() -> f64) -> Row {
    let latency = Latency::of(&[1_000_000; 1000]).unwrap();
    let process = serde_json::json!({"wave": 0, "latency_ns": latency});
    let process: Process = serde_json::from_value(process).unwrap();
    let mut loads = Vec::new();
    for (rate, streams) in [(100.0, 1), (500.0, 1), (100.0, 2), (500.0, 2)] {
        let processes = (0..6).map(|_| LoadProcess {
            rss_bytes: None,
            wave: 0,
            overloaded: false,
            achieved: None,
            latency_ns: Distribution { p50: median_ns(), ..Distribution::default() },
        });
        let schedule = Some(Digest::of_bytes(&f64::to_le_bytes(rate)));
        loads.push(Load {
            rate,
            clients: None,
            streams,
            shared: false,
            max_batch: 1,
            schedule,
            processes: processes.collect(),
        });
    }
    Row {
        clock: Some(Clock::Wall),
        latency_ns: Some(latency),
        processes: vec![process; 6],
        loads,
        ..Row::default()
    }
}

fn steady() -> Row {
    served(|| 2e6)
}

fn overloaded() -> Row {
    let mut row = steady();
    for process in &mut row.loads[1].processes {
        process.overloaded = true;
    }
    row
}

fn judged(old: Option<&Row>, new: Row, limits: &[&str], live: bool) -> Comparison {
    let environment = &Environment::default();
    let old = match old {
        Some(row) if live => Old::Live(Observed { row, environment }, None),
        Some(row) => Old::Stored(Observed { row, environment }),
        None => Old::NotAsked,
    };
    let new = Row { limits: limits.iter().map(|&text| text.to_owned()).collect(), ..new };
    let rules = Rules { live, benchmarks: 1, look: 1, force: false };
    conclude(&old, new, environment, rules).comparison.unwrap()
}

fn verdict(old: Option<&Row>, new: Row, limits: &[&str]) -> Verdict {
    judged(old, new, limits, true).verdict
}

#[test]
fn a_slowdown_at_any_one_load_never_passes_and_equal_sides_seldom_fail() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut false_alarms = 0;
    for trial in 0..400 {
        let live = trial % 2 == 0;
        let mut noisy = || served(|| 2e6 * (1.0 + 0.15 * random.f64()));
        let old = noisy();
        let mut new = noisy();
        let unchanged = judged(Some(&old), new.clone(), &[], live);
        false_alarms += usize::from(unchanged.verdict >= Verdict::Inconclusive);

        let slowed = &mut new.loads[random.usize(..4)];
        for process in &mut slowed.processes {
            process.latency_ns.p50 *= 1.6;
        }
        let place = Some(slowed.describe());
        let checks = judged(Some(&old), new, &[], live).checks;
        let broken = checks.iter().filter(|check| check.verdict == Verdict::Regressed);
        assert_eq!(Vec::from_iter(broken.map(|check| &check.load)), [&place]);
    }
    assert!(false_alarms < 4, "{false_alarms}");
}

#[test]
fn the_users_limits_hold_under_load() {
    assert_eq!(verdict(None, steady(), &["p50=3ms"]), Verdict::Unchanged);
    assert_eq!(verdict(None, steady(), &["p50=1.5ms"]), Verdict::Regressed);
    assert_eq!(verdict(None, steady(), &["end-to-end=1.5ms"]), Verdict::Regressed);
    assert_eq!(verdict(None, steady(), &["p99=1s"]), Verdict::Inconclusive);
    assert_eq!(verdict(Some(&steady()), served(|| 2.1e6), &["p50=+1%"]), Verdict::Regressed);
    assert_eq!(verdict(Some(&steady()), served(|| 3e6), &["p50=+60%"]), Verdict::Unchanged);
}

#[test]
fn an_overload_breaks_every_limit_on_time() {
    for limit in ["p50=1000s", "p99=1000s", "mean=+900%"] {
        assert_eq!(verdict(Some(&overloaded()), overloaded(), &[limit]), Verdict::Regressed);
    }
    assert_eq!(verdict(Some(&steady()), overloaded(), &[]), Verdict::Regressed);
    assert_eq!(verdict(Some(&overloaded()), overloaded(), &[]), Verdict::Inconclusive);
}

#[test]
fn sides_with_other_loads_do_not_pass() {
    let mut fewer = steady();
    fewer.loads.pop();
    let mut other_arrivals = steady();
    other_arrivals.loads[0].schedule = Some(Digest::of_bytes(b"other"));
    for other in [fewer, other_arrivals, Row { loads: Vec::new(), ..steady() }] {
        assert_eq!(verdict(Some(&other), steady(), &[]), Verdict::Inconclusive);
        assert_eq!(verdict(Some(&steady()), other, &[]), Verdict::Inconclusive);
    }
}

#[test]
fn a_baseline_with_a_single_load_run_is_compared() {
    let latency_ns = Distribution { p50: 2e6, ..Distribution::default() };
    let run = Served { rate: 100.0, streams: 1, max_batch: 1, latency_ns, ..Served::default() };
    let old = Row { loads: Vec::new(), served: vec![run], ..steady() };
    assert_eq!(judged(Some(&old), served(|| 9e6), &[], false).verdict, Verdict::Regressed);
}

/// A shared service whose median is 1 ms, with these numbers of clients and their throughputs.
fn with_clients(throughputs: &[(usize, f64)]) -> Row {
    let load = |&(clients, achieved): &(usize, f64)| {
        let run = Served {
            rate: achieved,
            clients: Some(clients),
            achieved,
            streams: MAX_CALLERS,
            shared: true,
            max_batch: 1,
            latency_ns: Distribution { p50: 1e6, ..Distribution::default() },
            ..Served::default()
        };
        Load { processes: vec![LoadProcess::new(0, &run); 6], ..Load::from(&run) }
    };
    Row { loads: throughputs.iter().map(load).collect(), ..steady() }
}

fn concurrent() -> Row {
    with_clients(&[(1, 1000.0), (8, 8000.0)])
}

#[test]
fn lost_concurrency_regresses_by_default_although_every_median_stays() {
    let locked = || with_clients(&[(1, 1000.0), (8, 1000.0)]);
    for live in [true, false] {
        let checks = judged(Some(&concurrent()), locked(), &[], live).checks;
        let broken = checks.iter().filter(|check| check.verdict != Verdict::Unchanged);
        let broken = Vec::from_iter(broken.map(|check| (check.label(), check.verdict)));
        assert_eq!(broken, [("throughput at 8 clients".to_owned(), Verdict::Regressed)]);
    }
    assert_eq!(verdict(Some(&concurrent()), concurrent(), &[]), Verdict::Unchanged);
    assert_eq!(verdict(Some(&concurrent()), locked(), &["throughput=-90%"]), Verdict::Unchanged);
}

#[test]
fn limits_on_time_and_throughput_hold_at_each_number_of_clients() {
    let eight = || with_clients(&[(8, 8000.0)]);
    assert_eq!(verdict(None, eight(), &["throughput=7000/s"]), Verdict::Unchanged);
    assert_eq!(verdict(None, eight(), &["throughput=9000/s"]), Verdict::Regressed);
    assert_eq!(verdict(None, concurrent(), &["throughput=7000/s"]), Verdict::Regressed);
    let batched = Row { batch: Some(2), ..eight() };
    assert_eq!(verdict(None, batched, &["throughput=9000/s"]), Verdict::Unchanged);
    let counted = Row { items: Some(12), input_sets: Some(4), ..eight() };
    let checks = judged(None, counted, &["throughput=1/s"], true).checks;
    assert_eq!(Vec::from_iter(checks.iter().map(|check| check.current)), [Some(24_000.0)]);
    let mut slow = eight();
    slow.loads[0].processes.iter_mut().for_each(|process| process.latency_ns.p50 = 8e6);
    assert_eq!(verdict(None, slow, &["p50=2ms"]), Verdict::Regressed);
}

#[test]
fn sides_with_other_clients_or_another_kind_of_state_do_not_pass() {
    let mut copies = concurrent();
    copies.loads[1].shared = false;
    let mut open_loop = concurrent();
    open_loop.loads[1].clients = None;
    let other_count = with_clients(&[(1, 1000.0), (9, 8000.0)]);
    for other in [copies, open_loop, other_count, with_clients(&[(1, 1000.0)]), with_clients(&[])] {
        assert_eq!(verdict(Some(&other), concurrent(), &[]), Verdict::Inconclusive);
        assert_eq!(verdict(Some(&concurrent()), other, &[]), Verdict::Inconclusive);
    }
}
