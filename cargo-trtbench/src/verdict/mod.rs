//! Turns the readings of two sides and their limits into a verdict. Nothing in here measures.

mod agreement;
mod app_results;
#[cfg(test)]
mod app_tests;
mod audit;
mod call_sites;
mod check;
mod conclude;
mod defaults;
mod differences;
mod explain;
mod fairness;
mod gpu_use;
mod growth;
mod host_speed;
mod input_sets;
mod interval;
mod judge;
mod limit;
mod load;
#[cfg(test)]
mod load_tests;
#[cfg(test)]
mod memory_tests;
pub mod metric;
mod outcome;
mod outputs;
mod programs;
mod prompts;
mod reading;
mod slow_calls;
#[cfg(test)]
mod tests;

pub use app_results::AppChange;
pub use audit::{Finding, audit, outcome};
pub use conclude::{Old, SideDifference, conclude, missing, refuse_changed_arguments};
pub use differences::add_build_differences;
pub use explain::{explain, wants_layers};
pub use fairness::Observed;
pub use gpu_use::GPU_USE;
pub use judge::{Rules, unsteadiness};
pub use limit::Limit;
pub use load::SETS_UNDER_LOAD;
pub use metric::Metric;
pub use outcome::Outcome;
