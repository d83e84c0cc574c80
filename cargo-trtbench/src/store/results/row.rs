//! The stored record of one benchmark.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_graph::accuracy::OutputSummary;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::{Clock, GpuState};
use trtbench_protocol::error::{Error, ErrorCode};
use trtbench_protocol::record::{
    Accuracy, Agreement, Composition, EngineInfo, Generation, Latency, Layer, Memory, ModelWork,
    Provenance, Saturated, Stage, TensorInfo,
};
use trtbench_protocol::serving::Served;
use trtbench_protocol::spec::{BenchId, Conditions, Launch, Precision};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::warning::{Warning, two_lists};

use super::app_results::AppResults;
use super::call_sites::CallSite;
use super::capacity::Capacity;
use super::comparison::{Comparison, RequiredLimit, Verdict};
use super::environment::Environment;
use super::gpu_work::{GpuWork, Timeline, WholeRun};
use super::growth::Growth;
use super::kind::SubjectKind;
use super::load::Load;
use super::set_times::SetTimes;
use super::studies::{Diagnosis, Tuning};

/// What makes a benchmark the same one in another run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Identity {
    /// The benchmark's id, such as `resnet50/tensorrt/fp16/b1`.
    pub id: BenchId,
    /// The cargo package that declares the benchmark.
    pub package: Option<String>,
    /// The bench target that declares the benchmark.
    pub target: Option<String>,
}

/// Whether a benchmark was measured (`ok`), ended with an error (`failed`), or was not run
/// (`skipped`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    Skipped,
}

/// The model file of a benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelInfo {
    /// The path of the model file. A baseline keeps only the file's name.
    pub path: PathBuf,
    /// A hash of the content of the model file and of its side files, such as external weights.
    pub hash: Digest,
}

/// Hashes of what the accuracy check scored the outputs against.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScoredAgainst {
    /// The labels, if there were any.
    pub labels: Option<Digest>,
    /// The reference files or the reference model. Absent if the model was its own reference.
    pub reference: Option<Digest>,
}

/// What one fresh process measured. The statistics of a comparison count processes, and not runs.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Process {
    /// The number of the wave, from 0. The processes of one wave ran at about the same time.
    pub wave: usize,
    /// The times of this process's timed runs, in nanoseconds.
    pub latency_ns: Latency,
    /// The time of all input sets together, in nanoseconds, if this process timed each of several.
    pub pass_ns: Option<f64>,
    /// The times of this process's whole calls, copies included, in nanoseconds.
    pub end_to_end_ns: Option<Latency>,
    /// For an application, the GPU work of one call in this process.
    pub gpu_work: Option<GpuWork>,
    /// For a program, the GPU work of one whole run.
    pub whole_run: Option<WholeRun>,
    /// The time from the start of this process to its first outputs, in milliseconds. Absent if other
    /// processes were loading at the same time.
    pub first_result_ms: Option<f64>,
    /// The most host memory that was resident in this process until its last timed run, in bytes.
    pub rss_bytes: Option<Bytes>,
    /// For a decoder, the speed of generation.
    pub generation: Option<GenerationSpeed>,
    /// On the wall clock, the time of a fixed piece of work between the runs, in nanoseconds. It shows
    /// how fast the host was.
    pub host_probe_ns: Option<f64>,
    /// On the wall clock, the mean time for which a run waited for a free CPU, in nanoseconds.
    pub cpu_wait_ns: Option<f64>,
    /// For an application that counts its items, their mean number in this process's timed calls.
    pub items_per_call: Option<f64>,
}

impl Process {
    /// A process that has measured only the times of its runs.
    pub fn new(wave: usize, latency_ns: Latency) -> Self {
        Self {
            wave,
            latency_ns,
            pass_ns: None,
            end_to_end_ns: None,
            gpu_work: None,
            whole_run: None,
            first_result_ms: None,
            rss_bytes: None,
            generation: None,
            host_probe_ns: None,
            cpu_wait_ns: None,
            items_per_call: None,
        }
    }
}

/// How fast a decoder generated tokens in one process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GenerationSpeed {
    /// The time to the first token, including any encoder, in nanoseconds.
    pub first_token_ns: f64,
    /// The tokens per second after the first token, over the whole batch.
    pub tokens_per_second: f64,
    /// The GPU's mean time for a token after the first, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_token_ns: Option<f64>,
}

impl From<&Generation> for GenerationSpeed {
    fn from(generation: &Generation) -> Self {
        let Generation { first_token_ns, tokens_per_second, .. } = *generation;
        Self { first_token_ns, tokens_per_second, gpu_token_ns: generation.mean_gpu_token_ns() }
    }
}

/// How many rounds of timed runs were disturbed by another process or a slower GPU clock.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Disturbance {
    /// The number of rounds in all.
    pub rounds: usize,
    /// The number of rounds that were disturbed, and were measured again.
    pub repeated: usize,
    /// The number of rounds that were still disturbed on their last try, and were kept.
    pub kept: usize,
}

/// An earlier median of the same benchmark on the same kind of machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Point {
    /// The short hash of the commit, with a `+` if there were uncommitted changes.
    pub commit: String,
    /// The time of that run, in RFC 3339 format and in UTC.
    pub date: String,
    /// The median latency of that run, in nanoseconds.
    pub p50_ns: f64,
}

/// Everything that is known about one benchmark in one run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Row {
    #[serde(flatten)]
    pub identity: Identity,
    /// Whether the benchmark was measured.
    pub status: Status,
    /// Why the benchmark failed or was skipped.
    pub error: Option<String>,
    /// The kind of the error, such as `crashed` or `export-failed`, if it has one.
    pub error_code: Option<ErrorCode>,
    /// Advice on how to fix the error.
    pub help: Option<String>,
    /// The backend that ran the model, such as `tensorrt`.
    pub backend: Option<String>,
    /// The precision that was asked for.
    pub precision: Option<Precision>,
    /// Whether the backend computed in FP32, although another precision was asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// Whether `native` was built with TF32 off, because with TF32 the engine did not repeat itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub without_tf32: bool,
    /// The shares of the compute nodes and of the weights in each data type.
    pub composition: Option<Composition>,
    /// The batch size, in items.
    pub batch: Option<usize>,
    /// The value of each parameter from `args(...)`, by name: a number, a bool or a string.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub args: BTreeMap<String, serde_json::Value>,
    #[serde(flatten)]
    pub subject: SubjectKind,
    /// For a program, a hash of its arguments.
    pub arguments: Option<Digest>,
    /// The clock that timed the runs.
    pub clock: Option<Clock>,
    /// How the work was launched on the GPU.
    pub launch: Option<Launch>,
    /// Whether the GPU was held until each run was queued. If not, times include waits for the
    /// host.
    pub gated: Option<bool>,
    /// The serving conditions, such as a cold L2 cache, if they are not the default.
    pub conditions: Option<Conditions>,
    /// The model file.
    pub model: Option<ModelInfo>,
    /// The framework that the model came from, and the check of its export.
    pub source: Option<Provenance>,
    /// The inputs that the engine was fed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<TensorInfo>,
    /// The number of input sets. An application with a single input leaves it out.
    pub input_sets: Option<usize>,
    /// For an application that counts its items, their number in all inputs together.
    pub items: Option<usize>,
    /// The number of input sets that were timed, if that is not all of them.
    pub timed_sets: Option<usize>,
    /// The options that chose the values of the inputs, by name. A hash stands for files.
    pub input_options: Option<BTreeMap<String, String>>,
    /// The options that were set for how the backend runs the model, such as `threads`, by name.
    pub backend_options: Option<BTreeMap<String, String>>,
    /// The engine that was built or loaded.
    pub engine: Option<EngineInfo>,
    /// The number of nodes that each execution provider of ONNX Runtime took.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub providers: BTreeMap<String, usize>,
    /// The version of each library that was loaded, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<String, String>,
    /// Whether `libraries` has every known inference library in the measuring processes. If absent, it
    /// has only those that trtbench opened itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_libraries: bool,
    /// The number of warm-up runs in the first process.
    pub warmup_runs: Option<usize>,
    /// The number of timed runs, over all processes.
    pub samples: Option<usize>,
    /// The time of one run by `clock`, over all processes, in nanoseconds.
    pub latency_ns: Option<Latency>,
    /// The time of all input sets together, in nanoseconds, if each of several was timed.
    pub pass_ns: Option<f64>,
    /// The time of each input set, if each of several was timed.
    pub set_times: Option<SetTimes>,
    /// The standard deviation of the latency, as a share of its mean.
    pub spread: Option<f64>,
    /// The throughput in items per second: the items of a mean run, such as its batch size, divided by the mean latency.
    pub items_per_second: Option<f64>,
    /// The host's time to enqueue one run, in nanoseconds.
    pub enqueue_ns: Option<Latency>,
    /// The time to copy the inputs to the GPU, in nanoseconds.
    pub host_to_device_ns: Option<Latency>,
    /// The time to copy the outputs to the host, in nanoseconds.
    pub device_to_host_ns: Option<Latency>,
    /// The time of a whole call with both copies, in nanoseconds.
    pub end_to_end_ns: Option<Latency>,
    /// What the clock reads with no work, in nanoseconds. It is not subtracted from any time.
    pub clock_floor_ns: Option<f64>,
    /// The resolution of CUDA's event clock as the samples show it, in nanoseconds.
    pub clock_step_ns: Option<f64>,
    /// The time from the start of a process to its first outputs, in milliseconds. It is the median over
    /// the processes that loaded alone.
    pub first_result_ms: Option<f64>,
    /// The peak of the resident host memory, in bytes. It is the median over the processes, under the
    /// load that took most, if a load was asked for.
    pub rss_bytes: Option<Bytes>,
    /// For an application or a closure, the memory that each call keeps.
    pub growth: Option<Growth>,
    /// For an application, a program or a criterion benchmark, the GPU work of one call.
    pub gpu_work: Option<GpuWork>,
    /// Why code that uses CUDA has no `gpu_work`, or only a part of it.
    pub gpu_work_missing: Option<String>,
    /// For a program, the GPU work of the median run.
    pub whole_run: Option<WholeRun>,
    /// The places in the code that give the GPU its work, the costliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub call_sites: Vec<CallSite>,
    /// The wall time of a call in each of an application's `tracing` spans.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    /// The GPU time of a call in each NVTX range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<Stage>,
    /// For an application, the recorded call of median length. Baselines leave it out.
    pub timeline: Option<Timeline>,
    /// The GPU memory in use, in bytes. Only an application's includes the CUDA context.
    pub memory: Option<Memory>,
    /// Whether `memory` is the change on the whole GPU, while other processes were using it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memory_disturbed: bool,
    /// The GPU's state after the last round, with every reason for throttling that was seen.
    pub gpu_state: Option<GpuState>,
    /// How many rounds were disturbed, if any were.
    pub disturbance: Option<Disturbance>,
    /// The throughput with the GPU kept fully busy, for each number of streams.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub saturated: Vec<Saturated>,
    /// The result of each load run. Where several processes served a load, this is the median one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Served>,
    /// What each process measured at each rate, request trace or number of clients that was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<Load>,
    /// The highest request rate that keeps a bound on the latency.
    pub capacity: Option<Capacity>,
    /// For a decoder, the tokens that it generated and its speed.
    pub generation: Option<Generation>,
    /// How closely the outputs match the reference, and any task metrics.
    pub accuracy: Option<Accuracy>,
    /// The labels and the reference behind `accuracy`.
    pub scored_against: Option<ScoredAgainst>,
    /// The benchmark's limits as they were written, such as `p50=+1%`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<String>,
    /// The limits whose metric at least one benchmark from the same place must have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub demands: Vec<RequiredLimit>,
    /// A summary of the outputs, for a later comparison.
    pub outputs: Option<OutputSummary>,
    /// For an application, the outputs of each input, and how its results change with further calls.
    pub app_results: Option<AppResults>,
    /// The verdict on the limits, and the comparison with the old side.
    pub comparison: Option<Comparison>,
    /// How the old side differs in its variables, libraries, features, profile, compiler and crates,
    /// in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// What `diagnose` found. Its errors are emulated, and are null where they are NaN or infinite.
    pub diagnosis: Option<Diagnosis>,
    /// What `tune` tried and chose.
    pub tuning: Option<Tuning>,
    /// What each process measured. The statistics of a comparison count these, and not the runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Process>,
    /// The time of each layer, or of each of an application's kernels and kinds of copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// Whether the user asked for `layers`. If absent, they serve a baseline or explain a
    /// regression.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layers_asked_for: bool,
    /// The model's arithmetic and the device's peaks, if the user asked for `layers`.
    pub work: Option<ModelWork>,
    /// The benchmark's earlier medians on the same kind of machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Point>,
    /// Where this row was measured, if that differs from the file's `environment`.
    pub environment: Option<Environment>,
    /// The warnings about this benchmark, stored as one list of texts and one of codes.
    #[serde(flatten, with = "two_lists")]
    #[cfg_attr(test, schemars(with = "two_lists::Lists"))]
    pub warnings: Vec<Warning>,
    /// The time of every timed run in order, in nanoseconds. Baselines leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times_ns: Vec<u64>,
}

impl Row {
    /// Whether the row is of a closure on the GPU's clock, which does not see the closure's host work.
    pub fn has_untimed_host_work(&self) -> bool {
        self.subject == SubjectKind::Closure && self.clock == Some(Clock::CudaEvents)
    }

    /// Marks the row as failed or skipped because of `error`.
    #[must_use]
    pub fn ended(self, status: Status, error: &Error) -> Self {
        Self {
            status,
            error: Some(error.message().to_owned()),
            error_code: Some(error.code()).filter(|&code| code != ErrorCode::Other),
            help: error.help().map(str::to_owned),
            ..self
        }
    }

    /// The load runs that the user asked for, without those of a capacity search.
    pub fn requested_runs(&self) -> impl Iterator<Item = &Served> {
        self.served.iter().filter(|run| run.over_bound.is_none())
    }

    /// The load runs whose requests came from clients that wait for their answers.
    pub fn runs_with_clients(&self) -> impl Iterator<Item = &Served> {
        self.served.iter().filter(|run| run.clients.is_some())
    }

    /// The items of one request, on average. They turn requests a second into `throughput`.
    pub fn items_per_request(&self) -> f64 {
        match self.items {
            Some(items) => items as f64 / self.input_sets.unwrap_or(1) as f64,
            None => self.batch.unwrap_or(1) as f64,
        }
    }

    /// The loads that the user asked for. Stored results may have only one run of each.
    pub fn requested_loads(&self) -> Vec<Load> {
        if self.loads.is_empty() {
            self.requested_runs().map(Load::from).collect()
        } else {
            self.loads.clone()
        }
    }

    /// The median latency, in nanoseconds.
    pub fn p50(&self) -> Option<f64> {
        self.latency_ns.as_ref().map(|latency| latency.p50)
    }

    /// The wall time that an application's `gpu_work` is a part of, in nanoseconds: the median, or with
    /// several inputs the mean of their medians. The call that repeats inside a program has none.
    pub fn typical_call_ns(&self) -> Option<f64> {
        if self.whole_run.is_some_and(|run| run.calls.is_some()) {
            return None;
        }
        let latency = self.latency_ns.as_ref()?;
        Some(match self.input_sets {
            Some(sets @ 2..) => self.pass_ns.map_or(latency.mean, |pass| pass / sets as f64),
            _ => latency.p50,
        })
    }

    /// Like [`Self::typical_call_ns`], with the length of a traced call for the one inside a program.
    pub fn estimated_call_ns(&self) -> Option<f64> {
        self.typical_call_ns().or_else(|| Some(self.timeline.as_ref()?.length_ns as f64))
    }

    /// Whether the benchmark has outputs to compare.
    pub fn has_outputs(&self) -> bool {
        let of_inputs = self.app_results.as_ref().is_some_and(|results| !results.inputs.is_empty());
        self.model.is_some() || self.outputs.is_some() || of_inputs
    }

    /// Whether the benchmark ran on the GPU. An application whose GPU work could not be recorded
    /// counts if it has a CUDA context.
    pub fn uses_gpu(&self) -> bool {
        self.clock == Some(Clock::CudaEvents)
            || self.gpu_work.is_some()
            || self.gpu_work_missing.is_some()
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.comparison.as_ref().map(|comparison| comparison.verdict)
    }

    /// How the exported ONNX model differs from the framework's own model, if it does.
    pub fn export_fault(&self) -> Option<Agreement> {
        self.source.as_ref()?.check.filter(|check| *check != Agreement::Same)
    }

    /// Whether an output failed the accuracy check, or a task metric collapsed.
    pub fn is_inaccurate(&self) -> bool {
        let Some(accuracy) = &self.accuracy else { return false };
        accuracy.collapsed.is_some() || accuracy.failures().next().is_some()
    }
}
