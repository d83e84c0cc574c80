//! The libraries that run a model. To add a backend, add an entry to the protocol's catalogue, a
//! module here, and a line to [`all`].
#![cfg_attr(
    not(all(feature = "ort", feature = "tensorrt-rtx")),
    allow(dead_code, reason = "each backend uses a part")
)]

#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
pub mod engines;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
pub mod inspector;
mod interface;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod libraries;
#[cfg(feature = "ort")]
mod ort;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
pub mod plan_file;
#[cfg(feature = "tensorrt-rtx")]
mod tensorrt;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::Job;

pub use self::interface::{Binding, Engine, Implementation};
#[cfg(feature = "ort")]
pub use self::ort::{evaluator, run_plain_session};

/// The backends that this binary was compiled with.
pub fn all() -> &'static [&'static dyn Implementation] {
    &[
        #[cfg(feature = "tensorrt-rtx")]
        &tensorrt::TensorRt,
        #[cfg(feature = "ort")]
        &ort::Ort(&ort::TensorRt),
        #[cfg(feature = "ort")]
        &ort::Ort(&ort::TensorRtRtx),
        #[cfg(feature = "ort")]
        &ort::Ort(&ort::Cuda),
        #[cfg(feature = "ort")]
        &ort::Ort(&ort::Cpu),
        #[cfg(feature = "ort")]
        &ort::Ort(&ort::OpenVino),
    ]
}

/// The implementation of `backend`. Fails if this binary was compiled without that backend.
pub fn find(backend: Backend) -> Result<&'static dyn Implementation> {
    let found = all().iter().find(|implementation| implementation.backend() == backend);
    found.copied().ok_or_else(|| backend.absent())
}

/// The implementation of the backend that `job` runs on.
pub fn of(job: &Job) -> Result<&'static dyn Implementation> {
    let spec = &job.spec;
    let backend =
        spec.backend.ok_or_else(|| error!("the benchmark `{}` has no backend", spec.id))?;
    find(backend)
}

/// Always fails, because evaluating a graph needs ONNX Runtime and this binary was compiled without it.
#[cfg(all(not(feature = "ort"), feature = "tensorrt-rtx"))]
pub fn evaluator(
    _: &std::path::Path,
    _: &Job,
    _: trtbench_graph::evaluator::Evaluation,
) -> Result<trtbench_graph::evaluator::Evaluator> {
    Err(Backend::OrtCpu.absent())
}
