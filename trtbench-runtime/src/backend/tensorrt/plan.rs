//! Loads a TensorRT plan, and reads its inputs, outputs and optimisation profiles.

use std::ffi::CString;
use std::path::Path;

use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::job::{Dim, Input, Job, Range, Signature, Usage};
use trtbench_protocol::tensor::{DType, Shape};
use trtx::trtx_sys::Dims64;
use trtx::trtx_sys::nvinfer1::ICudaEngine;
use trtx::{CudaEngine, DataType, OptProfileSelector, Runtime, TensorFormat};

use super::log::{self, reasons};
use super::{flavour, library};
use crate::backend::plan_file::Header;

/// Deserialises the plan at `path`. TensorRT must already be open.
pub fn load(path: &Path, job: &Job) -> Result<CudaEngine<'static>> {
    let header = Header::read(path)?;
    header.check_gpu(path, job.gpu.as_ref())?;
    let file = files::open(path, "the engine")?;
    // SAFETY: The cache never changes a file in place, so the mapped bytes stay the same. If a
    // user's own plan is overwritten during this call, the fault is confined to this worker process.
    let mapped = unsafe { memmap2::MmapOptions::new().populate().map(file.file()) }
        .context(format_args!("cannot read `{}`", path.display()))?;
    let plan = mapped.get(header.offset..).unwrap_or_default();

    let version = library::version()?;
    let machine = describe_machine(job.gpu.as_ref());
    let refused = |error: trtx::Error| {
        error!(
            "`{}`, built by version {}, does not load in {} {version} on {machine}: {}",
            path.display(), header.built_by, flavour::NAME, reasons(error);
            "a plan suits one version and kind of GPU; build it again here, or install that version for Python and pass `--backend tensorrt-py`, which also has --allow-host-code"
        )
    };
    library::load_plugins(&job.spec.settings.build.plugins)?;
    let runtime = Runtime::new(log::logger()?).map_err(refused)?;
    // The runtime must outlive the engine. Leaking it is harmless, because a worker process ends
    // when it is done with its engine.
    let runtime = Box::leak(Box::new(runtime));
    runtime.deserialize_cuda_engine(plan).map_err(refused)
}

fn describe_machine(gpu: Option<&GpuInfo>) -> String {
    match gpu {
        Some(GpuInfo { name, compute_capability: (major, minor), .. }) => {
            format!("the {name} (compute capability {major}.{minor})")
        }
        None => "a machine with no GPU".to_owned(),
    }
}

/// The element type of an input or output. Fails unless the tensor is in plain row-major order.
pub fn dtype(engine: &CudaEngine, name: &str) -> Result<DType> {
    if engine.tensor_format(name)? != TensorFormat::kLINEAR {
        bail!(
            "`{name}` has the layout {}", engine.tensor_format_desc(name)?;
            "build the plan with linear inputs and outputs"
        );
    }
    Ok(match engine.tensor_data_type(name)? {
        DataType::kFLOAT => DType::Float32,
        DataType::kHALF => DType::Float16,
        DataType::kBF16 => DType::Bfloat16,
        DataType::kINT8 => DType::Int8,
        DataType::kUINT8 => DType::Uint8,
        DataType::kINT32 => DType::Int32,
        DataType::kINT64 => DType::Int64,
        DataType::kBOOL => DType::Bool,
        other => bail!(
            "`{name}` has the type {other:?}, which is not supported";
            "cast it inside the model"
        ),
    })
}

/// Converts TensorRT's dimensions to a shape. Returns `None` if the rank or any size is unknown.
pub fn shape(dims: &Dims64) -> Option<Shape> {
    let rank = usize::try_from(dims.nbDims).ok()?;
    let sizes = dims.d.get(..rank)?;
    Shape::from_signed(sizes).ok()
}

/// Reads the engine's inputs, outputs and optimisation profiles.
pub fn signature(engine: &CudaEngine) -> Result<Signature> {
    let outputs = engine.output_tensor_names()?.collect();
    let mut profiles = vec![Vec::new(); engine.nb_optimization_profiles()? as usize];
    let mut inputs = Vec::new();
    for name in engine.input_tensor_names()? {
        let sizes = engine.tensor_shape(&name)?;
        for (index, profile) in (0..).zip(&mut profiles) {
            profile.push(profile_range(engine, &name, &sizes, index)?);
        }
        inputs.push(read_input(engine, name, &sizes)?);
    }
    Ok(Signature { inputs, outputs, profiles, ..Signature::default() })
}

/// Describes the input `name`, whose `sizes` are negative for dynamic dimensions.
fn read_input(engine: &CudaEngine, name: String, sizes: &[i64]) -> Result<Input> {
    let dtype = dtype(engine, &name)?;
    let dims = sizes.iter().map(|&size| usize::try_from(size).map_or(Dim::Open, Dim::Fixed));
    let usage = if engine.is_shape_inference_io(&name)? { Usage::Shape } else { Usage::Data };
    Ok(Input {
        name,
        dtype,
        dims: Some(dims.collect()),
        usage,
        branch: None,
        batch_axis: 0,
        whole_files: false,
    })
}

/// The range of shapes that one optimisation profile allows for the input `name`.
fn profile_range(engine: &CudaEngine, name: &str, sizes: &[i64], profile: i32) -> Result<Range> {
    // An input with no dynamic dimension has the same shape in every profile.
    if let Ok(shape) = Shape::from_signed(sizes) {
        return Ok(Range { min: shape.clone(), opt: shape.clone(), max: shape });
    }
    Ok(Range {
        min: profile_shape(engine, name, profile, OptProfileSelector::kMIN)?,
        opt: profile_shape(engine, name, profile, OptProfileSelector::kOPT)?,
        max: profile_shape(engine, name, profile, OptProfileSelector::kMAX)?,
    })
}

/// Calls TensorRT's `getProfileShape`, which trtx does not wrap.
fn profile_shape(
    engine: &CudaEngine,
    name: &str,
    profile: i32,
    selector: OptProfileSelector,
) -> Result<Shape> {
    const { assert!(size_of::<CudaEngine>() == size_of::<&ICudaEngine>()) };
    let c_name = CString::new(name)?;
    // SAFETY: In the pinned version of trtx, a `CudaEngine` is one non-null pointer to the C++
    // engine, and the assertion above confirms its size.
    let raw_engine = unsafe { *std::ptr::from_ref(engine).cast::<&ICudaEngine>() };
    // SAFETY: The name is a C string that outlives the call.
    let dims = unsafe { raw_engine.getProfileShape(c_name.as_ptr(), profile, selector.into()) };
    shape(&dims).ok_or_else(|| error!("profile {profile} of the plan has no shape for `{name}`"))
}
