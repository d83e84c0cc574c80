//! Traces the GPU work of processes that know nothing of trtbench, through the injected library.

mod calls;
mod line;
mod period;
mod ranges;
mod read;
mod sites;
mod symbols;
#[cfg(test)]
mod tests;
mod tracer;

pub use read::{Trace, Window};
pub use sites::fit_idle_time;
pub use tracer::Tracer;
use trtbench_runtime::client::{CallKind, Direction};
