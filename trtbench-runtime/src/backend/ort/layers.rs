//! Reads a session's layers from ONNX Runtime's own profile.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ort::session::Session;
use serde::Deserialize;
use serde_json::Value;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::Layer;
use trtbench_protocol::stats::median;

/// The suffix that ONNX Runtime adds to a node's name, to name the event in which the node ran.
const NODE_EVENT_SUFFIX: &str = "_kernel_time";
/// The name prefixes of the operators that only move or convert data.
const REFORMAT_OPERATORS: [&str; 6] =
    ["Cast", "Transpose", "Reorder", "Memcpy", "QuantizeLinear", "DequantizeLinear"];

/// Parts of the names of the operators that multiply 8-bit integers, whatever type they give.
const INTEGER_PRODUCTS: [&str; 3] = ["Integer", "DynamicQuantizeMatMul", "QLinear"];

/// One event in ONNX Runtime's profile. All times are measured on the host.
#[derive(Deserialize)]
struct ProfileEvent {
    name: String,
    /// When the event began, in microseconds since the profile began.
    ts: u64,
    /// How long the event lasted, in microseconds.
    dur: u64,
    #[serde(default)]
    args: Value,
}

/// The profile of several runs of one session, all of which ran the same number of nodes.
pub struct Profile {
    began: SystemTime,
    /// For each run, the events of its nodes. Nodes inside an `If`, `Loop` or `Scan` are left out.
    runs: Vec<Vec<ProfileEvent>>,
}

impl Profile {
    /// Ends the session's profile, and keeps its last `count` runs.
    pub fn take(session: &mut Session, count: usize) -> Result<Self> {
        let began = UNIX_EPOCH + Duration::from_nanos(session.profiling_start_ns()?);
        let file = session.end_profiling()?;
        let events = serde_json::from_slice(&fs_err::read(&file)?)?;
        fs_err::remove_file(file)?;

        let mut runs = split_into_runs(events);
        let earlier_runs = runs.len().saturating_sub(count);
        runs.drain(..earlier_runs);
        let runs_agree = runs.iter().all(|run| !run.is_empty() && run.len() == runs[0].len());
        if runs.len() < count || !runs_agree {
            bail!("ONNX Runtime's profile does not hold {count} runs with the same nodes");
        }
        Ok(Self { began, runs })
    }

    /// One layer for each node, with the node's median time on the host and no CUDA graph nodes.
    pub fn layers_with_times(&self) -> Vec<(Layer, usize)> {
        let mut layers = Vec::new();
        for (index, event) in self.runs[0].iter().enumerate() {
            let times_ns = self.runs.iter().map(|run| run[index].dur as f64 * 1e3);
            let time_ns = median(times_ns).unwrap_or(0.0);
            layers.push((Layer { time_ns, ..layer(event) }, 0));
        }
        layers
    }

    /// One layer for each node, with the number of CUDA graph nodes that were queued while it ran.
    ///
    /// `queue_times` holds, for each run, the time at which each CUDA graph node was queued.
    pub fn layers_with_node_counts(&self, queue_times: &[Vec<SystemTime>]) -> Vec<(Layer, usize)> {
        let mut node_counts = vec![0; self.runs[0].len()];
        for graph_node in 0..queue_times[0].len() {
            let owners = self.runs.iter().zip(queue_times).filter_map(|(run, times)| {
                let time = *times.get(graph_node)?;
                Some(self.layer_running_at(run, time))
            });
            // A queue time can be late but never early, so the earliest layer is the best estimate.
            let owner = owners.min().unwrap_or(0);
            node_counts[owner] += 1;
        }
        self.runs[0].iter().map(layer).zip(node_counts).collect()
    }

    /// The index of the last event in `run` that had begun by `time`.
    fn layer_running_at(&self, run: &[ProfileEvent], time: SystemTime) -> usize {
        let begun =
            run.partition_point(|event| self.began + Duration::from_micros(event.ts) <= time);
        begun.saturating_sub(1)
    }
}

/// Groups the events of the outermost nodes by the run that they belong to.
fn split_into_runs(events: Vec<ProfileEvent>) -> Vec<Vec<ProfileEvent>> {
    let mut runs = Vec::new();
    let mut nodes: Vec<ProfileEvent> = Vec::new();
    // Each event is written when it ends, so a run, an `If` or a `Loop` follows the nodes inside it.
    for event in events {
        if event.name == "model_run" {
            runs.push(std::mem::take(&mut nodes));
        } else if event.name.ends_with(NODE_EVENT_SUFFIX) {
            if matches!(event.args["op_name"].as_str(), Some("If" | "Loop" | "Scan")) {
                nodes.retain(|earlier| earlier.ts < event.ts);
            }
            nodes.push(event);
        }
    }
    runs
}

fn layer(event: &ProfileEvent) -> Layer {
    let operator = event.args["op_name"].as_str().unwrap_or_default();
    let node_name = event.name.trim_end_matches(NODE_EVENT_SUFFIX);
    // ONNX Runtime numbers the nodes that it adds. With the number in the name, one new node would
    // rename all the nodes after it.
    let name = node_name.rsplit_once("_token_").map_or(node_name, |(stem, _)| stem);
    Layer {
        name: name.to_owned(),
        kind: operator.to_owned(),
        precision: if INTEGER_PRODUCTS.iter().any(|part| operator.contains(part)) {
            Some("int8".to_owned())
        } else {
            output_precision(event)
        },
        reformat: REFORMAT_OPERATORS.iter().any(|prefix| operator.starts_with(prefix)),
        ..Layer::default()
    }
}

/// The element type of the node's first output. A float type is given the name of its precision.
fn output_precision(event: &ProfileEvent) -> Option<String> {
    let shape_by_type = event.args["output_type_shape"][0].as_object()?;
    let element_type = shape_by_type.keys().next()?.to_lowercase();
    let precision = match element_type.as_str() {
        "float" => "fp32",
        "float16" => "fp16",
        "bfloat16" => "bf16",
        other => other,
    };
    Some(precision.to_owned())
}
