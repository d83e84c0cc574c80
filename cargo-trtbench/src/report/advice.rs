//! What the numbers of a row suggest, a line each.

use trtbench_protocol::record::Latency;
use trtbench_protocol::spec::{Launch, Precision};
use trtbench_protocol::warning::WarningCode;

use super::summary::in_precision;
use crate::store::{Indexed, Row};

pub fn advice(results: &Indexed, row: &Row) -> Vec<String> {
    let Some(time) = row.p50() else { return Vec::new() };
    let median = |latency: &Option<Latency>| latency.as_ref().map_or(0.0, |it| it.p50);
    let mut lines = super::application::advice(row);
    lines.extend(super::serving::advice(results, row));
    if median(&row.enqueue_ns) > time && row.gated == Some(true) {
        let fix = if row.launch == Some(Launch::Graph) {
            "use a larger batch"
        } else {
            "replay a CUDA graph, or use a larger batch"
        };
        lines.push(format!("launch-bound: queuing the work takes longer than running it; {fix}"));
    }
    // A decoder's cache and most of its scores stay on the GPU.
    let copies = median(&row.host_to_device_ns) + median(&row.device_to_host_ns);
    if copies > time && row.generation.is_none() {
        lines.push("copy-bound: the copies take longer than the GPU's work; send narrower types, or keep the data on the GPU".to_owned());
    }
    if let Some(state) = row.gpu_state.as_ref().filter(|state| !state.throttled_by.is_empty()) {
        lines.push(format!(
            "throttled by {}: the time depends on this card's cooling and power limit",
            state.throttled_by.join(" and ")
        ));
    }
    let half = in_precision(results, row, Precision::Fp16).and_then(Row::p50);
    if let Some(precision) = row.precision.filter(|&it| {
        it.is_quantised() && !row.emulated && half.is_some_and(|half| time > 1.02 * half)
    }) {
        lines.push(format!("{precision} is slower than fp16 here, and less exact; use fp16"));
    }
    if row.warnings.iter().any(|warning| warning.code == WarningCode::NodesOnCpu) {
        let fix = match row.precision {
            Some(Precision::Bf16) => {
                "BF16 needs opset 22, in which ONNX Runtime has fewer operators for the GPU, so try fp16"
            }
            _ => "export the model without those operators",
        };
        lines.push(format!("nodes on the CPU make every run wait for copies; {fix}"));
    }
    lines
}
