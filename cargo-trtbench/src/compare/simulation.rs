//! The real verdict rule and stopping rule, on seeded noise like that of ResNet-50 on an H200.

use fastrand::Rng;

use super::{Limit, Metric, Rules, judge};
use crate::results::{Process, Row, Verdict};
use crate::rt::record::{Clock, Latency};
use crate::runner::{MOST_WAVES, PER_WAVE, running_order};

const BETWEEN_PROCESSES: f64 = 0.002;
const WITHIN_A_PROCESS: f64 = 0.003;
/// A step of a random walk, for each wave.
const DRIFT: f64 = 0.002;

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn process(random: &mut Rng, level: f64) -> Latency {
    // One process in fifty is up to 4% slow throughout, and one sample in fifty is far slower.
    let odd = if random.f64() < 0.02 { 0.04 * random.f64() } else { 0.0 };
    let level = level + odd + BETWEEN_PROCESSES * normal(random);
    let mut sample = |_| {
        330e3 * (level + WITHIN_A_PROCESS * normal(random) + f64::from(random.f64() < 0.02)).exp()
    };
    Latency::of(&(0..31).map(|run| sample(run) as u64).collect::<Vec<_>>()).unwrap()
}

fn verdict(random: &mut Rng, slowdown: f64, benchmarks: usize) -> Verdict {
    let mut sides = [(); 2].map(|()| Row { clock: Some(Clock::CudaEvents), ..Row::default() });
    let (limits, mut level) = ([Limit::usual(Metric::Latency("p50"), 0.005)], 0.0);
    for wave in 0..MOST_WAVES {
        let step = DRIFT * normal(random) / (2 * PER_WAVE) as f64;
        for side in running_order(2, PER_WAVE, wave) {
            level += step;
            let latency_ns = process(random, level + slowdown.ln_1p() * side as f64);
            sides[side].latency_ns = Some(latency_ns.clone());
            sides[side].processes.push(Process { wave, latency_ns, end_to_end_ns: None });
        }
        let found = judge(
            Some(&sides[0]),
            &sides[1],
            &limits,
            Rules { live: true, benchmarks, look: wave + 1 },
        )
        .unwrap();
        if !found.is_open() {
            return found.verdict;
        }
    }
    Verdict::Inconclusive
}

/// The share of suites in which any benchmark gets one of `verdicts`.
fn share(suites: usize, benchmarks: usize, slowdown: f64, verdicts: &[Verdict]) -> f64 {
    let mut random = Rng::with_seed(1);
    let mut suite =
        || (0..benchmarks).any(|_| verdicts.contains(&verdict(&mut random, slowdown, benchmarks)));
    let share = (0..suites).filter(|_| suite()).count() as f64 / suites as f64;
    println!("{benchmarks} benchmarks, {slowdown:+}: {verdicts:?} in {share} of {suites} suites");
    share
}

#[test]
fn an_unchanged_suite_of_20_raises_no_more_than_1_percent_false_alarms() {
    assert!(share(500, 20, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01);
}

#[test]
fn an_unchanged_suite_of_20_is_seldom_left_undecided() {
    assert!(share(200, 20, 0.0, &[Verdict::Inconclusive]) <= 0.02);
}

#[test]
fn the_error_rate_holds_with_the_change_right_at_the_limit() {
    assert!(share(1000, 1, 0.005, &[Verdict::Regressed]) <= 0.01);
}

#[test]
fn a_slowdown_of_1_percent_is_caught() {
    assert!(share(500, 1, 0.01, &[Verdict::Regressed]) >= 0.99);
}
