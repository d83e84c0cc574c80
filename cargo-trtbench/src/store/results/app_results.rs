//! An application's outputs and metrics at the start of a process and later, as the results file
//! holds them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_graph::accuracy::OutputSummary;

/// What an application returned in a fresh process, after its timed calls, and after a replay.
///
/// A *replay* makes a fixed number of calls in a fresh process, on the inputs in order. Results that
/// depend on the number of calls can be compared after it, since both sides have made the same calls.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AppResults {
    /// Whether any output or metric was not exactly the same later as in a fresh process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub depends_on_calls: bool,
    /// The number of calls in the replay, if there was one.
    pub replayed_calls: Option<usize>,
    /// The outputs of each input. Empty if the application gives no outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputOutputs>,
    /// The later values of each metric, by name. `accuracy.metrics` has those of a fresh process.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub later_metrics: BTreeMap<String, LaterMetric>,
}

/// Summaries of the outputs of one input.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct InputOutputs {
    /// The outputs in a fresh process.
    pub fresh: OutputSummary,
    /// The outputs after the timed calls, if they differed, from the process where they differed most.
    pub after_timing: Option<OutputSummary>,
    /// The outputs after the replay, if they differed from those in a fresh process.
    pub after_replay: Option<OutputSummary>,
    /// The outputs that differed most while many threads called a shared state, if any differed.
    pub under_load: Option<OutputSummary>,
}

/// A point in the life of a process at which an application's results are taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Fresh,
    AfterTiming,
    AfterReplay,
    UnderLoad,
}

impl InputOutputs {
    /// Outputs that are known only from a fresh process.
    pub fn new(fresh: OutputSummary) -> Self {
        Self { fresh, after_timing: None, after_replay: None, under_load: None }
    }

    /// The summary at a moment, or `None` if the outputs were exactly those of a fresh process.
    pub fn if_changed(&self, moment: Moment) -> Option<&OutputSummary> {
        match moment {
            Moment::Fresh => None,
            Moment::AfterTiming => self.after_timing.as_ref(),
            Moment::AfterReplay => self.after_replay.as_ref(),
            Moment::UnderLoad => self.under_load.as_ref(),
        }
    }

    pub fn at(&self, moment: Moment) -> &OutputSummary {
        self.if_changed(moment).unwrap_or(&self.fresh)
    }
}

/// The means over the inputs that one metric had after other calls, or under load.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LaterMetric {
    /// The lowest mean at any moment.
    pub least: f64,
    /// The highest mean at any moment.
    pub most: f64,
    /// The mean after the replay, if there was one.
    pub after_replay: Option<f64>,
}

/// The inputs of an application whose outputs moved by more than the limit, or by over 1% if there
/// is no limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MovedInputs {
    /// The position of each input from 0, in order.
    pub inputs: Vec<usize>,
    /// Whether none of them has moved in a fresh process, so that the code goes wrong only later.
    pub only_later: bool,
    /// Whether they have moved only while many threads called at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_under_load: bool,
}
