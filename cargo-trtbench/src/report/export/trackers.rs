//! Exports JSON for the services that track benchmarks over time. A benchmark that was not timed
//! is left out.

use serde_json::{Map, Value, json};
use trtbench_protocol::error::Result;

use super::names::{name_at_load, name_with_unit};
use crate::report::metrics::{ClientFigure, client_figures, reported_value};
use crate::report::summary;
use crate::store::{Indexed, Load, Row, SubjectKind};
use crate::verdict::Metric;
use crate::verdict::metric::{
    Better, DefaultLimit, END_TO_END, ENGINE_SIZE, MEAN, MEMORY, P50, P99, THROUGHPUT, Unit,
};

/// Lists the metrics of a benchmark with their values, except for the median latency, which each
/// format has its own entry for.
fn other_metrics(row: &Row) -> Vec<(Metric, f64)> {
    let mut metrics = Vec::new();
    for metric in Metric::all_of(row) {
        if let Some(value) = reported_value(metric.clone(), row)
            && value.is_finite()
            && !metric.is(&P50)
        {
            metrics.push((metric, value));
        }
    }
    metrics
}

/// Lists the metrics of `other_metrics` that are worth a plot of their own. The percentiles and
/// the end-to-end statistics other than the median would crowd a dashboard.
fn main_metrics(row: &Row) -> Vec<(Metric, f64)> {
    let mut metrics = other_metrics(row);
    metrics.retain(|(metric, _)| {
        let is_end_to_end_detail = metric.is_end_to_end() && !metric.is(&END_TO_END);
        !is_percentile(metric) && !is_end_to_end_detail
    });
    metrics
}

/// Lists the figures at each number of clients that are worth a plot of their own.
fn main_client_figures(row: &Row) -> Vec<ClientFigure> {
    let mut figures = client_figures(row);
    figures.retain(|figure| [&THROUGHPUT, &P50, &P99].iter().any(|main| figure.metric.is(main)));
    figures
}

fn is_percentile(metric: &Metric) -> bool {
    metric.name.strip_prefix('p').is_some_and(|rank| rank.parse::<f64>().is_ok())
}

/// Exports the Bencher Metric Format.
pub fn bencher(results: &Indexed) -> Result<String> {
    let mut benchmarks = Map::new();
    for row in &results.results {
        let Some(latency) = &row.latency_ns else { continue };
        let median_ns = reported_value(&P50, row);
        let mut measures = json!({
            "latency": {"value": median_ns, "lower_value": latency.min, "upper_value": latency.max},
        });
        for (metric, value) in main_metrics(row) {
            // Bencher has a built-in measure for the size of a file.
            let name =
                if metric.is(&ENGINE_SIZE) { "file-size".to_owned() } else { metric.to_string() };
            measures[name] = json!({"value": value});
        }
        benchmarks.insert(results.label(row), measures);
        for run in row.runs_with_clients() {
            let times = &run.latency_ns;
            let mut measures = json!({
                "latency": {"value": times.p50, "lower_value": times.min, "upper_value": times.max},
                "throughput": {"value": run.achieved * row.items_per_request()},
            });
            if let Some(p99) = times.p99 {
                measures["p99"] = json!({"value": p99});
            }
            let name = format!("{} at {}", results.label(row), Load::from(run).describe());
            benchmarks.insert(name, measures);
        }
    }
    Ok(serde_json::to_string_pretty(&benchmarks)?)
}

/// Exports the input of github-action-benchmark's tool `customSmallerIsBetter`.
pub fn github_benchmark(results: &Indexed) -> Result<String> {
    let mut entries = Vec::new();
    for row in &results.results {
        let Some(median_ns) = reported_value(&P50, row) else { continue };
        let label = results.label(row);
        let mut median = github_entry(&label, median_ns, row);
        if let Some(deviation) = row.latency_ns.as_ref().and_then(|latency| latency.stddev) {
            median["range"] = format!("± {deviation}").into();
        }
        entries.push(median);
        for (metric, value) in other_metrics(row) {
            let is_mean_of_engine = metric.is(&MEAN) && row.subject == SubjectKind::Engine;
            if matches!(metric.default_limit, DefaultLimit::Change(_))
                && !is_mean_of_engine
                && let Some((name, time_ns)) = as_time(&metric, value)
            {
                entries.push(github_entry(&format!("{label} ({name})"), time_ns, row));
            }
        }
        for ClientFigure { load, metric, value } in main_client_figures(row) {
            if let Some((name, time_ns)) = as_time(&metric, value) {
                entries.push(github_entry(&format!("{label} ({name} at {load})"), time_ns, row));
            }
        }
    }
    Ok(serde_json::to_string_pretty(&entries)?)
}

/// The store recognises this export by the `unit` and `extra` fields of every entry.
fn github_entry(name: &str, time_ns: f64, row: &Row) -> Value {
    json!({"name": name, "unit": "ns", "value": time_ns, "extra": summary::timing_method(row)})
}

/// Expresses a metric as a named time in nanoseconds for which lower is better, if that is
/// possible. A rate becomes its inverse, which is the time of one item.
fn as_time(metric: &Metric, value: f64) -> Option<(String, f64)> {
    match (metric.unit, metric.better) {
        (Unit::Nanoseconds, Better::Lower) => Some((metric.to_string(), value)),
        (Unit::PerSecond, Better::Higher) if value > 0.0 => {
            Some((format!("1/{metric}"), 1e9 / value))
        }
        _ => None,
    }
}

/// Exports the metrics file of a TorchBench userbenchmark.
pub fn torchbench(results: &Indexed) -> Result<String> {
    let mut metrics = Map::new();
    for row in &results.results {
        let label = results.label(row);
        for (name, value) in torchbench_values(row) {
            metrics.insert(format!("{label}-{name}"), value.into());
        }
    }
    let environ = json!({
        "pytorch_git_version": results.environment.libraries.get("torch"),
        "machine": summary::machine(&results.environment),
    });
    let file = json!({"name": "trtbench", "environ": environ, "metrics": metrics});
    Ok(serde_json::to_string_pretty(&file)?)
}

/// Names a benchmark's values. The latency, the build time and the memory have TorchBench's units.
fn torchbench_values(row: &Row) -> Vec<(String, f64)> {
    let Some(median_ns) = reported_value(&P50, row) else { return Vec::new() };
    let mut values = vec![("latency_ms".to_owned(), median_ns / 1e6)];
    if let Some(build_ms) = row.engine.as_ref().and_then(|engine| engine.build_ms) {
        values.push(("compile_time_s".to_owned(), build_ms / 1e3));
    }
    for (metric, value) in main_metrics(row) {
        if metric.is(&MEMORY) {
            values.push(("gpu_peak_mem_gb".to_owned(), value / 1e9));
        } else {
            values.push((name_with_unit(&metric), value));
        }
    }
    values
        .extend(main_client_figures(row).iter().map(|figure| (name_at_load(figure), figure.value)));
    values
}
