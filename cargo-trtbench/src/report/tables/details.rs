//! The tables of the host's view, of a GPU that is kept full, of a conversion, and of start-up costs.

use std::collections::BTreeMap;

use trtbench_protocol::device::GpuState;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::units::significant;

use super::cell::Cell;
use super::table::Table;
use crate::report::metrics::reported_value;
use crate::report::numbers::rate;
use crate::store::{Indexed, Row};
use crate::verdict::metric::{END_TO_END, ENGINE_SIZE, MEMORY};

pub fn host(results: &Indexed) -> Table {
    let headings = ["enqueue", "copy in", "copy out", "end to end", "GPU memory"];
    Table::of_benchmarks("host's view", headings, results, host_line)
}

pub fn saturated(results: &Indexed) -> Table {
    let headings = ["streams", "items/s", "energy/run", "busy", "clock", "heat"];
    Table::of_benchmarks("GPU kept full", headings, results, saturated_lines)
}

pub fn converted(results: &Indexed) -> Table {
    let headings = ["nodes", "weights", "kept in fp32"];
    Table::of_benchmarks("converted", headings, results, conversion_line)
}

fn host_line(row: &Row) -> Option<[Cell; 5]> {
    let end_to_end_ns = reported_value(&END_TO_END, row)?;
    Some([
        Cell::median(&row.enqueue_ns),
        Cell::median(&row.host_to_device_ns),
        Cell::median(&row.device_to_host_ns),
        Cell::time(end_to_end_ns),
        Cell::metric(&MEMORY, row),
    ])
}

fn saturated_lines(row: &Row) -> Vec<[Cell; 6]> {
    let millijoules = |joules: f64| format!("{} mJ", significant(joules * 1e3));
    let mut lines = Vec::new();
    for run in &row.saturated {
        lines.push([
            Cell::count(run.streams),
            Cell::number(run.items_per_second, rate),
            Cell::number(run.joules_per_inference, millijoules),
            Cell::number(run.utilization, |share| format!("{:.0}%", share * 100.0)),
            clock(run.gpu_state.as_ref()),
            temperature(run.gpu_state.as_ref()),
        ]);
    }
    lines
}

/// Shows how much of a model was converted to the precision that was asked for.
fn conversion_line(row: &Row) -> Option<[Cell; 3]> {
    let composition = row.composition.as_ref()?;
    let precision = row.precision.filter(|precision| precision.is_converted())?;
    Some([
        share_in(precision, &composition.nodes),
        share_in(precision, &composition.weights),
        Cell::count(composition.kept_fp32.len()),
    ])
}

fn share_in(precision: Precision, shares: &BTreeMap<Precision, f64>) -> Cell {
    let share = shares.get(&precision).copied().unwrap_or(0.0);
    Cell { text: format!("{:.0}% {precision}", share * 100.0), value: Some(share) }
}

/// Shows the time and memory needed to get a first result, and the GPU's clock and temperature.
pub fn start_up(results: &Indexed) -> Table {
    let headings =
        ["build", "load", "first result", "engine size", "GPU memory, loaded", "clock", "heat"];
    Table::of_benchmarks("start-up and GPU state", headings, results, start_up_line)
}

fn start_up_line(row: &Row) -> Option<[Cell; 7]> {
    let engine = row.engine.as_ref();
    let was_timed = row.clock.is_some();
    was_timed.then(|| {
        [
            milliseconds(engine.and_then(|engine| engine.build_ms)),
            milliseconds(engine.and_then(|engine| engine.load_ms)),
            milliseconds(row.first_result_ms),
            Cell::metric(&ENGINE_SIZE, row),
            Cell::size(row.memory.map(|memory| memory.loaded_bytes)),
            clock(row.gpu_state.as_ref()),
            temperature(row.gpu_state.as_ref()),
        ]
    })
}

fn milliseconds(time_ms: Option<f64>) -> Cell {
    Cell::time(time_ms.map(|ms| ms * 1e6))
}

fn clock(state: Option<&GpuState>) -> Cell {
    let mhz = state.and_then(|state| state.sm_clock_mhz);
    Cell::number(mhz.map(f64::from), |mhz| format!("{mhz} MHz"))
}

fn temperature(state: Option<&GpuState>) -> Cell {
    let degrees = state.and_then(|state| state.temperature_c);
    Cell::number(degrees.map(f64::from), |degrees| format!("{degrees} °C"))
}
