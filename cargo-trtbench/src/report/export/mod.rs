//! Exports the results in the formats of other tools.

mod csv;
mod junit;
mod markdown;
mod names;
mod trace;
mod trackers;

pub use junit::junit;
pub use markdown::markdown;
pub use trace::{call_trace, layer_trace};
pub use trackers::{bencher, github_benchmark, torchbench};

pub use self::csv::{csv, samples};
