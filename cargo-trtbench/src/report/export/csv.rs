//! Exports CSV, with one row for each benchmark or for each timed inference.

use std::collections::BTreeMap;

use serde_json::Value;
use trtbench_protocol::error::Result;

use super::names::{name_at_load, name_with_unit};
use crate::report::metrics::{client_figures, reported_value};
use crate::report::verdicts::deciding_check;
use crate::store::{Indexed, Row};
use crate::verdict::Metric;
use crate::verdict::metric::{ALL, Needs};

struct Column {
    heading: String,
    source: Source,
}

/// Where a column takes its value from.
enum Source {
    /// A JSON pointer into a row of the results file.
    Field(&'static str),
    Metric(Metric),
    /// The figure at a number of clients that the heading names.
    WithClients,
    Computed(fn(&Row) -> Value),
}

impl Column {
    fn field(heading: &str, pointer: &'static str) -> Self {
        Self { heading: heading.to_owned(), source: Source::Field(pointer) }
    }

    /// A column for the metric that limits call `metric_name`.
    fn metric(heading: &str, metric_name: &str) -> Result<Self> {
        Ok(Self { heading: heading.to_owned(), source: Source::Metric(metric_name.parse()?) })
    }

    fn computed(heading: &str, compute: fn(&Row) -> Value) -> Self {
        Self { heading: heading.to_owned(), source: Source::Computed(compute) }
    }

    fn shows(&self, metric: &Metric) -> bool {
        matches!(&self.source, Source::Metric(shown) if shown == metric)
    }

    /// Reads the column's value from `row`, whose JSON form is `stored`.
    fn value(&self, row: &Row, stored: &Value) -> Value {
        match &self.source {
            Source::Field(pointer) => stored.pointer(pointer).cloned().unwrap_or_default(),
            Source::Metric(metric) => reported_value(metric.clone(), row).into(),
            Source::WithClients => {
                let mut figures = client_figures(row).into_iter();
                let named = figures.find(|figure| name_at_load(figure) == self.heading);
                named.map(|figure| figure.value).into()
            }
            Source::Computed(compute) => compute(row),
        }
    }
}

/// The columns whose headings and positions never change, because scripts rely on them. The store
/// also recognises this export by its first headings.
fn fixed_columns() -> Result<Vec<Column>> {
    Ok(vec![
        Column::field("id", "/id"),
        Column::field("package", "/package"),
        Column::field("target", "/target"),
        Column::field("status", "/status"),
        Column::field("backend", "/backend"),
        Column::field("precision", "/precision"),
        Column::field("emulated", "/emulated"),
        Column::field("batch", "/batch"),
        Column::field("clock", "/clock"),
        Column::field("launch", "/launch"),
        Column::field("gated", "/gated"),
        Column::field("cold_l2", "/conditions/cold_l2"),
        Column::field("idle_gap_ns", "/conditions/idle_gap_ns"),
        Column::field("samples", "/samples"),
        Column::metric("min_ns", "min")?,
        Column::metric("mean_ns", "mean")?,
        Column::metric("p50_ns", "p50")?,
        Column::metric("p80_ns", "p80")?,
        Column::metric("p90_ns", "p90")?,
        Column::metric("p95_ns", "p95")?,
        Column::metric("p99_ns", "p99")?,
        Column::metric("p99_9_ns", "p99.9")?,
        Column::field("max_ns", "/latency_ns/max"),
        Column::field("spread", "/spread"),
        Column::metric("items_per_second", "throughput")?,
        Column::metric("end_to_end_ns", "end-to-end")?,
        Column::metric("peak_memory_bytes", "memory")?,
        Column::metric("engine_bytes", "engine-size")?,
        Column::field("accuracy_not_meaningful", "/accuracy/not_meaningful"),
        Column::field("verdict", "/comparison/verdict"),
        Column::field("error", "/error"),
        Column::metric("drift", "drift")?,
        Column::computed("verdict_metric", verdict_metric),
        Column::computed("change", verdict_change),
    ])
}

fn verdict_metric(row: &Row) -> Value {
    deciding_check(row).map(|check| check.metric.clone()).into()
}

fn verdict_change(row: &Row) -> Value {
    deciding_check(row).and_then(|check| check.change).into()
}

/// Lists the fixed columns, then one for each other declared metric, then the user's own metrics, and
/// last the figures at each number of clients.
fn columns(rows: &[Row]) -> Result<Vec<Column>> {
    let mut columns = fixed_columns()?;
    for metric in declared_metrics().chain(own_metrics(rows)) {
        if !columns.iter().any(|column| column.shows(&metric)) {
            let heading = name_with_unit(&metric);
            columns.push(Column { heading, source: Source::Metric(metric) });
        }
    }
    for figure in rows.iter().flat_map(client_figures) {
        let heading = name_at_load(&figure);
        if !columns.iter().any(|column| column.heading == heading) {
            columns.push(Column { heading, source: Source::WithClients });
        }
    }
    Ok(columns)
}

/// Every declared metric, without the placeholder that stands for the user's own metrics.
fn declared_metrics() -> impl Iterator<Item = Metric> {
    let metrics = ALL.iter().map(|&definition| Metric::from(definition));
    metrics.filter(|metric| metric.needs != Needs::OwnMetric)
}

/// The user's own metrics that any of the rows has, sorted by name.
fn own_metrics(rows: &[Row]) -> impl Iterator<Item = Metric> {
    let mut by_name = BTreeMap::new();
    for metric in rows.iter().flat_map(Metric::all_of) {
        if metric.needs == Needs::OwnMetric {
            by_name.insert(metric.to_string(), metric);
        }
    }
    by_name.into_values()
}

pub fn csv(results: &Indexed) -> Result<String> {
    let columns = columns(&results.results)?;
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| &column.heading))?;
    for row in &results.results {
        let stored = serde_json::to_value(Row { times_ns: Vec::new(), ..row.clone() })?;
        let values = columns.iter().map(|column| column.value(row, &stored));
        writer.write_record(values.map(|value| field_text(&value)))?;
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use trtbench_protocol::record::Generation;

    use super::*;
    use crate::store::{GpuWork, Results};

    /// Results from a real GPU. The last row also gets the figures of an application and a decoder,
    /// and a metric of the user's own.
    fn sample() -> Results {
        let text = include_str!("../../../../tests/formats/results-1.json");
        let mut results: Results = serde_json::from_str(text).unwrap();
        let row = results.results.last_mut().unwrap();
        row.accuracy.as_mut().unwrap().metrics.insert("recall@5".to_owned(), 0.75);
        row.gpu_work = Some(GpuWork {
            busy_ns: row.latency_ns.clone().unwrap(),
            copies_ns: 1,
            launches: 2,
            bytes_to_device: 3,
            bytes_to_host: 4,
            pageable_bytes: 5,
            synchronizations: 6,
            allocations: 7,
            mean_of_inputs: None,
        });
        row.generation = Some(Generation {
            prompt: 8,
            first_token_ns: 1e6,
            total_ns: 3e6,
            tokens_per_second: 500.0,
            token_ns: vec![2e6],
            tokens: vec![0, 0],
            gpu_token_ns: vec![1e6],
            ..Generation::default()
        });
        results
    }

    /// Exports the results, and reads each line back as a map from heading to text.
    fn exported_lines(results: &Results) -> Vec<HashMap<String, String>> {
        let text = csv(&Indexed::new(results)).unwrap();
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let column_count = reader.headers().unwrap().len();
        let lines: Vec<HashMap<_, _>> = reader.deserialize().map(|line| line.unwrap()).collect();
        assert_eq!(lines.len(), results.results.len());
        assert_eq!(lines[0].len(), column_count, "two columns have the same heading");
        lines
    }

    #[test]
    fn every_declared_metric_has_a_column_with_its_value() {
        let results = sample();
        for (row, line) in results.results.iter().zip(exported_lines(&results)) {
            for metric in declared_metrics() {
                let heading = match metric.name {
                    "throughput" => "items_per_second".to_owned(),
                    "memory" => "peak_memory_bytes".to_owned(),
                    "engine-size" => "engine_bytes".to_owned(),
                    _ => name_with_unit(&metric),
                };
                let Some(text) = line.get(&heading) else { panic!("`{metric}` has no column") };
                if metric.name == "pass" && row.pass_ns.is_none() {
                    assert_eq!(text, "", "a single input set has only its median");
                } else if let Some(value) = metric.value(row) {
                    assert_eq!(*text, value.to_string(), "`{metric}` of {}", row.identity.id);
                }
            }
        }
    }

    #[test]
    fn a_column_is_named_after_its_metric_and_unit() {
        let lines = exported_lines(&sample());
        let last = lines.last().unwrap();
        assert_eq!(last["first_token_ns"], "1000000");
        assert_eq!(last["bytes_to_host_bytes"], "4");
        assert_eq!(last["launches"], "2");
        assert_eq!(last["metric_recall@5"], "0.75");
        assert_eq!(lines[0]["metric_recall@5"], "");
    }
}
