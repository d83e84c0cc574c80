//! The steps before a measurement, each in a fresh worker: prepare, and build.

use std::sync::Arc;

use trtbench_protocol::backend::wheels;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, ErrorCode, Result, bail};
use trtbench_protocol::job::{Built, BuiltJob, Job, Prepared, PreparedJob, Reference, Runnable};
use trtbench_protocol::request::{Build, Inspect, Prepare, Spool};
use trtbench_protocol::spec::{DataFile, Precision, Settings, Source, Spec};
use trtbench_protocol::warning::Warning;

use super::{Access, Benchmark, Client, Placement, Program, machine_has_gpu};

/// Where CUDA's toolkit has CUPTI, if that is not beside its other libraries.
const TOOLKIT_CUPTI: &str = "/usr/local/cuda/extras/CUPTI/lib64";

/// Gives the reference for a job's input sets, in place of the original ONNX model.
pub type ReferenceSource = Arc<dyn Fn(&Client, &PreparedJob) -> Result<Reference> + Send + Sync>;

/// Builds a job's engine with the help of a worker, or finds it in the cache.
pub type Builder<'a> = &'a dyn Fn(&Program, &PreparedJob) -> Result<Built>;

/// A benchmark that can be measured.
#[derive(Clone)]
pub struct Ready {
    pub job: Runnable,
    /// The worker that loads it.
    pub program: Program,
    /// The worker that has its body.
    pub body: Program,
    pub reference_source: Option<ReferenceSource>,
}

impl Ready {
    /// `None` for a closure with no model.
    pub fn prepared(&self) -> Option<&Prepared> {
        self.job.engine().map(|job| &job.prepared)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.job.engine().into_iter().flat_map(BuiltJob::warnings)
    }

    /// The same for another job, such as one with other input sets.
    #[must_use]
    pub fn with(&self, job: BuiltJob) -> Self {
        Self { job: Runnable::WithEngine(Box::new(job)), ..self.clone() }
    }
}

impl Client {
    /// Prepares and builds. With `to_run`, a GPU is required even where the build needs none.
    pub fn build(&self, benchmark: &Benchmark, to_run: bool) -> Result<Ready> {
        self.build_with(benchmark, to_run, &|program, job| {
            self.ask(program, &job.spec.id.0, Build(job.clone()))
        })
    }

    /// The same for a backend whose worker keeps no cache.
    pub fn build_with(
        &self,
        benchmark: &Benchmark,
        to_run: bool,
        builder: Builder,
    ) -> Result<Ready> {
        let Benchmark { spec, placement: Placement { host, body, clock } } = benchmark;
        let info = spec.backend.and_then(|backend| host.backend(backend));
        let builds_on_gpu = info.is_some_and(|info| info.builds_on_gpu);
        if *clock == Clock::CudaEvents && (to_run || builds_on_gpu) {
            self.gpu().map_err(|error| without_cpu_advice(error, spec))?;
        }
        let (mut program, body) = (self.program(host, spec.backend)?, body.program.clone());
        if spec.precision == Some(Precision::Fp32) {
            // This reaches the libraries that have no option for it, such as ONNX Runtime's TensorRT.
            program.env.push(("NVIDIA_TF32_OVERRIDE".into(), "0".into()));
        }
        let mut job = Job { spec: spec.clone(), clock: *clock, gpu: self.gpu_for(*clock) };
        if spec.settings.subject.is_app() && machine_has_gpu() {
            job.gpu = self.gpu().ok().cloned();
            program.library_folders.extend(wheels::cupti(job.gpu.as_ref()).installed());
            program.library_folders.push(TOOLKIT_CUPTI.into());
        }
        let job = match &spec.settings.source {
            None => Runnable::WithoutModel(Box::new(job)),
            Some(source) => {
                let access = if builds_on_gpu { Access::Exclusive } else { Access::Shared };
                let build = |job| {
                    self.build_engine(
                        self.prepare(job, source, &program, &body)?,
                        &program,
                        access,
                        builder,
                    )
                };
                #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
                let build = |job| super::fp32_fallback::build(job, build);
                Runnable::WithEngine(Box::new(build(job)?))
            }
        };
        Ok(Ready { job, program, body, reference_source: None })
    }

    fn prepare(
        &self,
        mut job: Job,
        source: &Source,
        program: &Program,
        body: &Program,
    ) -> Result<PreparedJob> {
        let (_lock, label) = (self.lock(job.clock, Access::Shared)?, job.spec.id.to_string());
        let is_calibrated = job.precision().is_quantised();
        let Settings { conversion, function, .. } = &mut job.spec.settings;
        if is_calibrated && conversion.from_body && conversion.calibration.is_empty() {
            let path = self.ask(body, &label, Spool(function.clone().unwrap_or_default()))?;
            conversion.calibration.push(DataFile { name: None, path });
        }
        let inspected = match source {
            Source::Engine(_) | Source::Described(_) => {
                Some(self.ask(program, &label, Inspect(job.clone()))?)
            }
            Source::Model(_) => None,
            Source::Named(_) | Source::Framework { .. } => {
                bail!("this model must be exported first, which `cargo bench` does not do"; "run `cargo trtbench`, or name an ONNX file")
            }
        };
        let prepared = self.ask(&self.own.program, &label, Prepare(job.clone(), inspected))?;
        Ok(PreparedJob { job, prepared })
    }

    fn build_engine(
        &self,
        job: PreparedJob,
        program: &Program,
        access: Access,
        builder: Builder,
    ) -> Result<BuiltJob> {
        let _lock = self.lock(job.clock, access)?;
        let mut built = builder(program, &job)?;
        // What is reported and exported is the converted graph, not what stands in for it.
        if let Some(graph) = &job.prepared.emulates {
            (built.path, built.side_files) = (graph.path.clone(), graph.side_files.clone());
            (built.engine.path, built.engine.bytes) = (Some(graph.path.clone()), graph.bytes);
        }
        Ok(BuiltJob { job, built })
    }
}

/// `--backend ort-cpu` is no way out for a benchmark that has no graph.
fn without_cpu_advice(error: Error, spec: &Spec) -> Error {
    match spec.settings.source {
        _ if error.code() != ErrorCode::NoGpu => error,
        None => error.with_help("`b.iter` with no `model` times a CUDA stream; run it on a GPU, or time the code with `b.app`"),
        Some(Source::Engine(_)) => error.with_help("a TensorRT plan runs on an NVIDIA GPU only; check `nvidia-smi`"),
        Some(_) => error,
    }
}
