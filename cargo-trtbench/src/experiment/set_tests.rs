//! Verdicts on scripted times of many input sets, with noise like that of a busy CPU.

use fastrand::Rng;
use trtbench_protocol::device::Clock;
use trtbench_protocol::record::Latency;

use super::schedule::PER_WAVE;
use super::set_times::SetTimesSoFar;
use crate::store::{Comparison, Environment, Process, Row, SetTimes, Verdict};
use crate::verdict::{Observed, Old, Rules, conclude};

/// A side whose sets truly take `costs`, timed once in each of so many processes.
fn side(random: &mut Rng, costs: &[f64], processes: usize, limits: &[&str]) -> Row {
    let mut sets = SetTimesSoFar::new(costs.len());
    let mut row = Row {
        clock: Some(Clock::Wall),
        input_sets: Some(costs.len()),
        limits: limits.iter().map(ToString::to_string).collect(),
        ..Row::default()
    };
    for process in 0..processes {
        let level = 1.0 + 0.06 * random.f64();
        let time = |cost: &f64| {
            // One run in twenty loses its core for a while.
            let delay = if random.f64() < 0.05 { 3.0 * random.f64() } else { 0.0 };
            (cost * level * (1.0 + 0.05 * random.f64() + delay)) as u64
        };
        let times: Vec<u64> = costs.iter().map(time).collect();
        row.latency_ns = Latency::of(&times);
        let process = Process::new(process / PER_WAVE, Latency::of(&times).unwrap());
        let pass_ns = sets.add_process(times.into_iter().enumerate());
        row.processes.push(Process { pass_ns, ..process });
    }
    row.set_times = sets.summary(&[]);
    Row { pass_ns: row.set_times.as_ref().map(SetTimes::pass_ns), ..row }
}

fn compared(old: &Row, new: Row) -> Comparison {
    let environment = &Environment::default();
    let old = Old::Live(Observed { row: old, environment }, None);
    let rules = Rules { live: true, benchmarks: 1, look: 1, force: false };
    conclude(&old, new, environment, rules).comparison.unwrap()
}

/// The costs of up to 300 sets, from 0.1 to 1 ms.
fn costs(random: &mut Rng) -> Vec<f64> {
    (0..random.usize(2..300)).map(|_| 1e5 + 9e5 * random.f64()).collect()
}

#[test]
fn unchanged_sets_raise_no_more_than_1_percent_false_alarms() {
    let mut random = Rng::with_seed(1);
    let mut alarms = 0;
    for _ in 0..500 {
        let costs = costs(&mut random);
        let old = side(&mut random, &costs, PER_WAVE, &[]);
        let new = side(&mut random, &costs, PER_WAVE, &[]);
        alarms += usize::from(compared(&old, new).verdict == Verdict::Regressed);
    }
    assert!(alarms <= 5, "{alarms}");
}

#[test]
fn one_slow_set_anywhere_regresses_by_name_whatever_the_limit_on_the_median() {
    let mut random = Rng::with_seed(1);
    for limits in [&[][..], &["p50=+900%"]].repeat(50) {
        let mut costs = costs(&mut random);
        let old = side(&mut random, &costs, PER_WAVE, limits);
        let planted = random.usize(..costs.len());
        costs[planted] *= 12.0;
        let comparison = compared(&old, side(&mut random, &costs, 2 * PER_WAVE, limits));
        assert_eq!(comparison.verdict, Verdict::Regressed);
        assert_eq!(comparison.slowed_sets.unwrap().worst[0].set, planted);
    }
}

#[test]
fn a_limit_on_the_median_allows_an_even_slowdown_and_one_on_pass_allows_any() {
    let mut random = Rng::with_seed(1);
    let costs = [1e5, 1e6].repeat(50);
    let mut verdict = |factors: [f64; 2], limits: &[&str]| {
        let slower = [1e5 * factors[0], 1e6 * factors[1]].repeat(50);
        let old = side(&mut random, &costs, 2 * PER_WAVE, limits);
        compared(&old, side(&mut random, &slower, 2 * PER_WAVE, limits)).verdict
    };
    assert_eq!(verdict([3.0, 3.0], &["p50=+900%"]), Verdict::Unchanged);
    assert_eq!(verdict([1.0, 1.8], &["p50=+900%"]), Verdict::Regressed);
    assert_eq!(verdict([1.0, 5.0], &["p50=+900%", "pass=+900%"]), Verdict::Unchanged);
}

#[test]
fn sets_that_a_side_did_not_time_are_no_pass() {
    let whole = side(&mut Rng::with_seed(1), &[1e5, 1e6].repeat(50), PER_WAVE, &["p50=+900%"]);
    let without_sets = Row { set_times: None, pass_ns: None, ..whole.clone() };
    let cut_short = Row { timed_sets: Some(40), ..without_sets.clone() };
    let of_earlier_release = Row { samples: Some(30 * PER_WAVE), ..without_sets.clone() };
    for (old, new, cause) in [
        (&whole, &cut_short, "this run timed only 40 of the 100"),
        (&of_earlier_release, &whole, "the old side timed only 30 of the 100"),
        (&without_sets, &whole, "save it again"),
    ] {
        let comparison = compared(old, new.clone());
        assert_eq!(comparison.verdict, Verdict::Inconclusive);
        assert!(format!("{comparison:?}").contains(cause), "{comparison:?}");
    }
}
