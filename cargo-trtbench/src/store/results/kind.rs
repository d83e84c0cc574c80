//! Which kind of subject a row is about.

use serde::{Deserialize, Serialize};
use trtbench_protocol::spec::Subject;

/// What was timed: a bare engine, the user's closure around an engine, or an application.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(from = "Flags", into = "Flags")]
pub enum SubjectKind {
    #[default]
    Engine,
    Closure,
    App,
}

impl From<Subject> for SubjectKind {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Engine => Self::Engine,
            Subject::Closure => Self::Closure,
            Subject::App { .. } => Self::App,
        }
    }
}

/// The two fields in which the results file stores the kind.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Flags {
    /// Whether the user's closure was timed, in place of the bare engine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    closure: bool,
    /// Whether the timed closure is an application's own code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    app: bool,
}

impl From<Flags> for SubjectKind {
    fn from(flags: Flags) -> Self {
        match flags {
            Flags { app: true, .. } => Self::App,
            Flags { closure: true, .. } => Self::Closure,
            _ => Self::Engine,
        }
    }
}

impl From<SubjectKind> for Flags {
    fn from(kind: SubjectKind) -> Self {
        Self { closure: kind != SubjectKind::Engine, app: kind == SubjectKind::App }
    }
}
