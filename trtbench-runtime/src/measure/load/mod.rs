//! Serves load runs. The queue and the totals read no clock, so tests run them on scripted times.

mod active;
mod histogram;
mod queue;
mod totals;

pub use active::{ActiveLoadRun, ServeBatch};
pub use queue::{Batch, Queue};
pub use totals::{BatchTimes, LoadTotals};
