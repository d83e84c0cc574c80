//! The JSON that benchmark trackers take. A benchmark that was not measured is left out.

use serde_json::{Map, Value, json};
use trtbench_protocol::error::Result;
use trtbench_protocol::record::Latency;

use crate::report::summary;
use crate::store::{Indexed, Row};

fn measured<'a>(results: &'a Indexed) -> impl Iterator<Item = (String, &'a Row, &'a Latency)> {
    results
        .results
        .iter()
        .filter_map(|row| Some((results.label(row), row, row.latency_ns.as_ref()?)))
}

/// Bencher Metric Format.
pub fn bencher(results: &Indexed) -> Result<String> {
    let entry = |(label, row, latency): (String, &Row, &Latency)| {
        let mut measures = json!({"latency": {"value": latency.p50, "lower_value": latency.min, "upper_value": latency.max}});
        let size = row.engine.as_ref().map(|engine| engine.bytes.0 as f64);
        for (name, value) in [("throughput", row.items_per_second), ("file-size", size)] {
            value.into_iter().for_each(|value| measures[name] = json!({"value": value}));
        }
        (label, measures)
    };
    Ok(serde_json::to_string_pretty(&measured(results).map(entry).collect::<Map<_, _>>())?)
}

/// The `customSmallerIsBetter` input of github-action-benchmark.
pub fn github_benchmark(results: &Indexed) -> Result<String> {
    let entry = |(label, row, latency): (String, &Row, &Latency)| {
        let mut entry = json!({"name": label, "unit": "ns", "value": latency.p50, "extra": summary::method(row)});
        latency.stddev.into_iter().for_each(|stddev| entry["range"] = format!("± {stddev}").into());
        entry
    };
    Ok(serde_json::to_string_pretty(&measured(results).map(entry).collect::<Vec<_>>())?)
}

/// The metrics file of a TorchBench userbenchmark.
pub fn torchbench(results: &Indexed) -> Result<String> {
    let mut metrics = Map::new();
    for (label, row, latency) in measured(results) {
        let values = [
            ("latency_ms", Some(latency.p50 / 1e6)),
            ("throughput", row.items_per_second),
            (
                "compile_time_s",
                row.engine.as_ref().and_then(|engine| engine.build_ms).map(|ms| ms / 1e3),
            ),
            ("gpu_peak_mem_gb", row.memory.map(|memory| memory.peak_bytes.0 as f64 / 1e9)),
        ];
        metrics.extend(
            values
                .into_iter()
                .filter_map(|(name, value)| Some((format!("{label}-{name}"), Value::from(value?)))),
        );
    }
    let environ = json!({"pytorch_git_version": results.environment.libraries.get("torch"), "machine": summary::machine(&results.environment)});
    Ok(serde_json::to_string_pretty(
        &json!({"name": "trtbench", "environ": environ, "metrics": metrics}),
    )?)
}
