//! The tables for benchmarks of an application's own code, programs and criterion benchmarks.

use trtbench_protocol::units::show_nanos;

use super::cell::Cell;
use super::table::Table;
use crate::report::metrics::reported_value;
use crate::report::numbers::factor;
use crate::store::{Indexed, Row, SubjectKind};
use crate::verdict::metric::{COUNTS, GPU_BUSY, GPU_TOTAL, P50};

pub fn applications(results: &Indexed) -> Vec<Table> {
    let times = ["kernels (gpu-busy)", "copies", "waiting for the host"];
    let counts = ["launches", "to device", "to host", "synchronizations", "allocations"];
    let whole_run = ["kernels (gpu-total)", "launches", "calls", "kernels of a call (gpu-busy)"];
    vec![
        Table::of_benchmarks("in the whole run", whole_run, results, whole_run_line),
        Table::of_benchmarks("where a call's time goes", times, results, times_line),
        Table::of_benchmarks("in each call", counts, results, counts_line),
    ]
}

pub fn beside_engines(results: &Indexed) -> Table {
    let headings = ["bare engine", "its p50", "application", "ratio"];
    Table::of_benchmarks("beside the model alone", headings, results, |row| {
        engine_lines(results, row)
    })
}

fn whole_run_line(row: &Row) -> Option<[Cell; 4]> {
    let run = row.whole_run?;
    Some([
        Cell::metric(&GPU_TOTAL, row),
        Cell::count(run.launches as usize),
        run.calls.map(|calls| Cell::count(calls as usize)).unwrap_or_default(),
        if run.calls.is_some() { Cell::metric(&GPU_BUSY, row) } else { Cell::default() },
    ])
}

/// Splits the wall time of a call into kernels, copies and idle time on the GPU.
fn times_line(row: &Row) -> Option<[Cell; 3]> {
    let work = row.gpu_work.as_ref()?;
    let wall_ns = row.typical_call_ns()?;
    let busy_ns = reported_value(&GPU_BUSY, row)?;
    let parts = [busy_ns, work.copies_ns as f64, work.waiting_ns(wall_ns)];
    Some(parts.map(|time_ns| Cell {
        text: format!("{} ({:.0}%)", show_nanos(time_ns), time_ns / wall_ns * 100.0),
        value: Some(time_ns),
    }))
}

fn counts_line(row: &Row) -> Option<[Cell; 5]> {
    row.gpu_work.as_ref()?;
    Some(COUNTS.map(|metric| Cell::metric(metric, row)))
}

/// Compares an application with each engine that its benchmark function also measures.
fn engine_lines(results: &Indexed, app: &Row) -> Vec<[Cell; 4]> {
    if app.subject != SubjectKind::App {
        return Vec::new();
    }
    let engines = results.results.iter().filter(|row| is_engine_of(row, app));
    engines.filter_map(|engine| engine_line(engine, app)).collect()
}

fn engine_line(engine: &Row, app: &Row) -> Option<[Cell; 4]> {
    let engine_ns = reported_value(&P50, engine)?;
    let app_ns = reported_value(&P50, app)?;
    Some([
        Cell::text(engine.identity.id.variant()?),
        Cell::time(engine_ns),
        Cell::time(app_ns),
        Cell::number(app_ns / engine_ns, factor),
    ])
}

fn is_engine_of(row: &Row, app: &Row) -> bool {
    row.model.is_some()
        && row.identity.package == app.identity.package
        && row.identity.target == app.identity.target
        && row.identity.id.name() == app.identity.id.name()
        && row.args == app.args
}
