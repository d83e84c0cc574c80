//! The one place that tells the kinds of subject apart.

use trtbench_protocol::spec::{Spec, Subject};

use super::app::App;
use super::closure::Closure;
use super::command::Command;
use super::engine::Engine;
use super::kind::Kind;

pub fn kind_of(spec: &Spec) -> &'static dyn Kind {
    match spec.settings.subject {
        Subject::Engine => &Engine,
        Subject::Closure => &Closure,
        Subject::App { .. } => &App,
        Subject::Program | Subject::Criterion => &Command,
    }
}
