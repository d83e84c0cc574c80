//! What a comparison found, as the results file holds it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_graph::accuracy::OutputChange;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Unchanged,
    Improved,
    New,
    Missing,
    Inconclusive,
    Regressed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    pub verdict: Verdict,
    #[serde(default)]
    pub checks: Vec<Check>,
    /// What differs between the sides besides the code, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// After a regression, the layers that differ, the largest difference first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerChange>,
    /// How far the outputs moved, whether or not a limit is on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<OutputChange>,
    /// Why a part of the comparison could not be made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// Whether more processes could still change the verdict.
    #[serde(skip)]
    pub open: bool,
}

impl Comparison {
    pub fn bare(verdict: Verdict) -> Self {
        let (checks, changes, layers, unchecked) = Default::default();
        Self { verdict, checks, changes, layers, outputs: None, unchecked, open: false }
    }

    #[must_use]
    pub fn at_best(self, verdict: Verdict) -> Self {
        let verdict = self.verdict.max(verdict);
        Self { verdict, open: self.open && verdict != Verdict::Regressed, ..self }
    }

    /// A check that did not run is no pass.
    #[must_use]
    pub fn without_check(mut self, cause: String) -> Self {
        self.unchecked.push(cause);
        self.at_best(Verdict::Inconclusive)
    }
}

/// A limit that at least one of the benchmarks that it was written for must have a metric for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Demand {
    pub limit: String,
    pub written_in: String,
}

/// One limit, applied. Values are in the unit of the metric: nanoseconds, bytes or a share.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    pub metric: String,
    pub limit: String,
    pub verdict: Verdict,
    pub baseline: Option<f64>,
    pub current: Option<f64>,
    /// As a share of the baseline.
    pub change: Option<f64>,
    /// The confidence interval of the change, where the metric is noisy.
    pub interval: Option<(f64, f64)>,
    pub note: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LayerChange {
    pub name: String,
    /// `kernel` or `copy`, for an application.
    pub kind: Option<String>,
    /// `added`, `removed`, `slowed`, or such as `fp16 to fp32`.
    pub change: String,
    pub baseline_ns: Option<f64>,
    pub current_ns: Option<f64>,
}

impl LayerChange {
    pub fn difference(&self) -> f64 {
        self.current_ns.unwrap_or(0.0) - self.baseline_ns.unwrap_or(0.0)
    }
}
