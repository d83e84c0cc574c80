//! Timing a loaded instance.

mod feed;
mod instance;
mod run;
mod sampler;
mod stats;
mod warmup;

pub use instance::Instance;
pub use run::{Closure, Run};
pub use sampler::Sampler;
pub(crate) use sampler::refuse_idle;
pub use stats::{median, quantile};
pub use warmup::{Warmed, Warmup};
