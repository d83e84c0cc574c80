//! What `diagnose` and `tune` add to a row.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::study::Findings;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Diagnosis {
    /// Absent where the accuracy check passes.
    pub fault: Option<Fault>,
    #[serde(flatten)]
    pub findings: Findings,
    /// The run with `keep_fp32` applied.
    pub mended: Option<Checked>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// The emulation drifts too, or nearly as far.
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
    pub passes: bool,
    pub drift: Option<f64>,
    pub sets: usize,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tuning {
    pub steps: Vec<Step>,
    /// Over the first step, by a live comparison.
    pub speed_up: Option<f64>,
    /// The share of the multiply-adds in the lower precision, where the search counted them.
    pub share: Option<f64>,
    /// Whether the winner keeps the budget on the input sets that the search saw.
    pub within_budget: bool,
    /// On the other input sets. Absent where there are none, or the search was interrupted.
    pub held_out: Option<Checked>,
    pub generated_inputs: bool,
    /// Whether it ended before all was tried.
    pub cut_short: bool,
    /// The changes that may be faster, and whose comparison gave no answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<String>,
}

/// One candidate.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Step {
    /// What it changes, in words.
    pub change: String,
    pub backend: Backend,
    pub precision: Precision,
    pub p50_ns: Option<f64>,
    /// Over the best candidate before it.
    pub speed_up: Option<f64>,
    pub drift: Option<f64>,
    pub share: Option<f64>,
    pub kept: bool,
    /// Why it was not kept.
    pub note: Option<String>,
}

impl Tuning {
    pub fn keeps_budget(&self) -> bool {
        self.within_budget && self.held_out.is_none_or(|it| it.passes)
    }
}
