//! Checks a job before its engine is built, for things that the GPU or TensorRT cannot handle.

use std::collections::HashMap;

use trtbench_graph::onnx::Model;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Dim, Job, PreparedJob};
use trtbench_protocol::tensor::DType;

use crate::backend::plan_file::Version;

/// The highest rank that TensorRT's `nvinfer1::Dims` has room for.
const TENSORRT_MAX_RANK: usize = 8;
/// The input types that TensorRT does not have.
const TYPES_MISSING_IN_TENSORRT: [DType; 5] =
    [DType::Float64, DType::Int16, DType::Uint16, DType::Uint32, DType::Uint64];

/// Fails if the job's precision needs a newer GPU than a target GPU or the GPU in this machine.
pub fn check_gpu(job: &Job) -> Result<()> {
    let precision = job.precision();
    let needed = precision.first_gpu();
    let (needed_major, needed_minor) = needed;
    if job.spec.backend.is_some_and(Backend::opens_plans) {
        for target in &job.spec.settings.build.target_gpus {
            if compute_capability(target).is_some_and(|capability| capability < needed) {
                bail!(
                    "{precision} needs compute capability {needed_major}.{needed_minor}, and the target is {target}";
                    "choose another precision"
                );
            }
        }
    }
    if let Some(gpu) = &job.gpu
        && gpu.compute_capability < needed
    {
        let (major, minor) = gpu.compute_capability;
        bail!(
            "{precision} needs compute capability {needed_major}.{needed_minor}, and the {} has {major}.{minor}", gpu.name;
            "choose another precision"
        );
    }
    Ok(())
}

/// The major and minor compute capability in a target's name, such as `8.6` or `sm_86`.
fn compute_capability(target: &str) -> Option<(u32, u32)> {
    let digits: String = target.chars().filter(char::is_ascii_digit).collect();
    let number: u32 = digits.parse().ok()?;
    Some((number / 10, number % 10))
}

/// Fails if an input has a type or a rank that TensorRT does not support.
pub fn check_tensorrt_inputs(job: &PreparedJob) -> Result<()> {
    let prepared = &job.prepared;
    for (input, shape) in prepared.signature.inputs.iter().zip(&prepared.inputs.shapes.run) {
        let has_bad_type = TYPES_MISSING_IN_TENSORRT.contains(&input.dtype);
        let has_bad_rank = shape.len() > TENSORRT_MAX_RANK || input.dims.is_none();
        if has_bad_type || has_bad_rank {
            bail!(
                "TensorRT cannot take the input `{input}`";
                "export the input with a stated rank of at most {TENSORRT_MAX_RANK}, as float32, float16, int32, int64, uint8 or bool"
            );
        }
    }
    Ok(())
}

/// Fails if this release of TensorRT-RTX is known to stop on the graph with an internal error.
pub fn check_rtx_graph(job: &PreparedJob, version: Version) -> Result<()> {
    if version < Version([1, 7, 0, 0]) && job.prepared.signature.int8_convolution {
        bail!(
            "TensorRT-RTX {version} cannot build int8 convolutions";
            "use TensorRT-RTX 1.7 or later, or keep the operator in floats with `--keep-fp32 Conv`"
        );
    }
    Ok(())
}

/// Finds the input axes that must be renamed for TensorRT, each as an input name and an axis index.
///
/// TensorRT assumes that dimensions with the same name are equal, even if the name is a placeholder
/// such as `?`. So an axis needs a new name if an earlier axis has its name, and either their sizes
/// differ or the name is a placeholder. The first axis keeps the name, because TensorRT fails on a
/// name that no axis has.
pub fn unrelated_axes(job: &PreparedJob) -> Result<Vec<(String, usize)>> {
    let prepared = &job.prepared;
    let model = Model::read(&prepared.graph.path)?;
    let mut first_sizes_by_name = HashMap::new();
    let mut unrelated = Vec::new();
    for (input, range) in prepared.signature.inputs.iter().zip(&prepared.inputs.shapes.ranges) {
        let declared = model.graph.input.iter().find(|declared| declared.name == input.name);
        let Some(shape) = declared.and_then(|declared| declared.tensor_type()?.shape.as_ref())
        else {
            continue;
        };
        for (axis, dim) in shape.dim.iter().enumerate() {
            if dim.param.is_empty() {
                continue;
            }
            let sizes = [range.min.get(axis), range.opt.get(axis), range.max.get(axis)];
            let Some(first_sizes) = first_sizes_by_name.get(&dim.param) else {
                first_sizes_by_name.insert(&dim.param, sizes);
                continue;
            };
            let signature_dim = input.dims.as_ref().and_then(|dims| dims.get(axis));
            let is_placeholder = signature_dim == Some(&Dim::Open);
            if is_placeholder || *first_sizes != sizes {
                unrelated.push((input.name.clone(), axis));
            }
        }
    }
    Ok(unrelated)
}
