//! [`Bench`], the argument of a benchmark's body. Each topic of its methods has a file of its own.

mod accuracy;
mod app;
pub(crate) mod arguments;
mod build;
mod builder;
mod framework;
mod inputs;
mod precision;
pub(crate) mod registry;
mod serving;

pub use app::{AppCall, AppError, AppSetup, Output};
pub use builder::Bench;
pub(crate) use builder::Mode;
