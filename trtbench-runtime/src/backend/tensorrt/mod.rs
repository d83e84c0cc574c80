//! The `tensorrt` backend: TensorRT-RTX, or TensorRT 11 with the feature `tensorrt`.
#![allow(unsafe_code)]

mod build;
mod engine;
#[cfg(feature = "tensorrt")]
mod enterprise;
mod flavour;
mod layers;
mod library;
mod log;
mod plan;
#[cfg(not(feature = "tensorrt"))]
mod rtx;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use trtbench_protocol::backend::{Backend, Info, Package, Versions};
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::{Clock, GpuInfo};
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::{Built, BuiltJob, Job, PreparedJob, Signature};

use crate::backend::engines;
use crate::backend::interface::{Engine, Implementation};
use crate::backend::libraries::{Search, missing_library};
use crate::gpu::Stream;

/// Runs TensorRT directly, without ONNX Runtime.
pub struct TensorRt;

impl Implementation for TensorRt {
    fn backend(&self) -> Backend {
        Backend::TensorRt
    }

    fn info(&self) -> Info {
        Info { builds_on_gpu: flavour::BUILDS_ON_GPU, ..self.backend().info(Clock::CudaEvents) }
    }

    fn packages(&self, gpu: Option<&GpuInfo>) -> Vec<Package> {
        vec![flavour::package(gpu)]
    }

    fn locate(&self, gpu: Option<&GpuInfo>) -> Result<Vec<PathBuf>> {
        let search = Search::new(&self.packages(gpu));
        let [core_name, parser_name] = flavour::LIBRARIES;
        let core = choose_core(search.all(core_name).collect())
            .ok_or_else(|| missing_library(flavour::SETUP, core_name))?;
        let parser_beside_core =
            search.all(parser_name).find(|parser| parser.parent() == core.parent());
        let parser = parser_beside_core
            .or_else(|| search.first(parser_name))
            .ok_or_else(|| missing_library(flavour::SETUP, parser_name))?;
        Ok(vec![core, parser])
    }

    fn open(&self, gpu: Option<&GpuInfo>) -> Result<Versions> {
        let version = library::open(&self.locate(gpu)?)?;
        Ok([(flavour::NAME.to_lowercase(), version.to_string())].into())
    }

    fn build(&self, job: &PreparedJob) -> Result<Built> {
        let key = || {
            let libraries = self.locate(job.gpu.as_ref())?;
            engines::key(job, &libraries)
        };
        let build_plan = |path: &Path| {
            let libraries = self.locate(job.gpu.as_ref())?;
            let version = library::open(&libraries)?;
            build::build(job, version, path)
        };
        let built = engines::plan(job, key, build_plan)?;
        Ok(Built { warnings: flavour::warnings(job), ..built })
    }

    fn load(&self, job: &BuiltJob, stream: Option<Rc<Stream>>) -> Result<Box<dyn Engine>> {
        let stream = stream.ok_or_else(|| error!("TensorRT needs a GPU to run an engine"))?;
        let versions = self.open(job.gpu.as_ref())?;
        Ok(Box::new(engine::TrtEngine::new(job, stream, versions)?))
    }

    fn inspect(&self, path: &Path, job: &Job) -> Result<Signature> {
        let libraries = self.locate(job.gpu.as_ref())?;
        let key = Key::new("plans")
            .field("plan", &Digest::of_file(path)?)
            .field("library", &Digest::of_file(&libraries[0])?)
            .field("gpu", &job.gpu.as_ref().map(|gpu| &gpu.name));
        let entry = key.get_or_create(&job.spec.settings.name, |_| {
            library::open(&libraries)?;
            let engine = plan::load(path, job)?;
            plan::signature(&engine)
        })?;
        Ok(entry.meta)
    }
}

/// Chooses the first core library that is recent enough, or else the first of all.
fn choose_core(cores: Vec<PathBuf>) -> Option<PathBuf> {
    // A library must be loaded to learn its version, so that is done only if there is a choice. A
    // library that is too old is refused later, when it is opened.
    if cores.len() > 1 {
        for core in &cores {
            if library::version_of(core).is_ok_and(|version| version >= flavour::OLDEST) {
                return Some(core.clone());
            }
        }
    }
    cores.into_iter().next()
}
