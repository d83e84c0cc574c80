//! What `diagnose` and `tune` add to a row.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::plain_session::SessionTimes;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::study::Findings;

/// What `diagnose` found out about the accuracy of one benchmark.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Diagnosis {
    /// What is at fault for the failed accuracy check. Absent if the check passes.
    pub fault: Option<Fault>,
    // What the emulation found. In JSON, these fields stand beside `fault`.
    #[serde(flatten)]
    pub findings: Findings,
    /// The accuracy check of a real run with the nodes of `keep_fp32` kept in FP32. Absent unless the
    /// conversion is at fault and some nodes can stay converted.
    pub mended: Option<Checked>,
}

/// The cause of a failed accuracy check.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// The lower precision is at fault: an emulation of it fails too, or drifts nearly as far.
    Conversion,
    /// The backend drifts far more than the emulation of the same graph.
    Backend,
    /// The model misses its reference in FP32 too.
    Reference,
}

/// An accuracy check of a real run.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Checked {
    /// Whether the outputs keep their tolerances and the limits on accuracy.
    pub passes: bool,
    /// The drift of the outputs from the reference, where 0.01 is 1%. Absent if it is not known.
    pub drift: Option<f64>,
    /// The number of input sets that were checked.
    pub sets: usize,
}

/// The record of the search that `tune` made. The row itself measures the chosen candidate.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tuning {
    /// The candidates, in the order in which they were tried.
    pub steps: Vec<Step>,
    /// How many times as fast the chosen candidate is as the first one, by a live comparison. Absent
    /// if the two are the same, or if either is emulated.
    pub speed_up: Option<f64>,
    /// The share of the chosen candidate's multiply-adds that run in the lower precision. Absent if
    /// the search did not count them.
    pub share: Option<f64>,
    /// Whether the chosen candidate keeps the accuracy budget on the input sets that the search saw.
    pub within_budget: bool,
    /// The accuracy check on the input sets that the search did not see. Absent if there are no such
    /// sets, or if no candidate kept the budget during the search.
    pub held_out: Option<Checked>,
    /// Whether the search used generated inputs, because no input files were given.
    pub generated_inputs: bool,
    /// Whether the time ran out before every change was tried.
    pub cut_short: bool,
    /// The changes that may be faster, but whose comparison gave no answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<String>,
    /// The original model's median time in nanoseconds. Present if the chosen candidate is emulated.
    pub original_p50_ns: Option<f64>,
    /// How the written model fares in an application's session. Absent if the row measured just that.
    pub plain_session: Option<PlainSession>,
    /// How the context model fares in an application's session. Present with `--for ort`.
    pub context_session: Option<ContextSession>,
}

/// A context model in a plain session of ONNX Runtime, beside the original model in a default one.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ContextSession {
    /// ONNX Runtime's name for the provider that loads the model.
    pub provider: String,
    /// The provider's options that were fastest, each as `key=value`.
    pub options: Vec<String>,
    /// The environment variables that the application needs, each as `NAME=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// Whether the session's outputs were compared with a reference.
    pub outputs_checked: bool,
    /// The times with those options, and with the kernels cached.
    pub times: SessionTimes,
    /// The times of the original model on the CUDA provider. Absent if that could not run.
    pub original: Option<SessionTimes>,
    /// Why the original model could not run on the CUDA provider.
    pub original_error: Option<String>,
}

/// A run of a converted graph on ONNX Runtime's CPU provider, loaded as an application would load it.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlainSession {
    /// The session options that the graph needs, each as `key=value`.
    pub options: Vec<String>,
    /// Whether the graph keeps its accuracy budget with those options.
    pub passes: bool,
    /// Why the graph could not be run with any options.
    pub error: Option<String>,
}

/// One candidate that `tune` tried, and what became of it.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Step {
    /// What the candidate changes, in words.
    pub change: String,
    /// The backend that the candidate was built for.
    pub backend: Backend,
    /// The precision of the candidate.
    pub precision: Precision,
    /// The candidate's median time in nanoseconds. Absent if the candidate was not timed.
    pub p50_ns: Option<f64>,
    /// How many times as fast the candidate is as the best one before it. Absent if the two were not
    /// compared.
    pub speed_up: Option<f64>,
    /// The drift of the candidate's outputs from the reference, where 0.01 is 1%.
    pub drift: Option<f64>,
    /// The share of the candidate's multiply-adds that run in the lower precision. Absent if the
    /// search did not count them.
    pub share: Option<f64>,
    /// Whether the search kept the candidate as its best so far.
    pub kept: bool,
    /// Why the candidate was not kept, or the error if it could not be built.
    pub note: Option<String>,
}

impl Tuning {
    /// Whether the chosen candidate keeps the accuracy budget on every input set that was checked.
    pub fn keeps_budget(&self) -> bool {
        self.within_budget && self.held_out.is_none_or(|checked| checked.passes)
    }
}
