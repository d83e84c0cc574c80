//! What a comparison found, as the results file holds it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::record::Layer;

use super::app_results::MovedInputs;
use super::call_sites::SiteChange;
use super::set_times::SlowedSets;

/// The result of a check or a comparison. From best to worst: `unchanged`, `improved`, `new` (only
/// the new side has the benchmark), `missing` (only the old side has it), `inconclusive`,
/// `regressed`.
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

/// The result of holding one benchmark to its limits, and of comparing it with the old side.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    /// The worst verdict of the checks.
    pub verdict: Verdict,
    /// One check for each limit that was applied.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// What differs between the sides besides the code, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// After a regression, the layers that differ, the largest difference first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerChange>,
    /// After a regression, the old side's whole layer profile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_layers: Vec<Layer>,
    /// After a regression, the call sites that were added or cost more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub call_sites: Vec<SiteChange>,
    /// After a regression, the stages and NVTX ranges that were added or slowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<LayerChange>,
    /// After a regression in time, the input sets that slowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowed_sets: Option<SlowedSets>,
    /// How far the outputs differ between the sides, whether or not a limit is on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<OutputChange>,
    /// For an application, the inputs whose outputs moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_inputs: Option<MovedInputs>,
    /// The reasons why parts of the comparison could not be made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// Whether the old side ran today's bench file, because its commit lacks the benchmark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub borrowed: bool,
    /// For a new benchmark, why the old side could not run it from today's bench file either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_borrowed: Option<String>,
    /// Whether more processes could still change the verdict.
    #[serde(skip)]
    pub open: bool,
}

impl Comparison {
    /// A comparison that has a verdict and no details.
    pub fn bare(verdict: Verdict) -> Self {
        Self {
            verdict,
            checks: Vec::new(),
            changes: Vec::new(),
            layers: Vec::new(),
            old_layers: Vec::new(),
            call_sites: Vec::new(),
            stages: Vec::new(),
            slowed_sets: None,
            outputs: None,
            moved_inputs: None,
            unchecked: Vec::new(),
            borrowed: false,
            not_borrowed: None,
            open: false,
        }
    }

    /// Worsens the verdict to `verdict`, unless it is worse already. A regression is final.
    #[must_use]
    pub fn at_best(self, verdict: Verdict) -> Self {
        let verdict = self.verdict.max(verdict);
        Self { verdict, open: self.open && verdict != Verdict::Regressed, ..self }
    }

    /// Records why a check could not run, which makes the verdict inconclusive at best.
    #[must_use]
    pub fn without_check(mut self, cause: String) -> Self {
        self.unchecked.push(cause);
        self.at_best(Verdict::Inconclusive)
    }
}

/// A limit that must apply somewhere: at least one of the benchmarks that it was written for must
/// have its metric.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequiredLimit {
    /// The limit as it was written, such as `top1=75%`.
    pub limit: String,
    /// Where the limit was written, such as an option file or the command line.
    pub written_in: String,
}

/// The result of applying one limit.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    /// The name of the metric, such as `p50`.
    pub metric: String,
    /// The load under which the metric was taken, such as `500/s with 2 streams`, if any.
    pub load: Option<String>,
    /// The limit as it was written, such as `p50=+1%`.
    pub limit: String,
    /// The verdict on this limit alone.
    pub verdict: Verdict,
    /// The old value, in the metric's unit: nanoseconds, bytes, items per second, a count or a
    /// share.
    pub baseline: Option<f64>,
    /// The new value, in the same unit as `baseline`.
    pub current: Option<f64>,
    /// The change from the old value to the new one, as a share of the old value.
    pub change: Option<f64>,
    /// For a noisy metric, the two ends of the change's confidence interval, as shares.
    pub interval: Option<(f64, f64)>,
    /// A remark on the verdict, such as why it is inconclusive.
    pub note: Option<String>,
}

impl Check {
    /// Names what was checked, such as `p50` or `p50 at 500/s`.
    pub fn label(&self) -> String {
        match &self.load {
            Some(load) => format!("{} at {load}", self.metric),
            None => self.metric.clone(),
        }
    }
}

/// A layer, kernel or kind of copy that differs between the two sides.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LayerChange {
    /// The name of the layer or kernel.
    pub name: String,
    /// For an application, `kernel`, `copy`, `stage` or `range`.
    pub kind: Option<String>,
    /// What changed: `added`, `removed`, `slowed`, or a text such as `fp16 to fp32`.
    pub change: String,
    /// The layer's time on the old side, in nanoseconds. Absent if it was added.
    pub baseline_ns: Option<f64>,
    /// The layer's time on the new side, in nanoseconds. Absent if it was removed.
    pub current_ns: Option<f64>,
}

impl LayerChange {
    /// How many nanoseconds longer the layer takes on the new side.
    pub fn difference(&self) -> f64 {
        self.current_ns.unwrap_or(0.0) - self.baseline_ns.unwrap_or(0.0)
    }
}
