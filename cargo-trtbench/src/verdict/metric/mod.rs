//! The metrics: every figure that a limit can be set on.
//!
//! Each is declared once, in `table.rs`. Limits, verdicts, tables and exports all read that
//! declaration. Any other number in the results must be listed in `descriptions.rs`.

mod default_limits;
mod definition;
#[cfg(test)]
mod descriptions;
mod name;
mod readers;
mod table;
mod unit;

pub use definition::{Better, DefaultLimit, Definition, Needs, Pair};
pub use name::Metric;
pub use table::*;
pub use unit::Unit;
