//! The error type of all trtbench crates. An error holds a cause and, where one is known, a fix.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a benchmark body or closure.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a benchmark failed, and what to do about it.
///
/// The `?` operator converts into this type anything that converts into a `Box<dyn Error>`: any
/// [`std::error::Error`], `anyhow`'s errors and text. To allow that, this type does not implement
/// [`std::error::Error`] itself. Rust has no such conversion for a `Box<dyn Error + Send + Sync>`,
/// so write `.map_err(|error| error.to_string())?` for one of those.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Error {
    /// What failed.
    message: String,
    /// What to do about the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    /// The kind of the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    code: Option<ErrorCode>,
    /// The graph node that a library refused, where it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    culprit: Option<Box<RefusedNode>>,
}

/// The graph node that a library refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedNode {
    /// The name of the node.
    pub node: String,
    /// The node's operator type.
    pub op: String,
}

/// The kind of an error. Programs should act on this code, since messages may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    /// A worker process ended unexpectedly.
    Crashed,
    /// A framework's model could not be loaded, or could not be exported to ONNX.
    ExportFailed,
    /// A worker process stopped answering.
    Hung,
    /// The user interrupted the run.
    Interrupted,
    /// No available worker has the backend.
    MissingBackend,
    /// A library that the backend needs was not found.
    MissingLibrary,
    /// The benchmark needs a GPU, and none can be used.
    NoGpu,
    /// No node of the graph can be converted to the precision.
    NothingToConvert,
    /// A library refused to build the graph.
    Refused,
    /// The bench binary and the plugin are of different releases, and one of them lacks an option.
    UnknownOption,
    /// An engine gives different outputs for the same inputs.
    Unrepeatable,
    /// Any other error, including one whose code comes from a later release.
    #[serde(other)]
    Other,
}

impl Error {
    /// Creates an error with this message as its cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, code: None, culprit: None }
    }

    /// Adds the fix, which is shown below the cause.
    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    #[doc(hidden)]
    pub fn code(&self) -> ErrorCode {
        self.code.unwrap_or(ErrorCode::Other)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_culprit(self, culprit: RefusedNode) -> Self {
        Self { culprit: Some(Box::new(culprit)), ..self }
    }

    #[doc(hidden)]
    pub fn culprit(&self) -> Option<&RefusedNode> {
        self.culprit.as_deref()
    }

    /// The cause of the error.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The fix for the error, if one is known.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The message, and after a semicolon the fix, if one is known.
    pub fn message_and_help(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {help}", self.message),
            None => self.message.clone(),
        }
    }
}

impl<'a, E: Into<Box<dyn std::error::Error + 'a>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        Self::new(with_causes(error.to_string(), error.source()))
    }
}

/// Appends each error in the chain of `source` to the message, unless the message has it already.
fn with_causes(mut message: String, mut source: Option<&dyn std::error::Error>) -> String {
    while let Some(cause) = source {
        let text = cause.to_string();
        if !message.contains(&text) {
            message = format!("{message}: {text}");
        }
        source = cause.source();
    }
    message
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Adds what was being done, or the fix, to a failed result.
pub trait Context<T> {
    /// Puts `what` in front of the cause.
    fn context(self, what: impl fmt::Display) -> Result<T>;
    /// Sets the fix, unless the error already has a more specific one.
    fn or_help(self, help: impl Into<String>) -> Result<T>;
    /// Sets the kind of the error.
    fn coded(self, code: ErrorCode) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|error| with_context(error.into(), &what))
    }

    fn coded(self, code: ErrorCode) -> Result<T> {
        self.map_err(|error| error.into().with_code(code))
    }

    fn or_help(self, help: impl Into<String>) -> Result<T> {
        self.map_err(|error| {
            let error: Error = error.into();
            if error.help.is_some() { error } else { error.with_help(help) }
        })
    }
}

/// Puts `what` in front of an error's cause. The function is not generic, so it is compiled once.
fn with_context(error: Error, what: &dyn fmt::Display) -> Error {
    Error { message: format!("{what}: {}", error.message), ..error }
}

/// Makes an [`Error`]: `error!("cause {x}")` or `error!("cause {x}"; "fix {y}")`.
#[doc(hidden)]
#[macro_export]
macro_rules! __error {
    ($cause:literal $(, $argument:expr)* $(,)?) => {
        $crate::error::Error::new(format!($cause $(, $argument)*))
    };
    ($cause:literal $(, $argument:expr)*; $($help:tt)+) => {
        $crate::error::Error::new(format!($cause $(, $argument)*)).with_help(format!($($help)+))
    };
}

/// Returns early with an [`Error`], written as for `error!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __bail {
    ($($tokens:tt)+) => { return Err($crate::__error!($($tokens)+)) };
}

pub use __bail as bail;
pub use __error as error;

/// Runs the user's code, and turns a panic into an error.
pub fn catching<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code))
        .unwrap_or_else(|payload| Err(panicked(&*payload)))
}

fn panicked(payload: &dyn std::any::Any) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    let text = formatted.or(literal).unwrap_or("no message");
    error!("the benchmark panicked: {text}")
}

/// Unwinds out of a criterion benchmark, whose closures cannot return an error. Unlike a panic,
/// this prints nothing.
pub fn abandon(error: Error) -> ! {
    std::panic::resume_unwind(Box::new(error))
}

/// Lists names for a message, as in `` `a`, `b` ``. An empty list gives `none`.
pub fn quoted<T: fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
