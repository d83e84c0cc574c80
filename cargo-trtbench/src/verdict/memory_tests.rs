//! Tests the verdicts on growth, resident memory and the first result, from scripted rows.

use Verdict::{Improved, Inconclusive, Regressed, Unchanged};
use trtbench_protocol::device::Clock;
use trtbench_protocol::record::{Kept, Latency};
use trtbench_protocol::units::Bytes;

use super::conclude::{Old, conclude};
use super::fairness::Observed;
use super::judge::Rules;
use crate::store::{Comparison, Environment, Growth, Process, Row, SubjectKind, Verdict};

const NONE: Kept = Kept { bytes: 0.0, least: 0.0, most: 0.0, resolution: 20.0 };
/// No leak, in calls too few to show one of 4 KiB.
const BLIND: Kept = Kept { resolution: 8000.0, ..NONE };
/// Memory that rose, but not for long enough to tell a leak.
const RISING: Kept = Kept { most: 8000.0, ..BLIND };

fn leak(bytes: f64) -> Kept {
    Kept { bytes, least: bytes, most: bytes, ..NONE }
}

/// An application as an earlier release stored it.
fn earlier_row() -> Row {
    let wall = Latency::of(&[2_000_000]).unwrap();
    Row {
        subject: SubjectKind::App,
        clock: Some(Clock::Wall),
        processes: vec![Process::new(0, wall.clone()); 6],
        latency_ns: Some(wall),
        first_result_ms: Some(50.0),
        ..Row::default()
    }
}

fn keeping(host: Kept, gpu: Option<Kept>) -> Row {
    Row { growth: Some(Growth { host, gpu }), ..earlier_row() }
}

/// A row whose processes hold about `size` MiB, and start in as many milliseconds.
fn of_size(size: u64, host_probe_ns: f64) -> Row {
    let mut row = Row { rss_bytes: Some(Bytes(size << 20)), ..keeping(NONE, None) };
    row.first_result_ms = Some(size as f64);
    for (process, index) in row.processes.iter_mut().zip(0..) {
        process.rss_bytes = Some(Bytes((size << 20) + index * 4096));
        process.first_result_ms = Some(size as f64 + index as f64 / 10.0);
        process.host_probe_ns = Some(host_probe_ns);
    }
    row
}

fn against_stored(old: &Row, new: &Row, limit: &str) -> Comparison {
    let environment = &Environment::default();
    let rules = Rules { live: false, benchmarks: 1, look: 1, force: false };
    let limits = limit.split_whitespace().map(str::to_owned).collect();
    let old = Old::Stored(Observed { row: old, environment });
    conclude(&old, Row { limits, ..new.clone() }, environment, rules).comparison.unwrap()
}

#[test]
fn a_leak_is_judged_alike_on_the_host_and_on_the_gpu() {
    let unconfirmed = Kept { least: 0.0, ..leak(4096.0) };
    for (old, new, limit, verdict) in [
        (NONE, NONE, "", Unchanged),
        (NONE, leak(32.0), "", Regressed),
        (BLIND, leak(4096.0), "", Regressed),
        (RISING, leak(4096.0), "", Inconclusive),
        (NONE, unconfirmed, "", Inconclusive),
        (leak(4096.0), leak(4300.0), "", Unchanged),
        (leak(4096.0), leak(5000.0), "", Regressed),
        (leak(4096.0), leak(5000.0), "growth=+50%", Unchanged),
        (leak(4096.0), NONE, "", Improved),
        (leak(4096.0), BLIND, "", Unchanged),
        (leak(4096.0), leak(4096.0), "growth=1KiB", Regressed),
        (NONE, leak(4096.0), "growth=8KiB", Unchanged),
        (NONE, NONE, "growth=0", Unchanged),
        (NONE, BLIND, "", Unchanged),
        (NONE, BLIND, "growth=0", Inconclusive),
        (NONE, BLIND, "growth=+10%", Inconclusive),
        (NONE, BLIND, "growth=8KiB", Unchanged),
    ] {
        let on_host = against_stored(&keeping(old, None), &keeping(new, None), limit);
        let on_gpu = against_stored(&keeping(NONE, Some(old)), &keeping(NONE, Some(new)), limit);
        assert_eq!([on_host.verdict, on_gpu.verdict], [verdict; 2], "{old:?} {new:?} {limit}");
    }
}

#[test]
fn a_leak_in_one_place_hides_no_new_leak_in_the_other_and_a_pass_says_what_it_missed() {
    let note = |found: &Comparison| found.checks.last().unwrap().note.clone().unwrap();
    let found =
        against_stored(&keeping(leak(1e6), None), &keeping(leak(1e6), Some(leak(99.0))), "");
    assert!(found.verdict == Regressed && note(&found).ends_with("on the GPU"));
    let found = against_stored(&keeping(NONE, None), &keeping(BLIND, None), "");
    assert!(note(&found).starts_with("a leak of under 7.8 KiB a call on the host"));
    let unrecorded = Row { gpu_work_missing: Some(String::new()), ..keeping(NONE, None) };
    let found = against_stored(&keeping(NONE, None), &unrecorded, "growth=0");
    assert_eq!(found.verdict, Inconclusive);
}

#[test]
fn a_baseline_without_the_figures_blocks_only_a_limit_that_was_asked_for() {
    let new = Row { growth: keeping(leak(4096.0), None).growth, ..of_size(100, 1.0) };
    assert_eq!(against_stored(&earlier_row(), &new, "").verdict, Unchanged);
    for limit in ["growth=+10%", "rss=+10%", "first-result=+10%"] {
        let found = against_stored(&earlier_row(), &new, limit);
        assert_eq!(found.verdict, Inconclusive, "{limit}");
        assert_eq!(
            found.checks[0].note.as_deref(),
            Some("the baseline lacks this metric; save it again")
        );
    }
}

#[test]
fn resident_memory_and_the_first_result_have_intervals_and_only_time_follows_the_host() {
    for (limit, host_probe_ns, verdict) in [
        ("", 1.0, Unchanged),
        ("rss=+10%", 1.0, Regressed),
        ("rss=+10%", 1.5, Regressed),
        ("rss=+60%", 1.0, Unchanged),
        ("rss=140MiB", 1.0, Regressed),
        ("first-result=+10%", 1.0, Regressed),
        ("first-result=+10%", 1.5, Inconclusive),
        ("first-result=160ms", 1.0, Unchanged),
    ] {
        let found = against_stored(&of_size(100, 1.0), &of_size(150, host_probe_ns), limit);
        assert_eq!(found.checks[0].verdict, verdict, "{limit}");
        assert!(!limit.ends_with('%') || found.checks[0].interval.is_some(), "{limit}");
    }
}
