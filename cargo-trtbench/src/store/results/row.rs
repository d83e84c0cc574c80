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
    Accuracy, Agreement, Composition, EngineInfo, Generation, Latency, Layer, Memory, Provenance,
    Saturated, TensorInfo,
};
use trtbench_protocol::serving::Served;
use trtbench_protocol::spec::{BenchId, Conditions, Launch, Precision};
use trtbench_protocol::warning::{Warning, two_lists};

use super::capacity::Capacity;
use super::comparison::{Comparison, Demand, Verdict};
use super::environment::Environment;
use super::gpu_work::{GpuWork, Timeline};
use super::kind::SubjectKind;
use super::studies::{Diagnosis, Tuning};

/// What makes a benchmark the same one in another run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Identity {
    pub id: BenchId,
    pub package: Option<String>,
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelInfo {
    pub path: PathBuf,
    /// Of its content and that of its side files.
    pub hash: Digest,
}

/// What one fresh process measured. Comparisons count these, and not the samples.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Process {
    /// The processes of one wave ran at about the same time.
    pub wave: usize,
    pub latency_ns: Latency,
    pub end_to_end_ns: Option<Latency>,
    pub gpu_work: Option<GpuWork>,
    pub generation: Option<GenerationSpeed>,
}

/// How fast a decoder generated in one process, by the host's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GenerationSpeed {
    pub first_token_ns: f64,
    pub tokens_per_second: f64,
}

impl From<&Generation> for GenerationSpeed {
    fn from(generation: &Generation) -> Self {
        let Generation { first_token_ns, tokens_per_second, .. } = *generation;
        Self { first_token_ns, tokens_per_second }
    }
}

/// The rounds in which another process or a slower clock was in the way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Disturbance {
    pub rounds: usize,
    pub repeated: usize,
    /// Those that were still disturbed on their last try.
    pub kept: usize,
}

/// An earlier median of the same benchmark on the same kind of machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Point {
    pub commit: String,
    pub date: String,
    pub p50_ns: f64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Row {
    #[serde(flatten)]
    pub identity: Identity,
    pub status: Status,
    pub error: Option<String>,
    pub error_code: Option<ErrorCode>,
    pub help: Option<String>,
    pub backend: Option<String>,
    pub precision: Option<Precision>,
    /// Whether the backend computed in FP32, although another precision was asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    pub composition: Option<Composition>,
    pub batch: Option<usize>,
    #[serde(flatten)]
    pub subject: SubjectKind,
    pub clock: Option<Clock>,
    pub launch: Option<Launch>,
    /// False where the GPU's time includes waits for the host.
    pub gated: Option<bool>,
    pub conditions: Option<Conditions>,
    pub model: Option<ModelInfo>,
    pub source: Option<Provenance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<TensorInfo>,
    pub input_sets: Option<usize>,
    /// How many of them were timed, where that is not all.
    pub timed_sets: Option<usize>,
    pub engine: Option<EngineInfo>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub providers: BTreeMap<String, usize>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<String, String>,
    pub warmup_runs: Option<usize>,
    pub samples: Option<usize>,
    pub latency_ns: Option<Latency>,
    /// The standard deviation as a share of the mean.
    pub spread: Option<f64>,
    pub items_per_second: Option<f64>,
    pub enqueue_ns: Option<Latency>,
    pub host_to_device_ns: Option<Latency>,
    pub device_to_host_ns: Option<Latency>,
    pub end_to_end_ns: Option<Latency>,
    /// What the clock reads with nothing between its events. It is not subtracted.
    pub clock_floor_ns: Option<f64>,
    /// The step in which CUDA's events read, as the samples show it.
    pub clock_step_ns: Option<f64>,
    /// From the start of a process to its first outputs.
    pub first_result_ms: Option<f64>,
    pub gpu_work: Option<GpuWork>,
    /// Why an application that has a CUDA context has no `gpu_work`.
    pub gpu_work_missing: Option<String>,
    pub timeline: Option<Timeline>,
    pub memory: Option<Memory>,
    /// Whether `memory` is the change in the whole card's, while other processes were on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memory_disturbed: bool,
    pub gpu_state: Option<GpuState>,
    pub disturbance: Option<Disturbance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub saturated: Vec<Saturated>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Served>,
    pub capacity: Option<Capacity>,
    pub generation: Option<Generation>,
    pub accuracy: Option<Accuracy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub demands: Vec<Demand>,
    pub outputs: Option<OutputSummary>,
    pub comparison: Option<Comparison>,
    pub diagnosis: Option<Diagnosis>,
    pub tuning: Option<Tuning>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Process>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// False where the layers were profiled only for a baseline, or to explain a regression.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layers_asked_for: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Point>,
    /// Where it was measured, if that is not what the file says for all.
    pub environment: Option<Environment>,
    #[serde(flatten, with = "two_lists")]
    #[cfg_attr(test, schemars(with = "two_lists::Lists"))]
    pub warnings: Vec<Warning>,
    /// Every timed run, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times_ns: Vec<u64>,
}

impl Row {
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

    pub fn p50(&self) -> Option<f64> {
        self.latency_ns.as_ref().map(|latency| latency.p50)
    }

    /// For an application with no records, having a CUDA context stands for it.
    pub fn uses_gpu(&self) -> bool {
        self.clock == Some(Clock::CudaEvents)
            || self.gpu_work.is_some()
            || self.gpu_work_missing.is_some()
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.comparison.as_ref().map(|comparison| comparison.verdict)
    }

    /// How its export differs from the framework's own model, if it does.
    pub fn export_fault(&self) -> Option<Agreement> {
        self.source.as_ref()?.check.filter(|check| *check != Agreement::Same)
    }

    pub fn is_inaccurate(&self) -> bool {
        self.accuracy.iter().any(|it| it.collapsed.is_some() || it.failures().next().is_some())
    }
}
