//! The parts of the backend that are specific to TensorRT-RTX, which builds a plan without a GPU and
//! compiles the kernels when it loads the plan.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use trtbench_protocol::backend::wheels::rtx_caveat;
pub use trtbench_protocol::backend::wheels::tensorrt_rtx as package;
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{BuiltJob, Job};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtx::{
    BuilderConfig, ComputeCapability, CudaEngine, DynamicShapesKernelSpecializationStrategy,
    ExecutionContext, RuntimeCache,
};

pub use crate::backend::engines::check_rtx_graph as check_graph;
use crate::backend::libraries::has_full_tensorrt;
use crate::backend::plan_file::{RTX_TARGETS, Version};

/// The library's name in messages.
pub const NAME: &str = "TensorRT-RTX";
/// The oldest supported release, which is the one whose headers this crate is compiled against.
pub const OLDEST: Version = Version([1, 6, 0, 0]);
/// The name under which `cargo trtbench setup` installs the library.
pub const SETUP: &str = "tensorrt";
/// The file names of the core library and of the ONNX parser.
pub const LIBRARIES: [&str; 2] = ["libtensorrt_rtx.so.1", "libtensorrt_onnxparser_rtx.so.1"];
/// The file name of the library of standard plugins, if there is one.
pub const PLUGINS: Option<&str> = None;
/// Whether building an engine uses the GPU.
pub const BUILDS_ON_GPU: bool = false;

const KERNELS_FILE: &str = "kernels.bin";
/// TensorRT's value for each of [`RTX_TARGETS`], in the same order.
const TARGETS: [ComputeCapability; RTX_TARGETS.len()] = [
    ComputeCapability::kSM75,
    ComputeCapability::kSM80,
    ComputeCapability::kSM86,
    ComputeCapability::kSM89,
    ComputeCapability::kSM120,
    ComputeCapability::kSM121,
];

/// Chooses the GPUs to build for. The targets that the user named come first, then the GPU in this
/// machine. With neither, TensorRT-RTX builds for every GPU that it supports.
pub fn configure(config: &mut BuilderConfig, job: &Job) -> Result<()> {
    let mut targets = Vec::new();
    for name in &job.spec.settings.build.target_gpus {
        targets.push(parse_target(name)?);
    }
    if targets.is_empty() && job.gpu.is_some() {
        targets.push(ComputeCapability::kCURRENT);
    }
    if !targets.is_empty() {
        config.set_nb_compute_capabilities(targets.len() as i32)?;
    }
    for (index, target) in (0..).zip(targets) {
        config.set_compute_capability(target, index)?;
    }
    Ok(())
}

/// Parses the name of a target GPU, such as `8.6` or `sm_86`.
fn parse_target(name: &str) -> Result<ComputeCapability> {
    let digits = name.to_lowercase().replace("sm", "").replace(['_', '.'], "");
    for (known, target) in RTX_TARGETS.into_iter().zip(TARGETS) {
        if known.replace('.', "") == digits {
            return Ok(target);
        }
    }
    bail!("{NAME} cannot target the GPU `{name}`"; "use one of {}", quoted(RTX_TARGETS))
}

/// The kernels that an execution context has compiled, and the key under which they are cached.
pub struct Kernels {
    key: Key,
    label: String,
    cache: Arc<RuntimeCache>,
}

impl Kernels {
    /// Caches the kernels, which cover batches of up to `max_batch` requests.
    pub fn save(&self, max_batch: usize) {
        let write = |folder: &Path| -> Result<()> {
            let bytes = self.cache.serialize()?;
            fs_err::write(folder.join(KERNELS_FILE), &*bytes)?;
            Ok(())
        };
        // A failure is ignored, because it only makes the next load compile the kernels again.
        key_for_batch(&self.key, max_batch).get_or_create(&self.label, write).ok();
    }
}

fn key_for_batch(key: &Key, max_batch: usize) -> Key {
    key.clone().field("max batch", &max_batch)
}

/// Reads the cached kernels for batches of up to `max_batch` requests, or else for single requests.
fn saved_kernels(key: &Key, max_batch: usize) -> Option<Vec<u8>> {
    let find = |batch| key_for_batch(key, batch).find::<()>();
    let entry = find(max_batch).or_else(|| find(1))?;
    fs_err::read(entry.folder.join(KERNELS_FILE)).ok()
}

/// Creates an execution context for `engine`, and reuses kernels that an earlier load has cached.
pub fn context(
    engine: &mut CudaEngine<'static>,
    job: &BuiltJob,
    version: Version,
) -> Result<(ExecutionContext<'static>, Kernels)> {
    let key = Key::new("kernels")
        .field("engine", &job.built.engine.key)
        .field("shapes", &job.prepared.inputs.shapes.run)
        .field("library", &version.0)
        .field("gpu", &job.gpu.as_ref().map(|gpu| (&gpu.name, &gpu.driver)));
    let mut config = engine.create_runtime_config()?;
    // By default, TensorRT-RTX specialises kernels in the background, which would change the latency
    // in the middle of a measurement.
    let strategy = if job.prepared.decoder.is_some() {
        // A decoder has a new shape at every token, and each shape would be compiled.
        DynamicShapesKernelSpecializationStrategy::kNONE
    } else {
        DynamicShapesKernelSpecializationStrategy::kEAGER
    };
    config.set_dynamic_shapes_kernel_specialization_strategy(strategy);
    let cache = Arc::new(config.create_runtime_cache()?);
    if let Some(bytes) = saved_kernels(&key, job.spec.settings.serving.largest_batch()) {
        // A failure is ignored, because TensorRT-RTX compiles again whatever it cannot read.
        cache.deserialize(&bytes).ok();
    }
    config.set_runtime_cache(Arc::clone(&cache))?;
    let context = engine.create_execution_context_with_config(Rc::new(config))?;
    Ok((context, Kernels { key, label: job.spec.id.0.clone(), cache }))
}

/// Warns of options that have no effect. Also warns if NVIDIA does not support TensorRT-RTX on this
/// GPU, or if full TensorRT is installed and so is more likely to be what the user ships.
pub fn warnings(job: &Job) -> Vec<Warning> {
    let mut warnings = job.spec.unused_options();
    if let Some(caveat) = rtx_caveat(job.gpu.as_ref(), has_full_tensorrt()) {
        warnings.push(WarningCode::OtherCompiler.says(caveat));
    }
    warnings
}
