//! The kinds of thing that a benchmark can time.

use serde::{Deserialize, Serialize};

/// What a benchmark times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Message", into = "Message")]
pub enum Subject {
    /// The bare engine of a model.
    #[default]
    Engine,
    /// A closure from `b.iter`, which queues work on our CUDA stream. It may run a model's engine.
    Closure,
    /// An application's own code, from `b.setup` or `b.app`, which brings its own streams.
    App {
        /// Whether the body turns the call's value into outputs that can be compared.
        gives_outputs: bool,
        /// Whether the body scores the call's value with metrics of its own.
        has_metrics: bool,
        /// Whether all callers use one state, as `call_shared` says.
        shares_state: bool,
    },
    /// A whole program, from `exec`.
    Program,
    /// One benchmark of a bench binary that runs under criterion.
    Criterion,
}

impl Subject {
    /// Whether the timed code is the user's own, so that only the user's bench binary can run it.
    pub fn is_users_code(self) -> bool {
        self != Self::Engine
    }

    pub fn is_app(self) -> bool {
        matches!(self, Self::App { .. })
    }

    /// Whether the plugin runs this as it is, and so no worker measures it.
    pub fn is_command(self) -> bool {
        matches!(self, Self::Program | Self::Criterion)
    }

    /// Whether the code makes its own CUDA streams, so that only the wall clock and CUPTI can time it.
    pub fn has_own_streams(self) -> bool {
        self.is_app() || self.is_command()
    }

    /// Whether this is an application whose callers all use one state.
    pub fn shares_state(self) -> bool {
        matches!(self, Self::App { shares_state: true, .. })
    }
}

/// The fields in which a subject is sent. Version 1 of the protocol fixes the first two. The others
/// are sent only if they are set, since a worker refuses a field that it does not know. No worker is
/// sent a program or a criterion benchmark.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Message {
    closure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<AppOutputs>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    app_has_metrics: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    app_shares_state: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AppOutputs {
    DropsOutputs,
    GivesOutputs,
}

impl From<Message> for Subject {
    fn from(message: Message) -> Self {
        match message.app {
            Some(outputs) => Self::App {
                gives_outputs: outputs == AppOutputs::GivesOutputs,
                has_metrics: message.app_has_metrics,
                shares_state: message.app_shares_state,
            },
            None if message.closure => Self::Closure,
            None => Self::Engine,
        }
    }
}

impl From<Subject> for Message {
    fn from(subject: Subject) -> Self {
        let app = match subject {
            Subject::Engine | Subject::Closure | Subject::Program | Subject::Criterion => None,
            Subject::App { gives_outputs: true, .. } => Some(AppOutputs::GivesOutputs),
            Subject::App { gives_outputs: false, .. } => Some(AppOutputs::DropsOutputs),
        };
        Self {
            closure: subject.is_users_code(),
            app,
            app_has_metrics: matches!(subject, Subject::App { has_metrics: true, .. }),
            app_shares_state: subject.shares_state(),
        }
    }
}
