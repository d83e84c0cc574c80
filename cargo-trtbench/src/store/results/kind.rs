//! Which kind of subject a row is about.

use serde::{Deserialize, Serialize};
use trtbench_protocol::spec::Subject;

/// What was timed: a bare engine, the user's closure around an engine, an application, a whole program or a
/// criterion benchmark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(from = "Flags", into = "Flags")]
pub enum SubjectKind {
    #[default]
    Engine,
    Closure,
    App,
    Program,
    Criterion,
}

impl SubjectKind {
    /// Whether the code makes its own CUDA streams, so that its GPU work is traced.
    pub fn has_own_streams(self) -> bool {
        matches!(self, Self::App | Self::Program | Self::Criterion)
    }

    /// Whether a worker of ours makes each call of the user's code.
    pub fn is_called_by_worker(self) -> bool {
        matches!(self, Self::Closure | Self::App)
    }
}

impl From<Subject> for SubjectKind {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Engine => Self::Engine,
            Subject::Closure => Self::Closure,
            Subject::App { .. } => Self::App,
            Subject::Program => Self::Program,
            Subject::Criterion => Self::Criterion,
        }
    }
}

/// The fields in which the results file stores the kind.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Flags {
    /// Whether the user's closure was timed, in place of the bare engine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    closure: bool,
    /// Whether the timed closure is an application's own code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    app: bool,
    /// Whether a whole program was timed, by `exec`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    program: bool,
    /// Whether a criterion benchmark was timed. Each of its samples is the mean of many iterations.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    criterion: bool,
}

impl From<Flags> for SubjectKind {
    fn from(flags: Flags) -> Self {
        match flags {
            Flags { program: true, .. } => Self::Program,
            Flags { criterion: true, .. } => Self::Criterion,
            Flags { app: true, .. } => Self::App,
            Flags { closure: true, .. } => Self::Closure,
            _ => Self::Engine,
        }
    }
}

impl From<SubjectKind> for Flags {
    fn from(kind: SubjectKind) -> Self {
        Self {
            closure: kind.is_called_by_worker(),
            app: kind == SubjectKind::App,
            program: kind == SubjectKind::Program,
            criterion: kind == SubjectKind::Criterion,
        }
    }
}
