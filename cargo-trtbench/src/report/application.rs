//! The tables and the advice for an application's own code.

use trtbench_protocol::units::{Bytes, show_nanos};

use super::summary::{Cell, cell};
use super::tables::Table;
use crate::store::{Indexed, Row, SubjectKind};
use crate::verdict::Metric;
use crate::verdict::metric::COUNTS;

/// Queuing a kernel takes the host some 5 µs, so it cannot keep up with shorter ones.
const SHORT_KERNEL_NS: f64 = 10e3;
const MANY_LAUNCHES: u64 = 50;
/// The driver sends a smaller copy along with its command, from any memory.
const LARGE_COPY: u64 = 64 << 10;

pub fn tables(results: &Indexed) -> [Table; 3] {
    let apps = || results.results.iter().filter(|row| row.subject == SubjectKind::App);
    let counts = |row: &Row| {
        if row.gpu_work.is_none() {
            return Vec::new();
        }
        let cell = |metric: Metric| {
            let value = metric.value(row);
            Cell { text: value.map(|count| metric.unit.show(count)).unwrap_or_default(), value }
        };
        vec![COUNTS.map(Metric::from).map(cell)]
    };
    let times = |row: &Row| {
        let part = |(work, wall): (&crate::store::GpuWork, f64)| {
            [work.busy_ns.p50, work.copies_ns as f64, work.waiting_ns(wall)].map(|time| Cell {
                text: format!("{} ({:.0}%)", show_nanos(time), time / wall * 100.0),
                value: Some(time),
            })
        };
        Vec::from_iter(row.gpu_work.as_ref().zip(row.p50()).map(part))
    };
    let beside = |row: &Row| {
        let line = |engine: &Row| {
            let (variant, factor) = (engine.identity.id.variant()?, row.p50()? / engine.p50()?);
            Some([
                variant.to_owned().into(),
                cell(engine.p50(), show_nanos),
                cell(row.p50(), show_nanos),
                cell(Some(factor), |factor| format!("{factor:.2}x")),
            ])
        };
        results.results.iter().filter(|it| is_engine_of(it, row)).filter_map(line).collect()
    };
    [
        Table::new(
            "where a call's time goes",
            ["kernels (gpu-busy)", "copies", "waiting for the host"],
            results,
            apps(),
            times,
        ),
        Table::new(
            "in each call",
            ["launches", "to device", "to host", "synchronizations", "allocations"],
            results,
            apps(),
            counts,
        ),
        Table::new(
            "beside the model alone",
            ["bare engine", "its p50", "application", "ratio"],
            results,
            apps(),
            beside,
        ),
    ]
}

fn is_engine_of(row: &Row, app: &Row) -> bool {
    let (ours, theirs) = (&row.identity, &app.identity);
    row.model.is_some()
        && (&ours.package, &ours.target, ours.id.name())
            == (&theirs.package, &theirs.target, theirs.id.name())
}

pub fn advice(row: &Row) -> Vec<String> {
    let Some((work, wall)) = row.gpu_work.as_ref().zip(row.p50()) else { return Vec::new() };
    let mean_kernel = work.busy_ns.p50 / work.launches.max(1) as f64;
    let is_launch_bound = work.launches >= MANY_LAUNCHES
        && mean_kernel < SHORT_KERNEL_NS
        && work.waiting_ns(wall) > work.busy_ns.p50 / 2.0;
    let lines = [
        (work.pageable_bytes >= LARGE_COPY).then(|| format!("pageable copies: each call moves {} through ordinary host memory; use pinned memory", Bytes(work.pageable_bytes))),
        (work.allocations > 0).then(|| "every call allocates CUDA memory; allocate once, and keep the buffers".to_owned()),
        is_launch_bound.then(|| format!("many short launches: {} kernels of {} on average leave the GPU waiting; replay a CUDA graph, or use a larger batch", work.launches, show_nanos(mean_kernel))),
    ];
    lines.into_iter().flatten().collect()
}
