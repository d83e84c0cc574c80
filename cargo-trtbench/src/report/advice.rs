//! Suggests how to make a benchmark faster, from what was measured.

use trtbench_protocol::record::Latency;
use trtbench_protocol::spec::{Launch, Precision};
use trtbench_protocol::units::{Bytes, show_nanos};
use trtbench_protocol::warning::WarningCode;

use super::numbers::rate;
use super::roofline;
use super::summary::in_precision;
use crate::store::{GpuWork, Indexed, Row, SubjectKind, describe_deployment};

/// The host needs about 5 µs to queue a kernel, so it cannot keep the GPU busy with short kernels.
const SHORT_KERNEL_NS: f64 = 10e3;
const MANY_LAUNCHES: u64 = 50;
/// The driver sends a smaller copy along with its command, so pinned memory would not help.
const LARGE_COPY_BYTES: u64 = 64 << 10;
/// The host holds a decoder back if a token takes over this many times its time on the GPU.
const HOST_BOUND: f64 = 1.25;
/// A quantised engine counts as slower than FP16 if it takes over this many times as long.
const SLOWER_THAN_FP16: f64 = 1.02;

/// Gives one line for each piece of advice that applies to a benchmark.
pub fn advice(results: &Indexed, row: &Row) -> Vec<String> {
    let Some(time_ns) = row.p50() else { return Vec::new() };
    let mut lines = Vec::new();
    // The totals of a program include its set-up, which this advice is not for.
    if let Some(work) = &row.gpu_work
        && row.whole_run.is_none_or(|run| run.calls.is_some())
    {
        lines.extend(application_advice(work, row.estimated_call_ns().unwrap_or(time_ns)));
    }
    lines.extend(deployment(results, row));
    lines.extend(launch_bound(row, time_ns));
    lines.extend(copy_bound(row, time_ns));
    lines.extend(host_bound_tokens(row));
    lines.extend(throttled(row));
    lines.extend(slower_than_fp16(results, row, time_ns));
    lines.extend(nodes_on_cpu(row));
    lines.extend(roofline::advice(row));
    lines
}

fn application_advice(work: &GpuWork, wall_ns: f64) -> Vec<String> {
    let mut lines = Vec::new();
    if work.pageable_bytes >= LARGE_COPY_BYTES {
        lines.push(format!(
            "pageable copies: each call moves {} through ordinary host memory; use pinned memory",
            Bytes(work.pageable_bytes)
        ));
    }
    let figures = work.figures();
    if figures.allocations >= 1.0 {
        let line = "every call allocates CUDA memory; allocate once, and keep the buffers";
        lines.push(line.to_owned());
    }
    let mean_kernel_ns = figures.busy_ns / figures.launches.max(1.0);
    let is_launch_bound = work.launches >= MANY_LAUNCHES
        && mean_kernel_ns < SHORT_KERNEL_NS
        && work.waiting_ns(wall_ns) > figures.busy_ns / 2.0;
    if is_launch_bound {
        lines.push(format!(
            "many short launches: {} kernels of {} on average leave the GPU waiting; \
             replay a CUDA graph, or use a larger batch",
            work.launches,
            show_nanos(mean_kernel_ns)
        ));
    }
    lines
}

/// Recommends a deployment. Among the variants of one benchmark, only the one that serves the
/// most items a second gets this advice.
fn deployment(results: &Indexed, row: &Row) -> Option<String> {
    let capacity = row.capacity.as_ref()?;
    let best = &capacity.best;
    if best.rate == 0.0 {
        return Some(format!(
            "no request rate met the latency bound {}; \
             raise the bound, or stop other work on the machine",
            capacity.bound
        ));
    }
    let candidates: Vec<&Row> =
        results.results.iter().filter(|other| is_deployment_candidate(other, row)).collect();
    let has_choice = capacity.tried.len() > 1 || candidates.len() > 1;
    let is_best = candidates.iter().all(|other| items_served(other) <= items_served(row));
    if !has_choice || !is_best {
        return None;
    }
    Some(format!(
        "deploy this with {}: it serves {} requests a second with {}",
        describe_deployment(best.streams, best.max_batch, best.shared),
        rate(best.rate),
        capacity.bound
    ))
}

/// Whether `candidate` is a variant of the benchmark `row` whose capacity was measured.
fn is_deployment_candidate(candidate: &Row, row: &Row) -> bool {
    let is_app = |row: &Row| row.subject == SubjectKind::App;
    candidate.capacity.is_some()
        && is_app(candidate) == is_app(row)
        && candidate.identity.id.name() == row.identity.id.name()
        && candidate.args == row.args
}

fn items_served(row: &Row) -> Option<f64> {
    Some(row.capacity.as_ref()?.best.rate * row.batch.unwrap_or(1) as f64)
}

fn median_or_zero(times: &Option<Latency>) -> f64 {
    times.as_ref().map_or(0.0, |times| times.p50)
}

fn launch_bound(row: &Row, time_ns: f64) -> Option<String> {
    let applies = median_or_zero(&row.enqueue_ns) > time_ns && row.gated == Some(true);
    let fix = match row.launch {
        Some(Launch::Graph) => "use a larger batch",
        _ => "replay a CUDA graph, or use a larger batch",
    };
    applies.then(|| format!("launch-bound: queuing the work takes longer than running it; {fix}"))
}

fn copy_bound(row: &Row, time_ns: f64) -> Option<String> {
    let copies_ns = median_or_zero(&row.host_to_device_ns) + median_or_zero(&row.device_to_host_ns);
    // During generation, a decoder's KV cache and most of its scores stay on the GPU.
    let applies = copies_ns > time_ns && row.generation.is_none();
    let line = "copy-bound: the copies take longer than the GPU's work; \
        send narrower types, or keep the data on the GPU";
    applies.then(|| line.to_owned())
}

fn host_bound_tokens(row: &Row) -> Option<String> {
    let generation = row.generation.as_ref()?;
    let on_gpu = generation.mean_gpu_token_ns()?;
    let on_host = generation.mean_token_ns();
    let fix = match generation.cache_size {
        None => "try --cache-size",
        Some(_) => "use a larger batch",
    };
    (on_host > HOST_BOUND * on_gpu).then(|| {
        format!(
            "the host is the bottleneck: a token takes {}, and the GPU works for {} of that; {fix}",
            show_nanos(on_host),
            show_nanos(on_gpu)
        )
    })
}

fn throttled(row: &Row) -> Option<String> {
    let reasons = &row.gpu_state.as_ref()?.throttled_by;
    if reasons.is_empty() {
        return None;
    }
    Some(format!(
        "throttled by {}: the time depends on this card's cooling and power limit",
        reasons.join(" and ")
    ))
}

fn slower_than_fp16(results: &Indexed, row: &Row, time_ns: f64) -> Option<String> {
    let precision = row.precision?;
    let fp16_ns = in_precision(results, row, Precision::Fp16)?.p50()?;
    let applies = precision.is_quantised() && !row.emulated && time_ns > SLOWER_THAN_FP16 * fp16_ns;
    applies.then(|| format!("{precision} is slower than fp16 here, and less exact; use fp16"))
}

fn nodes_on_cpu(row: &Row) -> Option<String> {
    let applies = row.warnings.iter().any(|warning| warning.code == WarningCode::NodesOnCpu);
    let fix = match row.precision {
        Some(Precision::Bf16) => {
            "BF16 needs opset 22, in which ONNX Runtime has fewer operators for the GPU, so try fp16"
        }
        _ => "export the model without those operators",
    };
    applies.then(|| format!("nodes on the CPU make every run wait for copies; {fix}"))
}
