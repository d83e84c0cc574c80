//! The main table, with the latency, throughput and drift of each benchmark.

use trtbench_protocol::spec::Precision;

use super::cell::Cell;
use super::table::Table;
use crate::report::numbers::{factor, percent, rate};
use crate::report::summary::{in_precision, timing_method};
use crate::report::verdicts;
use crate::store::{Indexed, Row, Status};

pub fn times(results: &Indexed) -> Table {
    let headings = ["p50", "p99", "spread", "items/s", "vs fp32", "drift", "timed by"];
    Table::of_benchmarks("benchmark", headings, results, |row| [line(results, row)])
}

fn line(results: &Indexed, row: &Row) -> [Cell; 7] {
    let median_or_status = if row.status != Status::Ok && row.latency_ns.is_none() {
        Cell::text(verdicts::word(row))
    } else {
        Cell::time(row.p50())
    };
    [
        median_or_status,
        Cell::time(row.latency_ns.as_ref().and_then(|latency| latency.p99)),
        Cell::number(row.spread, percent),
        Cell::number(row.items_per_second, rate),
        Cell::number(speed_up(results, row), factor),
        drift(row),
        Cell::text(timing_method(row)),
    ]
}

/// The median in FP32 divided by this benchmark's median.
fn speed_up(results: &Indexed, row: &Row) -> Option<f64> {
    // An emulated precision computes in FP32, so its time says nothing about that precision.
    if row.emulated {
        return None;
    }
    let fp32 = in_precision(results, row, Precision::Fp32)?;
    Some(fp32.p50()? / row.p50()?)
}

/// Shows the drift, in parentheses if it is not meaningful.
fn drift(row: &Row) -> Cell {
    let Some(accuracy) = &row.accuracy else { return Cell::default() };
    let mut cell = Cell::number(accuracy.drift(), percent);
    if accuracy.not_meaningful.is_some() && cell.value.is_some() {
        cell.text = format!("({})", cell.text);
    }
    cell
}
