//! Verdicts on scripted latencies under load.

use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::Clock;
use trtbench_protocol::record::Latency;
use trtbench_protocol::serving::{Distribution, Served};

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
            wave: 0,
            overloaded: false,
            latency_ns: Distribution { p50: median_ns(), ..Distribution::default() },
        });
        let schedule = Some(Digest::of_bytes(&f64::to_le_bytes(rate)));
        loads.push(Load { rate, streams, max_batch: 1, schedule, processes: processes.collect() });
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
