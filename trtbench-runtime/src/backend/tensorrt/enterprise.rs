//! What is particular to TensorRT 11: it times kernels on the GPU as it builds, and stores them in the plan.

use trtx::{BuilderConfig, CudaEngine, ExecutionContext};

use super::library::Version;
use crate::error::Result;
use crate::job::Job;

pub use crate::backend::wheels::tensorrt_11 as package;

pub const NAME: &str = "TensorRT";
/// The release whose headers we are compiled against.
pub const OLDEST: Version = Version([11, 4, 0, 0]);
/// Its name for `cargo trtbench setup`.
pub const SETUP: &str = "tensorrt-11";
pub const LIBRARIES: [&str; 2] = ["libnvinfer.so.11", "libnvonnxparser.so.11"];
pub const BUILDS_ON_GPU: bool = true;
pub const OPTIONS: &[&str] = &["workspace-size", "optimization-level", "aux-streams", "plugin"];

pub fn configure(_: &mut BuilderConfig, _: &Job) -> Result<()> {
    Ok(())
}

/// TensorRT itself refuses a plan of another GPU, and names both.
pub fn built_for(_: &[u8]) -> Vec<&'static str> {
    Vec::new()
}

pub fn check_graph(_: &Job, _: Version) -> Result<()> {
    Ok(())
}

/// Nothing is compiled at load time, so there is nothing to keep.
pub struct Kernels;

impl Kernels {
    pub fn save(&mut self) {}
}

pub fn context(
    engine: &mut CudaEngine<'static>,
    _: &Job,
) -> Result<(ExecutionContext<'static>, Kernels)> {
    Ok((engine.create_execution_context()?, Kernels))
}
