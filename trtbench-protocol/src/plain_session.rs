//! A run of a model in ONNX Runtime as an application makes it: `session.run`, on inputs and outputs
//! in ordinary host memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::device::GpuInfo;

/// What to load, and what to feed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionPlan {
    pub model: PathBuf,
    /// The backend whose execution provider the session gets.
    pub backend: Backend,
    /// The provider's options. The session has no others.
    pub options: BTreeMap<String, String>,
    pub gpu: Option<GpuInfo>,
    /// The folder of the input sets.
    pub inputs: PathBuf,
    /// The number of input sets.
    pub sets: usize,
    /// The folder for the outputs of each set, which are computed after the timed calls.
    pub outputs: Option<PathBuf>,
    /// How long to call the session. The first third of the calls is the warm-up.
    pub duration: Duration,
}

/// What a session costs, on the wall clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SessionTimes {
    /// The median time of a call, with its copies, in nanoseconds. With several input sets, it is the mean
    /// of their medians.
    pub call_ns: f64,
    /// The time from loading the libraries to the first result, in nanoseconds.
    pub first_result_ns: f64,
}
