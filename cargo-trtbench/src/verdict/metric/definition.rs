//! What the declaration of a metric says.

use trtbench_protocol::serving::Distribution;

use super::unit::Unit;
use crate::store::{Row, SubjectKind};
use crate::verdict::reading::Reading;

pub struct Definition {
    /// The metric's name in limits.
    pub name: &'static str,
    pub unit: Unit,
    pub better: Better,
    pub default_limit: DefaultLimit,
    pub needs: Needs,
    /// Whether the figure differs from one process to the next, so that a change has an interval.
    pub is_noisy: bool,
    /// How many samples one process must take to give the figure.
    pub samples_needed: usize,
    /// The places of the figure in a row of the results file, with `[]` for any entry of a list.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test holds the schema to these"))]
    pub fields: &'static [&'static str],
    /// Takes the metric's reading from a row. The second argument is the metric's own name.
    pub read: fn(&Row, &str) -> Option<Reading>,
    /// Takes the figure from the latencies under a load, if limits on the metric hold there too.
    pub under_load: Option<fn(&Distribution) -> Option<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Lower,
    Higher,
    /// Only the user knows whether higher or lower is better, so each limit must say so.
    AsTheLimitSays,
}

/// The limit that applies in a comparison unless the user sets another.
pub enum DefaultLimit {
    /// Gives the share by which the metric may get worse, for the benchmarks that have this limit.
    Change(fn(Pair) -> Option<f64>),
    /// The metric has no default limit. The text gives the reason.
    None(
        #[cfg_attr(not(test), expect(dead_code, reason = "a test holds the manual to it"))]
        &'static str,
    ),
}

/// The two rows of a comparison.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: &'a Row,
    pub new: &'a Row,
    /// Whether the two were measured in turns just now.
    pub live: bool,
}

/// What a benchmark must be, or be asked for, to have a metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Needs {
    /// Every benchmark has the metric.
    Nothing,
    Engine,
    WorkerOnGpu,
    /// An application, a program or a criterion benchmark.
    Application,
    Program,
    /// Any benchmark but one of criterion's, whose samples are means.
    SingleRuns,
    /// Any benchmark that a worker loads.
    Worker,
    /// An application or a closure.
    UsersCode,
    Outputs,
    AccuracyCheck,
    Task,
    OwnMetric,
    Capacity,
    Generation,
    GenerationOnGpu,
}

impl Needs {
    /// Whether a benchmark measures the metric, where that is known even without a figure.
    pub fn are_met_by(self, row: &Row) -> Option<bool> {
        match self {
            Self::Nothing => Some(true),
            Self::Application => Some(row.subject.has_own_streams()),
            Self::Program => Some(row.subject == SubjectKind::Program),
            Self::SingleRuns => Some(row.subject != SubjectKind::Criterion),
            Self::Worker => {
                Some(!matches!(row.subject, SubjectKind::Program | SubjectKind::Criterion))
            }
            Self::Outputs => Some(row.has_outputs()),
            Self::AccuracyCheck => Some(row.accuracy.is_some() && row.subject != SubjectKind::App),
            Self::UsersCode => Some(row.subject.is_called_by_worker()),
            _ => None,
        }
    }

    /// What the user must do to get the metric.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Nothing | Self::Engine => "name a `model`",
            Self::WorkerOnGpu => "measure a `model` or your own code on a GPU, or limit `rss`",
            Self::Application => "time your own code with `b.setup` or `b.app`",
            Self::Program => "measure a program with `cargo trtbench exec`",
            Self::SingleRuns | Self::Worker => "time the call with `b.setup`",
            Self::Outputs => "name a `model`, or give your own code `.outputs(..)`",
            Self::UsersCode => "time your own code with `b.setup`, `b.app` or `b.iter`",
            Self::AccuracyCheck => "turn the accuracy check on",
            Self::Task => {
                "give the task with --task, or its labels with --labels; with no labels, limit a metric such as `map-agreement`"
            }
            Self::OwnMetric => "compute it with `b.metric`, or with `.metric(..)` after `b.setup`",
            Self::Capacity => "give its bound with --capacity",
            Self::GenerationOnGpu => "run a decoder with --task generation on a GPU",
            Self::Generation => "run a decoder with --task generation",
        }
    }
}
