//! Exports CSV, with one row for each benchmark or for each timed inference.

use serde_json::Value;
use trtbench_protocol::error::Result;

use crate::report::verdicts::deciding_check;
use crate::store::{Indexed, Row};

/// Each column's heading, and the JSON pointer to its value in a row of the results file.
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

pub fn csv(results: &Indexed) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut headings = Vec::from(COLUMNS.map(|(heading, _)| heading));
    headings.extend(["drift", "verdict_metric", "change"]);
    writer.write_record(headings)?;
    for row in &results.results {
        let stored = serde_json::to_value(Row { times_ns: Vec::new(), ..row.clone() })?;
        let mut values = Vec::new();
        for (_, pointer) in COLUMNS {
            values.push(stored.pointer(pointer).cloned().unwrap_or_default());
        }
        let check = deciding_check(row);
        values.push(row.accuracy.as_ref().and_then(|accuracy| accuracy.drift()).into());
        values.push(check.map(|check| check.metric.clone()).into());
        values.push(check.and_then(|check| check.change).into());
        writer.write_record(values.iter().map(field_text))?;
    }
    finish(writer)
}

pub fn samples(results: &Indexed) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["id", "run", "time_ns"])?;
    for row in &results.results {
        let label = escape_formula(&results.label(row));
        for (run, time_ns) in row.times_ns.iter().enumerate() {
            writer.serialize((&label, run, time_ns))?;
        }
    }
    finish(writer)
}

fn field_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => escape_formula(text),
        other => other.as_f64().map_or(other.to_string(), |number| number.to_string()),
    }
}

/// Puts a quote before text that a spreadsheet would otherwise run as a formula.
fn escape_formula(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

fn finish(writer: csv::Writer<Vec<u8>>) -> Result<String> {
    let bytes = writer.into_inner().map_err(|error| error.into_error())?;
    Ok(String::from_utf8(bytes)?)
}
