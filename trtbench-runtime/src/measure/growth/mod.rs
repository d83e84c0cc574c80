//! Measures the memory that each call of the user's code keeps.

mod calls;
mod series;
#[cfg(test)]
mod tests;
mod watch;

pub use calls::{CallLog, Repeatable};
pub use watch::{GrowthWatch, watch_allocations};
