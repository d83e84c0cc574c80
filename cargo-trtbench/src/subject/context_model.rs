//! `--for ort`: puts a TensorRT engine inside an ONNX file, and proves that file in the kind of session
//! that an application has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use trtbench_graph::accuracy::check_sets;
use trtbench_graph::context_model;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::backend::wheels::{check_rtx_provider, rtx_supports};
use trtbench_protocol::error::{Context, Error, Result, bail, error};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::plain_session::{SessionPlan, SessionTimes};
use trtbench_protocol::request::RunSession;
use trtbench_protocol::spec::{Precision, Source, Spec, Task};
use trtbench_protocol::study::Budget;
use trtbench_protocol::{files, stats};
use trtbench_runtime::client::plan_file::{Header, RTX_MAJOR};
use trtbench_runtime::client::{Access, Client, machine_has_gpu};

use super::accuracy::part_folder;
use crate::store::{CONTEXT_FILE, ContextSession};

/// The major version of full TensorRT that ONNX Runtime's own provider links.
const PROVIDER_MAJOR: i32 = 10;
/// The number of fresh processes that time each set of options.
const PROCESSES: usize = 3;
const TIME_IN_PROCESS: Duration = Duration::from_millis(600);
/// The option that names the folder in which TensorRT-RTX keeps its compiled kernels.
const KERNEL_CACHE_OPTION: &str = "nv_runtime_cache_path";

type Options = BTreeMap<String, String>;

/// Fails, before any long work, if a benchmark cannot give a context model or this machine cannot check one.
pub fn require_support(client: &Client, spec: &Spec) -> Result<()> {
    if matches!(spec.settings.source, Some(Source::Engine(_))) {
        bail!("`--for ort` needs the model's inputs and outputs"; "name the ONNX file with --model");
    }
    if spec.settings.accuracy.task == Some(Task::Generation) {
        bail!("`--for ort` cannot check a decoder's tokens"; "leave `--for ort` or `--task generation` out");
    }
    match spec.backend {
        Some(Backend::TensorRt) if cfg!(feature = "tensorrt") => Err(no_provider(11)),
        Some(Backend::TensorRt | Backend::OrtTensorRtRtx) => {
            if machine_has_gpu() && spec.settings.build.target_gpus.is_empty() {
                check_rtx_provider(client.gpu().ok())?;
                client.locate(&client.own, Backend::OrtTensorRtRtx)?.libraries?;
                let gpu = client.gpu()?;
                if spec.backend == Some(Backend::OrtTensorRtRtx) && !rtx_supports(gpu) {
                    bail!(
                        "NVIDIA does not support `ort-tensorrt-rtx` on the {}, and there it refuses the context models that it writes", gpu.name;
                        "pass `--backend tensorrt`, which needs a plugin with the cargo feature `tensorrt-rtx`, or `--backend tensorrt-py`"
                    );
                }
            }
            Ok(())
        }
        // Only its plan shows which TensorRT it has.
        Some(Backend::TensorRtPy) | None => Ok(()),
        Some(other) => bail!(
            "`--for ort` needs a TensorRT engine, and `{other}` gives none";
            "on a machine with a GPU, run `cargo trtbench setup ort-tensorrt-rtx` and pass `--backend ort-tensorrt-rtx`"
        ),
    }
}

fn no_provider(major: i32) -> Error {
    error!(
        "no provider of ONNX Runtime loads the plans of TensorRT {major}";
        "pass `--backend ort-tensorrt-rtx`, or `--backend tensorrt-py` with TensorRT {PROVIDER_MAJOR}"
    )
}

/// An ONNX file with an engine inside, in a temporary folder.
pub struct ContextModel {
    pub path: PathBuf,
    /// The backend whose provider loads the file.
    pub backend: Backend,
    folder: TempDir,
}

impl ContextModel {
    pub fn new(job: &BuiltJob) -> Result<Self> {
        let folder = part_folder()?;
        if job.spec.backend == Some(Backend::OrtTensorRtRtx) {
            let Some(path) = job.built.context_model.clone() else {
                bail!("the provider wrote no single ONNX file with this engine"; "name an ordinary model of under 1.5 GB");
            };
            return Ok(Self { path, backend: Backend::OrtTensorRtRtx, folder });
        }
        let backend = match Header::read(&job.built.path)?.built_by.major() {
            RTX_MAJOR => Backend::OrtTensorRtRtx,
            PROVIDER_MAJOR => Backend::OrtTensorRt,
            other => return Err(no_provider(other)),
        };
        let path = folder.path().join(CONTEXT_FILE);
        context_model::write(job, backend.provider().unwrap_or_default(), &path)?;
        Ok(Self { path, backend, folder })
    }

    /// Loads the file in fresh plain sessions, checks its outputs, and finds the provider's fastest options.
    /// The original model is timed in turn with them, on the CUDA provider.
    pub fn try_in_session(&self, client: &Client, job: &BuiltJob) -> Result<ContextSession> {
        let _lock = client.lock(job.clock, Access::Exclusive)?;
        let candidates = self.candidates(job);
        // This pass also fills the cache of kernels. Only the first candidate has to work.
        self.check_outputs(client, job, &candidates[0])
            .context("the engine does not work in a plain session of ONNX Runtime")?;
        let mut trials = vec![(&candidates[0], Vec::new())];
        for options in &candidates[1..] {
            if self.check_outputs(client, job, options).is_ok() {
                trials.push((options, Vec::new()));
            }
        }

        let original_plan = plan(job, &job.prepared.source.path, Backend::OrtCuda);
        let mut original: Result<Vec<SessionTimes>> = Ok(Vec::new());
        for _ in 0..PROCESSES {
            for (options, times) in &mut trials {
                times.push(run(client, job, self.plan(job, options))?);
            }
            original = original.and_then(|mut times| {
                times.push(run(client, job, original_plan.clone())?);
                Ok(times)
            });
        }
        client.options.check_interrupt()?;

        let times: Vec<&[SessionTimes]> = trials.iter().map(|(_, times)| &times[..]).collect();
        let (options, times) = &trials[fastest(&times)];
        let mut options: Vec<String> =
            options.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if self.backend == Backend::OrtTensorRtRtx {
            options.push(format!("{KERNEL_CACHE_OPTION}=kernels"));
        }
        Ok(ContextSession {
            provider: self.backend.provider().unwrap_or_default().to_owned(),
            options,
            variables: variable(job)
                .map(|(name, value)| format!("{name}={value}"))
                .into_iter()
                .collect(),
            outputs_checked: job.prepared.reference.is_some(),
            times: typical(times),
            original: original.as_deref().ok().map(typical),
            original_error: original.err().map(|error| error.message_and_help()),
        })
    }

    /// The sets of provider options to try, the plainest first.
    fn candidates(&self, job: &BuiltJob) -> Vec<Options> {
        // ONNX Runtime's own provider replays a graph only on bound buffers, which a plain call lacks.
        if self.backend != Backend::OrtTensorRtRtx {
            return vec![Options::new()];
        }
        let with_graph = |value: &str| Options::from([("enable_cuda_graph".into(), value.into())]);
        let mut candidates = vec![with_graph("0")];
        if job.prepared.signature.data_dependent.is_none() {
            candidates.push(with_graph("1"));
        }
        candidates
    }

    fn plan(&self, job: &BuiltJob, options: &Options) -> SessionPlan {
        let mut options = options.clone();
        if self.backend == Backend::OrtTensorRtRtx {
            let kernels = self.folder.path().join("kernels");
            options.insert(KERNEL_CACHE_OPTION.to_owned(), kernels.display().to_string());
        }
        SessionPlan { options, ..plan(job, &self.path, self.backend) }
    }

    fn check_outputs(&self, client: &Client, job: &BuiltJob, options: &Options) -> Result<()> {
        let outputs = part_folder()?;
        let plan = SessionPlan { outputs: Some(outputs.path().into()), ..self.plan(job, options) };
        run(client, job, plan)?;
        if job.prepared.reference.is_none() {
            return Ok(());
        }
        let sets: Vec<usize> = (0..job.prepared.inputs.count).collect();
        let accuracy = check_sets(job, outputs.path(), &sets)?;
        if Budget::default().used(&accuracy) > 1.0 {
            bail!(
                "its outputs are over the tolerance";
                "find the cause with `cargo trtbench diagnose`, or let `cargo trtbench tune --for ort` choose the precision"
            );
        }
        Ok(())
    }

    /// The folder with the provider's libraries, which an application must have on its library path.
    pub fn library_folder(&self, client: &Client) -> Option<PathBuf> {
        let libraries = client.locate(&client.own, self.backend).ok()?.libraries.ok()?;
        let is_tensorrt = |library: &&PathBuf| {
            let name = files::name(library);
            name.starts_with("libtensorrt_rtx") || name.starts_with("libnvinfer")
        };
        Some(files::folder_of(libraries.iter().find(is_tensorrt)?).to_owned())
    }
}

/// A session of `model` with no options, on the job's inputs.
fn plan(job: &BuiltJob, model: &Path, backend: Backend) -> SessionPlan {
    SessionPlan {
        model: model.to_owned(),
        backend,
        options: Options::new(),
        gpu: job.gpu.clone(),
        inputs: job.prepared.inputs.folder.clone(),
        sets: job.prepared.inputs.count,
        outputs: None,
        duration: TIME_IN_PROCESS,
    }
}

/// The environment variable without which the job's engine does not load, or computes in TF32.
pub fn variable(job: &BuiltJob) -> Option<(&'static str, &'static str)> {
    (job.precision() == Precision::Fp32).then_some(("NVIDIA_TF32_OVERRIDE", "0"))
}

fn run(client: &Client, job: &BuiltJob, plan: SessionPlan) -> Result<SessionTimes> {
    let mut program = client.program(&client.own, Some(plan.backend))?;
    // The original runs with the CUDA provider's defaults, which allow TF32.
    if plan.backend != Backend::OrtCuda {
        program.env.extend(variable(job).map(|(name, value)| (name.into(), value.into())));
    }
    client.ask(&program, &job.spec.id.0, RunSession(plan))
}

/// The index of the fastest candidate. A later one wins only if every process of it beats every process
/// of the best so far, so that noise chooses no option.
fn fastest(candidates: &[&[SessionTimes]]) -> usize {
    let mut best = 0;
    for (index, processes) in candidates.iter().enumerate() {
        let beats_best =
            |own: &SessionTimes| candidates[best].iter().all(|other| own.call_ns < other.call_ns);
        if processes.iter().all(beats_best) {
            best = index;
        }
    }
    best
}

/// The medians over some processes.
fn typical(processes: &[SessionTimes]) -> SessionTimes {
    let median = |read: fn(&SessionTimes) -> f64| {
        stats::median(processes.iter().map(read)).unwrap_or(f64::NAN)
    };
    SessionTimes {
        call_ns: median(|times| times.call_ns),
        first_result_ns: median(|times| times.first_result_ns),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_must_win_in_every_process() {
        let times =
            |calls: [f64; 3]| calls.map(|call_ns| SessionTimes { call_ns, first_result_ns: 1.0 });
        let plain = times([590.0, 600.0, 585.0]);
        assert_eq!(fastest(&[&plain, &times([445.0, 450.0, 584.0])]), 1);
        assert_eq!(fastest(&[&plain, &times([445.0, 450.0, 586.0])]), 0);
        assert_eq!(fastest(&[&plain]), 0);
    }
}
