//! The results file: the one record that every report and every baseline is made from.
//!
//! A field that was not measured is absent, never zero.

mod capacity;
mod comparison;
mod environment;
mod gpu_work;
mod indexed;
pub mod json;
mod studies;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

pub use capacity::{Capacity, Deployment, way};
pub use comparison::{Check, Comparison, Demand, LayerChange, Verdict};
pub use environment::{Environment, Git};
pub use gpu_work::{COPY, Event, GpuWork, KERNEL, Timeline};
pub use indexed::Indexed;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
pub use studies::{Checked, Diagnosis, Fault, Step, Tuning};
use trtbench_graph::accuracy::OutputSummary;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::{Clock, GpuState};
use trtbench_protocol::error::{Context, Error, ErrorCode, Result};
use trtbench_protocol::files;
use trtbench_protocol::record::{
    Accuracy, Agreement, Composition, EngineInfo, Generation, Latency, Layer, Memory, Provenance,
    Saturated, TensorInfo,
};
use trtbench_protocol::serving::Served;
use trtbench_protocol::spec::{BenchId, Conditions, Launch, Precision};
use trtbench_protocol::warning::{Warning, two_lists};

use crate::outcome::Outcome;

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    pub schema_version: u32,
    pub environment: Environment,
    /// Which part of how many this is, for one part of a suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<(usize, usize)>,
    /// What the results were compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared_with: Option<String>,
    /// The name or file of the stored baseline that they were compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    /// The files that both sides took from the same place, so that a change in them is not seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_files: Vec<String>,
    pub results: Vec<Row>,
}

/// What makes a benchmark the same one in another run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub id: BenchId,
    pub package: Option<String>,
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelInfo {
    pub path: PathBuf,
    /// Of its content and that of its side files.
    pub hash: Digest,
}

/// What one fresh process measured. Comparisons count these, and not the samples.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    /// The processes of one wave ran at about the same time.
    pub wave: usize,
    pub latency_ns: Latency,
    pub end_to_end_ns: Option<Latency>,
    pub gpu_work: Option<GpuWork>,
}

/// The rounds in which another process or a slower clock was in the way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Disturbance {
    pub rounds: usize,
    pub repeated: usize,
    /// Those that were still disturbed on their last try.
    pub kept: usize,
}

/// An earlier median of the same benchmark on the same kind of machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub commit: String,
    pub date: String,
    pub p50_ns: f64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// Whether the user's closure was timed, in place of the bare engine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closure: bool,
    /// Whether that closure is an application's own code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub app: bool,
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

    /// The first release gave no codes. This is the one kind of its errors that a report acts on.
    fn migrate(&mut self) {
        let starts = |text: &&str| self.error.as_ref().is_some_and(|error| error.starts_with(text));
        if ["cannot load the model", "the conversion to ONNX failed"].iter().any(starts) {
            self.error_code.get_or_insert(ErrorCode::ExportFailed);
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

    pub fn outcome(&self) -> Outcome {
        match (self.status, self.verdict()) {
            (Status::Skipped, Some(Verdict::Missing)) => Outcome::Fine,
            (Status::Failed | Status::Skipped, _) => Outcome::Failed,
            _ if self.tuning.as_ref().is_some_and(|it| !it.keeps_budget()) => Outcome::Regressed,
            _ if self.is_inaccurate() || self.export_fault().is_some() => Outcome::Regressed,
            (_, Some(Verdict::Regressed)) => Outcome::Regressed,
            _ if self.accuracy.iter().any(|it| it.unknown().next().is_some()) => {
                Outcome::Inconclusive
            }
            (_, verdict) => verdict.map_or(Outcome::Fine, Outcome::from),
        }
    }
}

impl Results {
    pub fn new(mut environment: Environment, results: Vec<Row>) -> Self {
        environment.libraries.extend(results.iter().flat_map(|row| row.libraries.clone()));
        Self {
            schema_version: SCHEMA_VERSION,
            environment,
            shard: None,
            compared_with: None,
            baseline: None,
            shared_files: Vec::new(),
            results,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || json::parse(files::read_text(path, "the file")?.as_bytes(), SCHEMA_VERSION);
        let mut results: Self = read().context(format_args!("cannot read `{}`", path.display()))?;
        results.results.iter_mut().for_each(Row::migrate);
        Ok(results)
    }

    pub fn environment_of<'a>(&'a self, row: &'a Row) -> &'a Environment {
        row.environment.as_ref().unwrap_or(&self.environment)
    }

    /// Adds the rows of `other` that this lacks, each with its own environment where that differs.
    pub fn adopt(&mut self, other: Self) {
        let mut known: HashSet<Identity> =
            self.results.iter().map(|row| row.identity.clone()).collect();
        for mut row in other.results {
            let theirs = row.environment.take().unwrap_or_else(|| other.environment.clone());
            row.environment = (!theirs.is_like(&self.environment)).then_some(theirs);
            if known.insert(row.identity.clone()) {
                self.results.push(row);
            }
        }
    }
}
