//! The steps of building an engine that all backends share: checking the job beforehand, caching
//! the engine, and explaining a failed build.

mod blame;
mod cache;
mod checks;

pub use blame::blame;
pub use cache::{cached, key, plan, timings_key};
pub use checks::{check_gpu, check_rtx_graph, check_tensorrt_inputs, unrelated_axes};

pub use super::libraries::has_full_tensorrt;
