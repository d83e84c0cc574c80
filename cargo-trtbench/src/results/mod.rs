//! The results file: the one record that every report and every baseline is made from.
//!
//! A field that was not measured is absent, never zero.

mod environment;
pub mod json;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use environment::{Environment, Git};

use crate::outcome::Outcome;
use crate::rt::cache::Digest;
use crate::rt::error::Error;
use crate::rt::record::{Accuracy, Clock, Composition, EngineInfo, Latency, TensorInfo};
use crate::rt::spec::{BenchId, Launch, Precision};

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    pub schema_version: u32,
    pub environment: Environment,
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

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub identity: Identity,
    pub status: Status,
    pub error: Option<String>,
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
    pub clock: Option<Clock>,
    pub launch: Option<Launch>,
    /// False where the GPU's time includes waits for the host.
    pub gated: Option<bool>,
    pub model: Option<ModelInfo>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<TensorInfo>,
    pub input_sets: Option<usize>,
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
    pub accuracy: Option<Accuracy>,
    #[serde(default)]
    pub warnings: Vec<String>,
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
            help: error.help().map(str::to_owned),
            ..self
        }
    }

    pub fn p50(&self) -> Option<f64> {
        self.latency_ns.as_ref().map(|latency| latency.p50)
    }

    pub fn outcome(&self) -> Outcome {
        match self.status {
            Status::Failed | Status::Skipped => Outcome::Failed,
            Status::Ok if self.accuracy.iter().any(|it| it.failures().next().is_some()) => {
                Outcome::Regressed
            }
            Status::Ok => Outcome::Fine,
        }
    }
}

impl Results {
    pub fn new(mut environment: Environment, results: Vec<Row>) -> Self {
        environment.libraries.extend(results.iter().flat_map(|row| row.libraries.clone()));
        Self { schema_version: SCHEMA_VERSION, environment, results }
    }

    pub fn outcome(&self) -> Outcome {
        self.results.iter().map(Row::outcome).max().unwrap_or(Outcome::Fine)
    }

    /// A row's id, after its package and target where another row has the same id.
    pub fn label(&self, row: &Row) -> String {
        let Identity { id, package, target } = &row.identity;
        let shared = self
            .results
            .iter()
            .any(|other| other.identity.id == *id && other.identity != row.identity);
        let origin = package.iter().chain(target).filter(|_| shared);
        origin.map(|part| format!("{part}::")).chain([id.to_string()]).collect()
    }
}
