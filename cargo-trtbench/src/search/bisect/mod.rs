//! Finds the first commit that breaks a limit.

mod search;
mod suspicion;

pub use search::{Finding, Search};
pub use suspicion::Suspicion;
