//! Shows events and results: on the terminal, as an HTML report, and as exports for other tools.

mod advice;
mod charts;
mod conclusions;
pub mod console;
mod differences;
mod events;
mod explanation;
mod export;
mod github;
mod grid;
mod grouping;
mod html;
mod layers;
mod metrics;
mod numbers;
mod publish;
mod roofline;
mod summary;
mod tables;
mod terminal;
mod terminal_tables;
mod verdicts;

pub use conclusions::{describe_context_session, describe_session};
pub use events::terminal_events;
pub use grid::Grid;
pub use publish::{Destinations, publish, show};
