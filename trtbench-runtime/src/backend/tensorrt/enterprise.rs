//! The parts of the backend that are specific to TensorRT 11, which times kernels on the GPU while
//! it builds and stores the chosen kernels in the plan.

pub use trtbench_protocol::backend::wheels::tensorrt_11 as package;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{BuiltJob, Job, PreparedJob};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtx::{BuilderConfig, CudaEngine, ExecutionContext};

use crate::backend::plan_file::Version;

/// The library's name in messages.
pub const NAME: &str = "TensorRT";
/// The oldest supported release, which is the one whose headers this crate is compiled against.
pub const OLDEST: Version = Version([11, 4, 0, 0]);
/// The name under which `cargo trtbench setup` installs the library.
pub const SETUP: &str = "tensorrt-11";
/// The file names of the core library and of the ONNX parser.
pub const LIBRARIES: [&str; 2] = ["libnvinfer.so.11", "libnvonnxparser.so.11"];
/// The file name of the library of standard plugins, if there is one.
pub const PLUGINS: Option<&str> = Some("libnvinfer_plugin.so.11");
/// Whether building an engine uses the GPU.
pub const BUILDS_ON_GPU: bool = true;

/// Does nothing, because TensorRT 11 has no build options beyond the shared ones.
pub fn configure(_: &mut BuilderConfig, _: &Job) -> Result<()> {
    Ok(())
}

/// Accepts every graph, because no graph is known to need refusing before TensorRT 11 sees it.
pub fn check_graph(_: &PreparedJob, _: Version) -> Result<()> {
    Ok(())
}

/// An empty stand-in for the kernel cache. TensorRT 11 compiles nothing while it loads a plan.
pub struct Kernels;

impl Kernels {
    pub fn save(&self, _max_batch: usize) {}
}

/// Creates an execution context for `engine`.
pub fn context(
    engine: &mut CudaEngine<'static>,
    _: &BuiltJob,
    _: Version,
) -> Result<(ExecutionContext<'static>, Kernels)> {
    Ok((engine.create_execution_context()?, Kernels))
}

/// Warns of the options that have no effect. `target-gpu` is one of them, because TensorRT 11 builds
/// only for the GPU in this machine.
pub fn warnings(job: &Job) -> Vec<Warning> {
    let mut spec = job.spec.clone();
    let target_gpus = std::mem::take(&mut spec.settings.build.target_gpus);
    let mut warnings = spec.unused_options();
    if !target_gpus.is_empty() {
        warnings.push(WarningCode::UnusedOption.says("`target-gpu` has no effect on TensorRT 11"));
    }
    warnings
}
