//! Tests the verdicts on an application's GPU work, from scripted rows.

use trtbench_protocol::device::Clock;
use trtbench_protocol::record::{Latency, Layer};

use super::conclude::{Old, conclude};
use super::explain::explain;
use super::fairness::Observed;
use super::judge::Rules;
use crate::store::{Comparison, Environment, GpuWork, KERNEL, Process, Row, SubjectKind, Verdict};

/// A kernel's name, its launches in one call, and its total time in microseconds.
type Kernel = (&'static str, u64, u64);

const CONV: Kernel = ("conv", 50, 800);

/// The GPU work of one process. The odd processes are 0.1% slower.
fn gpu_work(kernels: &[Kernel], process: u64) -> Option<GpuWork> {
    let busy_micros: u64 = kernels.iter().map(|&(_, _, micros)| micros).sum();
    let busy_ns = busy_micros * (1000 + process % 2);
    (busy_ns > 0).then(|| GpuWork {
        busy_ns: Latency::of(&[busy_ns]).unwrap(),
        copies_ns: 0,
        launches: kernels.iter().map(|&(_, launches, _)| launches).sum(),
        bytes_to_device: 0,
        bytes_to_host: 0,
        pageable_bytes: 0,
        synchronizations: 1,
        allocations: 0,
        mean_of_inputs: None,
    })
}

/// The row of an application that runs these kernels, measured in six processes. Its wall time is
/// always 2 ms.
fn app(kernels: &[Kernel]) -> Row {
    let wall = Latency::of(&[2_000_000]).unwrap();
    let process =
        |index| Process { gpu_work: gpu_work(kernels, index), ..Process::new(0, wall.clone()) };
    let layer = |&(name, launches, micros): &Kernel| Layer {
        name: name.to_owned(),
        kind: KERNEL.to_owned(),
        time_ns: micros as f64 * 1e3,
        count: Some(launches),
        ..Layer::default()
    };
    Row {
        subject: SubjectKind::App,
        clock: Some(Clock::Wall),
        processes: (0..6).map(process).collect(),
        latency_ns: Some(wall),
        gpu_work: gpu_work(kernels, 0),
        layers: kernels.iter().map(layer).collect(),
        ..Row::default()
    }
}

/// Compares two rows as the sides of a live comparison.
fn judged(old: &Row, new: &Row, limits: &[&str]) -> Comparison {
    let environment = &Environment::default();
    let rules = Rules { live: true, benchmarks: 1, look: 1, force: false };
    let limits = limits.iter().copied().map(str::to_owned).collect();
    let old_side = Old::Live(Observed { row: old, environment }, None);
    let mut new = conclude(&old_side, Row { limits, ..new.clone() }, environment, rules);
    explain(old, &mut new);
    new.comparison.unwrap()
}

#[test]
fn two_percent_more_gpu_work_regresses_although_the_wall_clock_hides_it() {
    assert_eq!(judged(&app(&[CONV]), &app(&[CONV]), &[]).verdict, Verdict::Unchanged);
    for (new, cause) in [
        (&[CONV, ("softmax", 1, 16)][..], "softmax added"),
        (&[("conv", 51, 816)], "conv runs 51 times, not 50"),
        (&[("conv", 50, 816)], "conv slowed"),
    ] {
        let found = judged(&app(&[CONV]), &app(new), &[]);
        assert_eq!(found.verdict, Verdict::Regressed);
        assert_eq!(format!("{} {}", found.layers[0].name, found.layers[0].change), cause);
    }
}

#[test]
fn a_changed_count_is_shown_and_breaks_only_its_own_limit() {
    let old = app(&[CONV]);
    let mut new = app(&[CONV, ("cast", 1, 1)]);
    let found = judged(&old, &new, &[]);
    assert_eq!(
        (found.verdict, &found.changes[0][..]),
        (Verdict::Unchanged, "`launches` went from 50 to 51 a call")
    );
    for (limit, verdict) in [
        ("launches=+0%", Verdict::Regressed),
        ("launches=50", Verdict::Regressed),
        ("launches=51", Verdict::Unchanged),
        ("allocations=+0%", Verdict::Unchanged),
    ] {
        assert_eq!(judged(&old, &new, &[limit]).verdict, verdict, "{limit}");
    }
    new.processes[0].gpu_work.as_mut().unwrap().launches = 50;
    assert_eq!(judged(&old, &new, &["launches=+0%"]).verdict, Verdict::Inconclusive);
}

#[test]
fn a_fallback_to_the_cpu_regresses_and_missing_records_are_no_pass() {
    let gpu = app(&[CONV]);
    let cpu = app(&[]);
    let unrecorded =
        Row { gpu_work_missing: Some("CUPTI was not found".to_owned()), ..cpu.clone() };
    for (old, new, limits, verdict) in [
        (&gpu, &cpu, &[][..], Verdict::Regressed),
        (&unrecorded, &cpu, &[], Verdict::Regressed),
        (&cpu, &gpu, &[], Verdict::Unchanged),
        (&cpu, &cpu, &[], Verdict::Unchanged),
        (&cpu, &cpu, &["launches=+0%"], Verdict::Inconclusive),
        (&gpu, &unrecorded, &[], Verdict::Inconclusive),
        (&unrecorded, &gpu, &[], Verdict::Inconclusive),
        (&unrecorded, &unrecorded, &["gpu-busy=1s"], Verdict::Inconclusive),
    ] {
        assert_eq!(judged(old, new, limits).verdict, verdict);
    }
}
