//! Everything that is shown: the terminal, and the files drawn from the results.

mod advice;
mod application;
mod charts;
pub mod console;
mod events;
mod export;
mod github;
mod grid;
mod html;
mod publish;
mod serving;
mod studies;
mod summary;
mod tables;
mod terminal;
mod verdicts;

pub use events::terminal_events;
pub use grid::Grid;
pub use publish::{Destinations, publish, show};
