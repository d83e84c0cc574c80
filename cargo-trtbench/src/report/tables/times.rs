//! The main table, with the latency, throughput and drift of each benchmark.

use trtbench_protocol::spec::Precision;

use super::cell::Cell;
use super::table::Table;
use crate::report::metrics::reported_value;
use crate::report::numbers::{factor, percent};
use crate::report::summary::{in_precision, timing_method};
use crate::report::verdicts;
use crate::store::{Indexed, Row, Status};
use crate::verdict::metric::{DRIFT, GPU_BUSY, LAUNCHES, P50, P99, THROUGHPUT};

pub fn times(results: &Indexed) -> Table {
    let headings =
        ["p50", "p99", "spread", "items/s", "gpu-busy", "launches", "vs fp32", "drift", "timed by"];
    Table::of_benchmarks("benchmark", headings, results, |row| [line(results, row)])
}

fn line(results: &Indexed, row: &Row) -> [Cell; 9] {
    let median_or_status = if row.status != Status::Ok && row.latency_ns.is_none() {
        Cell::text(verdicts::word(row))
    } else {
        Cell::metric(&P50, row)
    };
    [
        median_or_status,
        Cell::metric(&P99, row),
        Cell::number(row.spread, percent),
        Cell::metric(&THROUGHPUT, row),
        Cell::metric(&GPU_BUSY, row),
        Cell::metric(&LAUNCHES, row),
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
    Some(reported_value(&P50, fp32)? / reported_value(&P50, row)?)
}

/// Shows the drift, in parentheses if it is not meaningful.
fn drift(row: &Row) -> Cell {
    let Some(accuracy) = &row.accuracy else { return Cell::default() };
    let mut cell = Cell::metric(&DRIFT, row);
    if accuracy.not_meaningful.is_some() && cell.value.is_some() {
        cell.text = format!("({})", cell.text);
    }
    cell
}
