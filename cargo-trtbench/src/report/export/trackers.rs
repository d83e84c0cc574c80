//! Exports JSON for the services that track benchmarks over time. A benchmark that was not timed
//! is left out.

use serde_json::{Map, json};
use trtbench_protocol::error::Result;

use crate::report::summary;
use crate::store::Indexed;

/// Exports the Bencher Metric Format.
pub fn bencher(results: &Indexed) -> Result<String> {
    let mut benchmarks = Map::new();
    for row in &results.results {
        let Some(latency) = &row.latency_ns else { continue };
        let mut measures = json!({
            "latency": {"value": latency.p50, "lower_value": latency.min, "upper_value": latency.max},
        });
        if let Some(throughput) = row.items_per_second {
            measures["throughput"] = json!({"value": throughput});
        }
        if let Some(engine) = &row.engine {
            measures["file-size"] = json!({"value": engine.bytes.0 as f64});
        }
        benchmarks.insert(results.label(row), measures);
    }
    Ok(serde_json::to_string_pretty(&benchmarks)?)
}

/// Exports the input of github-action-benchmark's tool `customSmallerIsBetter`.
pub fn github_benchmark(results: &Indexed) -> Result<String> {
    let mut entries = Vec::new();
    for row in &results.results {
        let Some(latency) = &row.latency_ns else { continue };
        let label = results.label(row);
        let method = summary::timing_method(row);
        let mut entry = json!({"name": label, "unit": "ns", "value": latency.p50, "extra": method});
        if let Some(standard_deviation) = latency.stddev {
            entry["range"] = format!("± {standard_deviation}").into();
        }
        entries.push(entry);
    }
    Ok(serde_json::to_string_pretty(&entries)?)
}

/// Exports the metrics file of a TorchBench userbenchmark.
pub fn torchbench(results: &Indexed) -> Result<String> {
    let mut metrics = Map::new();
    for row in &results.results {
        let Some(p50_ns) = row.p50() else { continue };
        let label = results.label(row);
        let build_ms = row.engine.as_ref().and_then(|engine| engine.build_ms);
        let values = [
            ("latency_ms", Some(p50_ns / 1e6)),
            ("throughput", row.items_per_second),
            ("compile_time_s", build_ms.map(|ms| ms / 1e3)),
            ("gpu_peak_mem_gb", row.memory.map(|memory| memory.peak_bytes.0 as f64 / 1e9)),
        ];
        for (name, value) in values {
            if let Some(value) = value {
                metrics.insert(format!("{label}-{name}"), value.into());
            }
        }
    }
    let environ = json!({
        "pytorch_git_version": results.environment.libraries.get("torch"),
        "machine": summary::machine(&results.environment),
    });
    let file = json!({"name": "trtbench", "environ": environ, "metrics": metrics});
    Ok(serde_json::to_string_pretty(&file)?)
}
