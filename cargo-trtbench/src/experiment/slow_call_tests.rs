//! Tests the default check of an application on scripted times, of which a minority is slow.

use super::scripted::Script;
use super::sides::SideId;
use crate::store::Verdict;

const COMPARISONS: usize = 50;
const CALLS: usize = 200;
const CALL_NS: f64 = 1e6;

/// The times of one process on a busy host: up to one call in fifty stalls for up to ten calls'
/// time, and one process in twenty has a stall that adds half to its mean.
fn noisy_process(random: &mut fastrand::Rng, factor_of: impl Fn(usize) -> f64) -> Vec<u64> {
    let speed = 1.0 + 0.03 * random.f64();
    let chance_of_stall = 0.02 * random.f64();
    let mut times = Vec::new();
    for call in 0..CALLS {
        let stall = if random.f64() < chance_of_stall { 10.0 * random.f64() } else { 0.0 };
        times.push((CALL_NS * (factor_of(call) * speed + 0.05 * random.f64() + stall)) as u64);
    }
    if random.usize(..20) == 0 {
        times[0] += (CALL_NS * CALLS as f64 / 2.0) as u64;
    }
    times
}

/// How many comparisons end with `verdict`, if each call in `period` takes `factor` times as long on
/// the new side.
fn count(verdict: Verdict, period: usize, factor: f64) -> usize {
    let mut random = fastrand::Rng::new();
    let mut times = |side| {
        let is_slow = |call: usize| side == SideId::New && call.is_multiple_of(period);
        noisy_process(&mut random, |call| if is_slow(call) { factor } else { 1.0 })
    };
    let script = Script { is_app: true, ..Script::live() };
    (0..COMPARISONS).filter(|_| script.run(&mut times).0.verdict() == Some(verdict)).count()
}

#[test]
fn a_slow_minority_is_a_regression() {
    for (period, factor) in [(4, 10.0), (10, 10.0), (20, 10.0), (100, 100.0)] {
        let found = count(Verdict::Regressed, period, factor);
        assert!(found >= COMPARISONS - 3, "{found} for one call in {period}");
    }
}

#[test]
fn stalls_of_the_host_neither_fail_a_comparison_nor_hold_it_up() {
    let passed = count(Verdict::Unchanged, 1, 1.0);
    assert!(passed >= COMPARISONS - 1, "{passed}");
}
