//! The real verdict rule and stopping rule, on seeded noise like that of ResNet-50 on an H200.

use fastrand::Rng;

use super::schedule::PER_WAVE;
use super::scripted::Script;
use crate::store::Verdict;

/// A model and a clock, in nanoseconds.
#[derive(Clone, Copy, Debug)]
struct Case {
    time: f64,
    step: f64,
    /// Whether the limit is +0.5%, in place of the default.
    strict: bool,
}

const RESNET: Case = Case { time: 330e3, step: 32.0, strict: false };

const BETWEEN_PROCESSES: f64 = 0.002;
const WITHIN_A_PROCESS: f64 = 0.003;
/// A step of a random walk, for each wave.
const DRIFT: f64 = 0.002;

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn process(random: &mut Rng, case: Case, level: f64) -> Vec<u64> {
    // One process in fifty is up to 4% slow throughout, and one sample in fifty is far slower.
    let odd = if random.f64() < 0.02 { 0.04 * random.f64() } else { 0.0 };
    let level = level + odd + BETWEEN_PROCESSES * normal(random);
    // Half of the processes are 0.3 µs slower, which matters to a tiny model.
    let offset = if random.bool() { 300.0 } else { 0.0 };
    let sample = |_| {
        let time = case.time
            * (level + WITHIN_A_PROCESS * normal(random) + f64::from(random.f64() < 0.02)).exp();
        // A run starts at any moment between two ticks.
        (((time + offset) / case.step + random.f64()).floor() * case.step) as u64
    };
    (0..31).map(sample).collect()
}

fn verdict(random: &mut Rng, case: Case, slowdown: f64, benchmarks: usize) -> Verdict {
    let limits = Vec::from_iter(case.strict.then(|| "p50=+0.5%".to_owned()));
    let (mut level, mut step, mut processes) = (0.0, 0.0, 0);
    let times = |side: usize| {
        if processes % (2 * PER_WAVE) == 0 {
            step = DRIFT * normal(random) / (2 * PER_WAVE) as f64;
        }
        (level, processes) = (level + step, processes + 1);
        process(random, case, level + slowdown.ln_1p() * side as f64)
    };
    Script { limits, others: benchmarks - 1, ..Script::live() }.run(times).0.verdict().unwrap()
}

/// The share of suites in which any benchmark gets one of `verdicts`.
fn share(case: Case, suites: usize, benchmarks: usize, slowdown: f64, verdicts: &[Verdict]) -> f64 {
    let mut random = Rng::with_seed(1);
    let mut suite = || {
        (0..benchmarks)
            .any(|_| verdicts.contains(&verdict(&mut random, case, slowdown, benchmarks)))
    };
    let share = (0..suites).filter(|_| suite()).count() as f64 / suites as f64;
    println!(
        "{case:?}, {benchmarks} benchmarks, {slowdown:+}: {verdicts:?} in {share} of {suites} suites"
    );
    share
}

#[test]
fn an_unchanged_suite_of_20_raises_no_more_than_1_percent_false_alarms() {
    assert!(share(RESNET, 500, 20, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01);
}

#[test]
fn an_unchanged_suite_of_20_is_seldom_left_undecided() {
    assert!(share(RESNET, 200, 20, 0.0, &[Verdict::Inconclusive]) <= 0.02);
}

#[test]
fn the_error_rate_holds_with_the_change_right_at_the_limit() {
    assert!(share(RESNET, 1000, 1, 0.005, &[Verdict::Regressed]) <= 0.01);
}

#[test]
fn a_slowdown_of_1_percent_is_caught() {
    assert!(share(RESNET, 500, 1, 0.01, &[Verdict::Regressed]) >= 0.99);
}

#[test]
fn a_coarse_clock_and_a_tiny_model_raise_no_more_than_1_percent_false_alarms() {
    for (time, step) in [(20e3, 32.0), (20e3, 1024.0), (300e3, 32.0), (300e3, 1024.0)] {
        let case = Case { time, step, strict: false };
        assert!(share(case, 300, 5, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01);
        assert!(share(case, 100, 5, 0.0, &[Verdict::Inconclusive]) <= 0.02);
        assert!(
            share(case, 100, 1, if time < 1e5 { 0.12 } else { 0.012 }, &[Verdict::Regressed])
                >= 0.98
        );
        let strict = Case { strict: true, ..case };
        assert!(share(strict, 200, 1, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01);
    }
}
