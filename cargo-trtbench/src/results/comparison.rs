//! What a comparison found, as the results file holds it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
}

impl Comparison {
    pub fn bare(verdict: Verdict) -> Self {
        Self { verdict, checks: Vec::new(), changes: Vec::new(), layers: Vec::new() }
    }
}

/// One limit, applied. Values are in the unit of the metric: nanoseconds, bytes or a share.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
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
pub struct LayerChange {
    pub name: String,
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
