//! CSV, with one row for each benchmark or for each timed inference.

use serde_json::Value;
use trtbench_protocol::error::Result;

use crate::report::verdicts::leading;
use crate::store::{Indexed, Row};

/// Each heading, and where its value is in a row of the results file.
const COLUMNS: [(&str, &str); 31] = [
    ("id", "/id"),
    ("package", "/package"),
    ("target", "/target"),
    ("status", "/status"),
    ("backend", "/backend"),
    ("precision", "/precision"),
    ("emulated", "/emulated"),
    ("batch", "/batch"),
    ("clock", "/clock"),
    ("launch", "/launch"),
    ("gated", "/gated"),
    ("cold_l2", "/conditions/cold_l2"),
    ("idle_gap_ns", "/conditions/idle_gap_ns"),
    ("samples", "/samples"),
    ("min_ns", "/latency_ns/min"),
    ("mean_ns", "/latency_ns/mean"),
    ("p50_ns", "/latency_ns/p50"),
    ("p80_ns", "/latency_ns/p80"),
    ("p90_ns", "/latency_ns/p90"),
    ("p95_ns", "/latency_ns/p95"),
    ("p99_ns", "/latency_ns/p99"),
    ("p99_9_ns", "/latency_ns/p99_9"),
    ("max_ns", "/latency_ns/max"),
    ("spread", "/spread"),
    ("items_per_second", "/items_per_second"),
    ("end_to_end_ns", "/end_to_end_ns/p50"),
    ("peak_memory_bytes", "/memory/peak_bytes"),
    ("engine_bytes", "/engine/bytes"),
    ("accuracy_not_meaningful", "/accuracy/not_meaningful"),
    ("verdict", "/comparison/verdict"),
    ("error", "/error"),
];

/// A spreadsheet would run text that starts like a formula.
fn text(text: &str) -> String {
    let formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if formula { format!("'{text}") } else { text.to_owned() }
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(value) => text(value),
        other => other.as_f64().map_or(other.to_string(), |number| number.to_string()),
    }
}

fn finish(writer: csv::Writer<Vec<u8>>) -> Result<String> {
    Ok(String::from_utf8(writer.into_inner().map_err(|error| error.into_error())?)?)
}

pub fn csv(results: &Indexed) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.map(|(heading, _)| heading).into_iter().chain([
        "drift",
        "verdict_metric",
        "change",
    ]))?;
    for row in &results.results {
        let stored = serde_json::to_value(Row { times_ns: Vec::new(), ..row.clone() })?;
        let (drift, check) = (row.accuracy.as_ref().and_then(|it| it.drift()), leading(row));
        let derived = [
            drift.into(),
            check.map(|it| it.metric.clone()).into(),
            check.and_then(|it| it.change).into(),
        ];
        let values = COLUMNS.iter().map(|(_, place)| stored.pointer(place).unwrap_or(&Value::Null));
        writer.write_record(values.chain(&derived).map(field))?;
    }
    finish(writer)
}

pub fn samples(results: &Indexed) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["id", "run", "time_ns"])?;
    for row in &results.results {
        let label = text(&results.label(row));
        row.times_ns
            .iter()
            .enumerate()
            .try_for_each(|(run, time)| writer.serialize((&label, run, time)))?;
    }
    finish(writer)
}
