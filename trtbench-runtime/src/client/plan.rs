//! Turns what a bench binary declares into benchmarks, and chooses a backend and a worker for each.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::request::{Declare, List};
use trtbench_protocol::spec::{BenchId, Declared, Source, Spec, Task};

use super::process::{Program, Worker};
use super::workers::{Client, GENERAL_LABEL, Host};
use crate::gpu::machine_has_gpu;

/// The workers that run a benchmark, and the clock that times it.
#[derive(Clone)]
pub struct Placement {
    /// The program that builds and measures the benchmark.
    pub host: Arc<Host>,
    /// The program that has the benchmark's body.
    pub body: Arc<Host>,
    pub clock: Clock,
}

/// A benchmark that is ready to be built.
#[derive(Clone)]
pub struct Benchmark {
    pub spec: Spec,
    pub placement: Placement,
}

/// One combination of a declaration's lists. A combination that cannot run is still listed, and
/// fails when it is run.
#[derive(Clone)]
pub struct Planned {
    pub spec: Spec,
    pub placement: Result<Placement>,
}

impl Planned {
    /// Returns the benchmark, or the reason why it cannot run.
    pub fn benchmark(&self) -> Result<Benchmark> {
        Ok(Benchmark { spec: self.spec.clone(), placement: self.placement.clone()? })
    }
}

impl Client {
    /// Starts a program to learn which backends it has.
    pub fn host(&self, program: Program) -> Result<Arc<Host>> {
        let mut worker = Worker::start(&program, GENERAL_LABEL, &self.options)?;
        let backends = worker.hello()?.backends.clone();
        Ok(Arc::new(Host { program, backends }))
    }

    /// Asks a bench binary for its declarations. Their relative paths are not resolved yet.
    pub fn declarations(&self, program: &Program) -> Result<Vec<Declared>> {
        let timeout = self.options.run_timeout();
        let mut worker = Worker::start(program, GENERAL_LABEL, &self.options)?;
        let mut declarations: Vec<Declared> = worker.ask(List, timeout)?;
        for declared in &mut declarations {
            let function = declared.declaration.settings.function.clone().unwrap_or_default();
            match worker.ask(Declare(function), timeout) {
                Ok(from_body) => *declared = from_body,
                // A body that crashes or hangs fails its own benchmarks only.
                Err(error) => {
                    self.options.check_interrupt()?;
                    declared.fault = Some(error);
                    worker = Worker::start(program, GENERAL_LABEL, &self.options)?;
                }
            }
        }
        give_failed_combinations_their_subject(&mut declarations);
        Ok(declarations)
    }

    /// Chooses the backend for a model that names none: the best one that `hosts` can use here.
    pub fn default_backend(&self, hosts: &[Arc<Host>]) -> Result<Backend> {
        if !machine_has_gpu() {
            return Ok(Backend::OrtCpu);
        }
        self.gpu()?;
        let mut causes = Vec::new();
        for backend in Backend::GPU_DEFAULTS {
            let host = hosts
                .iter()
                .find(|host| host.backend(backend).is_some())
                .ok_or_else(|| backend.absent());
            match host.and_then(|host| self.locate(host, backend)?.libraries) {
                Ok(_) => return Ok(backend),
                Err(error) => causes.push(error.message().to_owned()),
            }
        }
        bail!(
            "this machine has a GPU, but no GPU backend is ready: {}", causes.join("; ");
            "run `cargo trtbench setup` (if TensorRT is not compiled in, `setup ort-cuda`), or pass `--backend {}` to measure on the CPU", Backend::OrtCpu
        )
    }

    /// Expands a declaration into benchmarks, and resolves its relative paths against `base`.
    ///
    /// The first of `hosts` has the benchmarks' body. Each benchmark runs in the first host that
    /// has its backend.
    pub fn plan(
        &self,
        mut declared: Declared,
        base: &Path,
        hosts: &[Arc<Host>],
    ) -> Result<Vec<Planned>> {
        let settings = &mut declared.declaration.settings;
        for path in settings.paths_mut() {
            *path = base.join(&path);
        }
        // The user's own code can run only in the bench binary.
        let hosts = if settings.subject.is_users_code() { &hosts[..1] } else { hosts };
        #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
        let recipe = trtbench_graph::recipe::Recipe::declared(&mut declared, base);
        if declared.declaration.backends.is_empty() {
            let chosen = match declared.declaration.settings.source {
                None | Some(Source::Engine(_)) => Ok(Backend::TensorRt),
                Some(_) => self.default_backend(hosts),
            };
            let backend = declared.record(chosen).unwrap_or(Backend::TensorRt);
            declared.declaration.backends.push(backend);
        }
        declared.record(declared.declaration.check_batch_against_shapes());
        declared.record(declared.declaration.check_arguments_against_sizes());

        let place = |spec: &mut Spec| {
            if let Some(fault) = &declared.fault {
                return Err(fault.clone());
            }
            #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
            if let Some(recipe) = &recipe {
                recipe.apply(spec)?;
            }
            placement(spec, hosts)
        };
        let mut planned = Vec::new();
        for mut spec in declared.declaration.expand()? {
            let placement = place(&mut spec);
            planned.push(Planned { spec, placement });
        }
        Ok(planned)
    }
}

/// A body that fails for some arguments may not get as far as saying what it times. Those
/// combinations take the subject that all sound ones have, so that they keep their ids and a filter
/// such as `embed/app` does not leave their failures out.
fn give_failed_combinations_their_subject(declarations: &mut [Declared]) {
    let same_name =
        |a: &Declared, b: &Declared| a.declaration.settings.name == b.declaration.settings.name;
    for combinations in declarations.chunk_by_mut(same_name) {
        let sound = combinations.iter().filter(|declared| declared.fault.is_none());
        let mut subjects = sound.map(|declared| declared.declaration.settings.subject);
        let Some(subject) = subjects.next() else { continue };
        if subjects.any(|other| other.is_app() != subject.is_app()) {
            continue;
        }
        for Declared { declaration, fault } in combinations {
            let settings = &mut declaration.settings;
            if fault.is_some()
                && !settings.arguments.is_empty()
                && !settings.subject.is_users_code()
            {
                settings.subject = subject;
            }
        }
    }
}

/// Chooses the host and the clock for a benchmark.
fn placement(spec: &Spec, hosts: &[Arc<Host>]) -> Result<Placement> {
    let body = &hosts[0];
    let (host, clock) = match spec.backend {
        None if spec.settings.subject.has_own_streams() => (body, Clock::Wall),
        None => (body, Clock::CudaEvents),
        Some(backend) => {
            let mut able =
                hosts.iter().filter_map(|host| Some((host, host.backend(backend)?.clock)));
            // The last host is the plugin. A bench binary of an earlier release feeds a decoder otherwise.
            let generates = spec.settings.accuracy.task == Some(Task::Generation);
            let chosen = if generates { able.next_back() } else { able.next() };
            chosen.ok_or_else(|| backend.absent())?
        }
    };
    Ok(Placement { host: Arc::clone(host), body: Arc::clone(body), clock })
}

/// Refuses two benchmarks with the same key. Each item is the id to report and the key to compare.
pub fn refuse_duplicates<'a>(
    benchmarks: impl IntoIterator<Item = (&'a BenchId, impl Hash + Eq)>,
) -> Result<()> {
    let mut seen = HashSet::new();
    for (id, key) in benchmarks {
        if !seen.insert(key) {
            bail!(
                "two benchmarks have the id `{id}`";
                "give one another `name`, or leave the repeated value out of its list"
            );
        }
    }
    Ok(())
}
