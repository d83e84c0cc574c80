//! Tests the estimate of a leak on scripted series.

use super::series::{Series, Trend};

const PAGE: u64 = 4096;

/// The calls after which the warm-up and the rounds end, and the calls that a whole watch reaches,
/// for calls of about 100 µs, 1 ms, 5 ms and 50 ms.
const SCHEDULES: [(&[u64], u64); 4] = [
    (&[1, 101, 151, 201, 251, 301], 20_000),
    (&[1, 101, 127, 177, 227, 277, 327], 2300),
    (&[1, 101, 151, 201, 251, 301], 700),
    (&[1, 21, 41, 60, 66, 72, 78, 85], 145),
];

/// Watches memory that holds `bytes(calls)`, until it settles or the calls run out.
fn watch((requests, reach): (&[u64], u64), bytes: impl Fn(u64) -> u64) -> Trend {
    let mut series = Series::new(PAGE as i64);
    let mut calls = 0;
    for &request in requests {
        calls = request;
        series.add(calls, bytes(calls) as i64);
    }
    while calls < reach && !series.trend().unwrap().is_settled {
        calls = series.next_due();
        series.add(calls, bytes(calls) as i64);
    }
    series.trend().unwrap()
}

/// A number below `bound` that looks random.
fn scatter(seed: u64, bound: u64) -> u64 {
    let mixed = (seed + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) % bound
}

#[test]
fn a_steady_leak_is_exact_whatever_filled_or_was_freed_before() {
    for schedule in SCHEDULES {
        let fill = schedule.1 / 3;
        let others: [&dyn Fn(u64) -> u64; 4] = [
            &|_| 0,
            &|calls| calls.min(fill) << 20,
            &|calls| if calls < 20 { 1 << 30 } else { 0 },
            &|calls| if calls > schedule.1 * 9 / 10 { 1 << 26 } else { 0 },
        ];
        for other in others {
            let found = watch(schedule, |calls| calls * PAGE + other(calls));
            assert_eq!([found.rate, found.least], [4096.0; 2], "{schedule:?}");
        }
    }
    assert_eq!(watch(SCHEDULES[1], |calls| calls * 32).rate, 32.0);
}

#[test]
fn a_leak_in_steps_or_by_doubling_is_found_near_its_true_rate() {
    for (requests, reach) in SCHEDULES {
        for reach in (reach..2 * reach).step_by(reach as usize / 16) {
            let in_steps = watch((requests, reach), |calls| calls / 16 * 16 * PAGE);
            let doubling = watch((requests, reach), |calls| (calls * PAGE).next_power_of_two());
            for found in [in_steps, doubling] {
                assert!((2500.0..6000.0).contains(&found.rate), "{reach}: {found:?}");
            }
        }
    }
}

#[test]
fn a_leak_shows_through_ups_and_downs() {
    for seed in 0..100 {
        let found = watch(SCHEDULES[1], |calls| calls * PAGE + scatter(seed << 32 | calls, 50_000));
        assert!((found.rate / 4096.0 - 1.0).abs() < 0.1, "{found:?}");
    }
}

#[test]
fn memory_that_fills_once_is_no_leak() {
    for schedule in SCHEDULES {
        for tenths in 1..=7 {
            let fill = schedule.1 * tenths / 10;
            let evenly = |calls: u64| calls.min(fill) * PAGE;
            let in_steps = |calls: u64| (calls.min(fill) * 10 / fill) << 20;
            let by_chance = |calls| (1e8 * (1.0 - (-(calls as f64) / fill as f64).exp())) as u64;
            let at_once = |calls| if calls > fill { 1 << 26 } else { 0 };
            let fills: [&dyn Fn(u64) -> u64; 4] = [&evenly, &in_steps, &by_chance, &at_once];
            for (kind, bytes) in fills.into_iter().enumerate() {
                let found = watch(schedule, bytes);
                assert_eq!(found.rate, 0.0, "kind {kind}, full after {fill}: {found:?}");
            }
        }
    }
}

#[test]
fn ups_and_downs_are_no_leak_and_bound_what_could_be_seen() {
    for schedule in SCHEDULES {
        for seed in 0..200 {
            let found = watch(schedule, |calls| scatter(seed << 32 | calls, 1 << 20));
            assert_eq!(found.rate, 0.0, "{seed}: {found:?}");
        }
        for period in (2..schedule.1 / 4).step_by(schedule.1 as usize / 100) {
            assert_eq!(watch(schedule, |calls| calls % period * PAGE).rate, 0.0, "{period}");
        }
    }
    let found = watch(SCHEDULES[3], |calls| if calls == 72 { 0 } else { 44_000 });
    assert_eq!([found.hidden, found.calls], [1000.0, 44.0]);
}

#[test]
fn flat_memory_needs_no_further_calls_and_too_few_calls_prove_nothing() {
    let flat = watch(SCHEDULES[3], |_| 1 << 30);
    assert!(flat.is_settled && flat.most == 0.0 && flat.calls == 44.0, "{flat:?}");
    let short = watch((&[1, 2, 3], 5), |calls| calls << 20);
    assert!(!short.is_settled && short.rate == 0.0 && short.most == 1048576.0, "{short:?}");
}
