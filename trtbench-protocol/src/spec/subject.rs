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
    /// An application's own code, from `b.app`, which brings its own streams.
    App {
        /// Whether the body turns the call's value into outputs that can be compared.
        gives_outputs: bool,
    },
}

impl Subject {
    /// Whether the timed code is the user's own, so that only the user's bench binary can run it.
    pub fn is_users_code(self) -> bool {
        self != Self::Engine
    }

    pub fn is_app(self) -> bool {
        matches!(self, Self::App { .. })
    }
}

/// The two fields in which a subject is sent. Version 1 of the protocol fixes them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Message {
    closure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<AppOutputs>,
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
            Some(outputs) => Self::App { gives_outputs: outputs == AppOutputs::GivesOutputs },
            None if message.closure => Self::Closure,
            None => Self::Engine,
        }
    }
}

impl From<Subject> for Message {
    fn from(subject: Subject) -> Self {
        let app = match subject {
            Subject::Engine | Subject::Closure => None,
            Subject::App { gives_outputs: true } => Some(AppOutputs::GivesOutputs),
            Subject::App { gives_outputs: false } => Some(AppOutputs::DropsOutputs),
        };
        Self { closure: subject.is_users_code(), app }
    }
}
