//! Measures the error rates of the verdict and the stopping rule, on seeded noise like that of
//! ResNet-50 on an H200.

use fastrand::Rng;

use super::schedule::PER_WAVE;
use super::scripted::Script;
use super::sides::SideId;
use crate::store::Verdict;

/// A simulated model and clock.
#[derive(Clone, Copy, Debug)]
struct Case {
    /// The true time of one run.
    time_ns: f64,
    /// The resolution of the clock.
    step_ns: f64,
    /// Whether the limit is +0.5%, in place of the default.
    strict: bool,
}

const RESNET: Case = Case { time_ns: 330e3, step_ns: 32.0, strict: false };

/// The standard deviation of the logarithm of the time, between processes.
const BETWEEN_PROCESSES: f64 = 0.002;
/// The standard deviation of the logarithm of the time, between the runs of one process.
const WITHIN_A_PROCESS: f64 = 0.003;
/// The standard deviation of the machine's drift during one wave. The drift is a random walk.
const DRIFT: f64 = 0.002;

/// Draws from the standard normal distribution, by the Box-Muller transform.
fn normal(random: &mut Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    let angle = std::f64::consts::TAU * random.f64();
    radius * angle.cos()
}

/// The timed runs of one process. `level` is the logarithm of the factor by which it is slowed.
fn process_times(random: &mut Rng, case: Case, level: f64) -> Vec<u64> {
    // One process in fifty is up to 4% slower throughout.
    let outlier = if random.f64() < 0.02 { 0.04 * random.f64() } else { 0.0 };
    let level = level + outlier + BETWEEN_PROCESSES * normal(random);
    // Half of the processes are 0.3 µs slower, which matters to a tiny model.
    let offset_ns = if random.bool() { 300.0 } else { 0.0 };
    let mut times = Vec::new();
    for _ in 0..31 {
        let noise = WITHIN_A_PROCESS * normal(random);
        // One run in fifty is far slower.
        let stall = f64::from(random.f64() < 0.02);
        let time_ns = case.time_ns * (level + noise + stall).exp() + offset_ns;
        // A run starts at any moment between two ticks.
        let ticks = (time_ns / case.step_ns + random.f64()).floor();
        times.push((ticks * case.step_ns) as u64);
    }
    times
}

/// Simulates one live comparison in a suite of `benchmarks`, with the new side `slowdown` slower.
fn verdict(random: &mut Rng, case: Case, slowdown: f64, benchmarks: usize) -> Verdict {
    let limits = if case.strict { vec!["p50=+0.5%".to_owned()] } else { Vec::new() };
    let processes_per_wave = 2 * PER_WAVE;
    let mut drift = 0.0;
    let mut drift_per_process = 0.0;
    let mut processes = 0;
    let times = |side: SideId| {
        if processes % processes_per_wave == 0 {
            drift_per_process = DRIFT * normal(random) / processes_per_wave as f64;
        }
        drift += drift_per_process;
        processes += 1;
        let change = if side == SideId::New { slowdown.ln_1p() } else { 0.0 };
        process_times(random, case, drift + change)
    };
    let script = Script { limits, other_benchmarks: benchmarks - 1, ..Script::live() };
    let (row, _) = script.run(times);
    row.verdict().unwrap()
}

/// The share of suites in which any benchmark gets one of `verdicts`.
fn share_of_suites(
    case: Case,
    suites: usize,
    benchmarks: usize,
    slowdown: f64,
    verdicts: &[Verdict],
) -> f64 {
    let mut random = Rng::with_seed(1);
    let mut simulate_suite = || {
        (0..benchmarks)
            .any(|_| verdicts.contains(&verdict(&mut random, case, slowdown, benchmarks)))
    };
    let hits: usize = (0..suites).map(|_| usize::from(simulate_suite())).sum();
    let share = hits as f64 / suites as f64;
    println!(
        "{case:?}, {benchmarks} benchmarks, {slowdown:+}: {verdicts:?} in {share} of {suites} suites"
    );
    share
}

#[test]
fn an_unchanged_suite_of_20_raises_no_more_than_1_percent_false_alarms() {
    assert!(
        share_of_suites(RESNET, 500, 20, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01
    );
}

#[test]
fn an_unchanged_suite_of_20_is_seldom_left_undecided() {
    assert!(share_of_suites(RESNET, 200, 20, 0.0, &[Verdict::Inconclusive]) <= 0.02);
}

#[test]
fn the_error_rate_holds_with_the_change_right_at_the_limit() {
    assert!(share_of_suites(RESNET, 1000, 1, 0.005, &[Verdict::Regressed]) <= 0.01);
}

#[test]
fn a_slowdown_of_1_percent_is_caught() {
    assert!(share_of_suites(RESNET, 500, 1, 0.01, &[Verdict::Regressed]) >= 0.99);
}

#[test]
fn a_coarse_clock_and_a_tiny_model_raise_no_more_than_1_percent_false_alarms() {
    for (time_ns, step_ns) in [(20e3, 32.0), (20e3, 1024.0), (300e3, 32.0), (300e3, 1024.0)] {
        let case = Case { time_ns, step_ns, strict: false };
        assert!(
            share_of_suites(case, 300, 5, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01
        );
        assert!(share_of_suites(case, 100, 5, 0.0, &[Verdict::Inconclusive]) <= 0.02);
        let slowdown = if time_ns < 1e5 { 0.12 } else { 0.012 };
        assert!(share_of_suites(case, 100, 1, slowdown, &[Verdict::Regressed]) >= 0.98);
        let strict = Case { strict: true, ..case };
        assert!(
            share_of_suites(strict, 200, 1, 0.0, &[Verdict::Regressed, Verdict::Improved]) <= 0.01
        );
    }
}
