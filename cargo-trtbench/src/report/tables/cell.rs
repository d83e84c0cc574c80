//! One cell of a table.

use trtbench_protocol::record::Latency;
use trtbench_protocol::units::{Bytes, show_nanos};

use crate::report::metrics::reported_value;
use crate::report::numbers::{percent, rate};
use crate::store::Row;
use crate::verdict::Metric;
use crate::verdict::metric::Unit;

#[derive(Default, serde::Serialize)]
pub struct Cell {
    pub text: String,
    /// The number by which the HTML report sorts the cell.
    pub value: Option<f64>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), value: None }
    }

    /// Formats a number with `show`. The cell is empty if the number is missing or not finite.
    pub fn number(value: impl Into<Option<f64>>, show: impl Fn(f64) -> String) -> Self {
        match value.into() {
            Some(value) if value.is_finite() => Self { text: show(value), value: Some(value) },
            _ => Self::default(),
        }
    }

    /// Shows a benchmark's value of a declared metric in the metric's unit.
    pub fn metric(metric: impl Into<Metric>, row: &Row) -> Self {
        let metric = metric.into();
        let unit = metric.unit;
        let value = reported_value(metric, row);
        match unit {
            // The column's heading already says "per second".
            Unit::PerSecond => Self::number(value, rate),
            Unit::RelativeError => Self::number(value, percent),
            _ => Self::number(value, |value| unit.show(value)),
        }
    }

    pub fn time(nanos: impl Into<Option<f64>>) -> Self {
        Self::number(nanos, show_nanos)
    }

    pub fn median(times: &Option<Latency>) -> Self {
        Self::time(times.as_ref().map(|times| times.p50))
    }

    pub fn size(bytes: Option<Bytes>) -> Self {
        let value = bytes.map(|bytes| bytes.0 as f64);
        Self::number(value, |value| Bytes(value as u64).to_string())
    }

    pub fn count(count: usize) -> Self {
        Self { text: count.to_string(), value: Some(count as f64) }
    }
}
