//! Prepares a benchmark and builds its engine, each step in a fresh worker.

use std::sync::Arc;

use trtbench_protocol::backend::wheels;
use trtbench_protocol::cache::Key;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, ErrorCode, Result, bail};
use trtbench_protocol::job::{Built, BuiltJob, Job, Prepared, PreparedJob, Reference, Runnable};
use trtbench_protocol::request::{Build, Inspect, Prepare, Spool};
use trtbench_protocol::spec::{DataFile, Precision, Settings, Source, Spec};
use trtbench_protocol::warning::Warning;

use super::plan::{Benchmark, Placement};
use super::process::Program;
use super::workers::Client;
use crate::gpu::{Access, machine_has_gpu};

/// The folder of CUPTI in those CUDA toolkits that do not keep it beside their other libraries.
const TOOLKIT_CUPTI: &str = "/usr/local/cuda/extras/CUPTI/lib64";

/// Computes the reference outputs for a job's input sets, in place of the original ONNX model.
pub type ReferenceSource = Arc<dyn Fn(&Client, &PreparedJob) -> Result<Reference> + Send + Sync>;

/// Builds a job's engine with the help of a worker, or finds it in the cache.
pub type Builder<'a> = &'a dyn Fn(&Program, &PreparedJob) -> Result<Built>;

/// A benchmark that can be measured.
#[derive(Clone)]
pub struct Ready {
    pub job: Runnable,
    /// The program that loads and measures the benchmark.
    pub program: Program,
    /// The program that has the benchmark's body.
    pub body: Program,
    pub reference_source: Option<ReferenceSource>,
}

impl Ready {
    /// The prepared model, or `None` for a benchmark that has no model.
    pub fn prepared(&self) -> Option<&Prepared> {
        self.job.engine().map(|job| &job.prepared)
    }

    /// The warnings from preparing and building.
    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.job.engine().into_iter().flat_map(BuiltJob::warnings)
    }

    /// A copy that runs another job in the same programs, such as a job with other input sets.
    #[must_use]
    pub fn with(&self, job: BuiltJob) -> Self {
        Self { job: Runnable::WithEngine(Box::new(job)), ..self.clone() }
    }
}

impl Client {
    /// Prepares a benchmark and builds its engine. `to_run` says that the engine will also be run,
    /// so a GPU backend needs a GPU even if its build does not.
    pub fn build(&self, benchmark: &Benchmark, to_run: bool) -> Result<Ready> {
        self.build_with(benchmark, to_run, &|program, job| {
            self.ask(program, &job.spec.id.0, Build(job.clone()))
        })
    }

    /// Like [`build`](Self::build), with a `builder` for a backend whose worker keeps no cache.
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
        let mut program = self.program(host, spec.backend)?;
        let body = body.program.clone();
        if spec.precision == Some(Precision::Fp32) {
            // Only the variable turns TF32 off in ONNX Runtime's TensorRT provider, which has no
            // option for that, and in TensorRT-RTX 1.6, which ignores its builder's flag.
            program.env.push(("NVIDIA_TF32_OVERRIDE".into(), "0".into()));
        }
        let overrides = &program.overrides;
        let variables =
            (!overrides.is_empty()).then(|| Key::new("variables").field("all", overrides).digest());
        let gpu = self.gpu_for(*clock);
        let mut job = Job { spec: spec.clone(), clock: *clock, gpu, variables };
        if spec.settings.subject.has_own_streams() && machine_has_gpu() {
            job.gpu = self.gpu().ok().cloned();
        }
        if spec.settings.subject.is_users_code() && job.gpu.is_some() {
            program.library_folders.extend(wheels::cupti(job.gpu.as_ref()).installed());
            program.library_folders.push(TOOLKIT_CUPTI.into());
        }
        let job = match &spec.settings.source {
            None => Runnable::WithoutModel(Box::new(job)),
            Some(source) => {
                let access = if builds_on_gpu { Access::Exclusive } else { Access::Shared };
                let build = |job| {
                    let prepared = self.prepare(job, source, &program, &body)?;
                    self.build_engine(prepared, &program, access, builder)
                };
                #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
                let build = |job| super::fp32_fallback::build(job, build);
                Runnable::WithEngine(Box::new(build(job)?))
            }
        };
        Ok(Ready { job, program, body, reference_source: None })
    }

    /// Makes a job's inputs and reference outputs, and converts its graph.
    fn prepare(
        &self,
        mut job: Job,
        source: &Source,
        program: &Program,
        body: &Program,
    ) -> Result<PreparedJob> {
        let _lock = self.lock(job.clock, Access::Shared)?;
        let label = job.spec.id.to_string();
        let is_calibrated = job.precision().is_quantised();
        let Settings { conversion, function, .. } = &mut job.spec.settings;
        if is_calibrated && conversion.from_body && conversion.calibration.is_empty() {
            // Only the bench binary can produce the calibration samples of its body.
            let path = self.ask(body, &label, Spool(function.clone().unwrap_or_default()))?;
            conversion.calibration.push(DataFile { name: None, path });
        }
        let inspected = match source {
            Source::Engine(_) | Source::Described(_) => {
                Some(self.ask(program, &label, Inspect(job.clone()))?)
            }
            Source::Model(_) => None,
            Source::Named(_) | Source::Framework { .. } => {
                bail!(
                    "this model must be exported first, which `cargo bench` does not do";
                    "run `cargo trtbench`, or name an ONNX file"
                )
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
        #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
        let mut job = job;
        #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
        let mut built = super::attention_fallback::build(&mut job, |job| builder(program, job))?;
        #[cfg(not(any(feature = "ort", feature = "tensorrt-rtx")))]
        let mut built = builder(program, &job)?;
        // Reports and exports show the converted graph, and not the graph that emulates it.
        if let Some(graph) = &job.prepared.emulates {
            built.path = graph.path.clone();
            built.side_files = graph.side_files.clone();
            built.engine.path = Some(graph.path.clone());
            built.engine.bytes = graph.bytes;
        }
        Ok(BuiltJob { job, built })
    }
}

/// Replaces the usual advice for a missing GPU, `--backend ort-cpu`, where a benchmark has no ONNX
/// graph that the CPU could run.
fn without_cpu_advice(error: Error, spec: &Spec) -> Error {
    if error.code() != ErrorCode::NoGpu {
        return error;
    }
    match spec.settings.source {
        None => error.with_help("`b.iter` with no `model` times a CUDA stream; run it on a GPU, or time the code with `b.app`"),
        Some(Source::Engine(_)) => error.with_help("a TensorRT plan runs on an NVIDIA GPU only; check `nvidia-smi`"),
        Some(_) => error,
    }
}
