//! [`Client`], which sends requests to fresh workers, finds the GPU and the backends' libraries, and
//! locks devices.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde::de::DeserializeOwned;
use trtbench_protocol::backend::{Backend, Info, Located, Versions};
use trtbench_protocol::device::{Clock, GpuInfo};
use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use trtbench_protocol::job::Job;
use trtbench_protocol::request::{Ask, Locate, Open, Probe};

use super::options::{Notice, Options};
use super::process::{POLL_INTERVAL, Process, Program, Worker};
use crate::backend;
use crate::gpu::{Access, DeviceLock};

/// The label of the workers whose request does not belong to a particular benchmark.
pub const GENERAL_LABEL: &str = "general";

/// A program that can act as a worker, with the backends that it has.
#[derive(Debug)]
pub struct Host {
    pub program: Program,
    pub backends: Vec<Info>,
}

impl Host {
    /// Describes a backend, or returns `None` if the program does not have it.
    pub fn backend(&self, backend: Backend) -> Option<&Info> {
        self.backends.iter().find(|info| info.name == backend.name())
    }
}

/// Starts workers, and remembers what they found out about this machine.
pub struct Client {
    pub options: Options,
    /// The running program itself, which does the steps that need no bench binary.
    pub own: Arc<Host>,
    gpu: OnceLock<Result<ProbedGpu>>,
    /// The libraries that each program has found for each backend.
    located: Mutex<HashMap<(Program, Backend), Located>>,
}

/// The chosen GPU, and the worker that described it.
struct ProbedGpu {
    info: GpuInfo,
    /// This worker keeps the driver initialised while it lives, so every later process starts CUDA
    /// quickly and in the same time. The worker holds no CUDA context.
    _worker: Process,
}

impl Client {
    pub fn new(options: Options) -> Result<Self> {
        let backends = backend::all().iter().map(|backend| backend.info()).collect();
        let own = Arc::new(Host { program: Program::current()?, backends });
        Ok(Self { options, own, gpu: OnceLock::new(), located: Mutex::default() })
    }

    /// Sends one request to a fresh worker, and returns the answer.
    pub fn ask<A: Ask>(&self, program: &Program, label: &str, request: A) -> Result<A::Answer> {
        let mut worker = Worker::start(program, label, &self.options)?;
        worker.ask(request, self.options.build_timeout())
    }

    /// Like [`ask`](Self::ask), for a request that only the Python worker knows.
    pub fn ask_python<T: DeserializeOwned>(
        &self,
        program: &Program,
        label: &str,
        request: &impl serde::Serialize,
    ) -> Result<T> {
        let mut worker = Worker::start(program, label, &self.options)?;
        worker.ask_untyped(request, self.options.build_timeout())
    }

    /// Describes the chosen GPU. A worker queries the driver, so this process never starts CUDA.
    pub fn gpu(&self) -> Result<&GpuInfo> {
        match self.gpu.get_or_init(|| self.probe_gpu()) {
            Ok(gpu) => Ok(&gpu.info),
            Err(error) => Err(error.clone()),
        }
    }

    fn probe_gpu(&self) -> Result<ProbedGpu> {
        let mut worker = Worker::start(&self.own.program, GENERAL_LABEL, &self.options)?;
        let info = worker.ask(Probe(self.options.device), self.options.build_timeout())?;
        Ok(ProbedGpu { info, _worker: worker.into_process() })
    }

    /// The GPU, if any step has needed it so far.
    pub fn used_gpu(&self) -> Option<&GpuInfo> {
        let gpu = self.gpu.get()?.as_ref().ok()?;
        Some(&gpu.info)
    }

    /// The GPU that `clock` times. Returns `None` for the wall clock, or if there is no GPU.
    pub(super) fn gpu_for(&self, clock: Clock) -> Option<GpuInfo> {
        if clock == Clock::CudaEvents { self.gpu().ok().cloned() } else { None }
    }

    /// Finds a backend's libraries without opening them.
    pub fn locate(&self, host: &Host, backend: Backend) -> Result<Located> {
        let info = host.backend(backend).ok_or_else(|| backend.absent())?;
        let gpu = self.gpu_for(info.clock);
        let key = (host.program.clone(), backend);
        let mut known = self.located.lock().unwrap_or_else(PoisonError::into_inner);
        // A failed search is repeated, because the libraries may have been installed in between.
        if let Some(located) = known.get(&key)
            && located.libraries.is_ok()
        {
            return Ok(located.clone());
        }
        let located = self.ask(&host.program, GENERAL_LABEL, Locate { backend, gpu })?;
        known.insert(key, located.clone());
        Ok(located)
    }

    /// Opens a backend's libraries in a worker, and returns their versions.
    pub fn open(&self, host: &Host, backend: Backend) -> Result<Versions> {
        let gpu = host.backend(backend).and_then(|info| self.gpu_for(info.clock));
        let program = self.program(host, Some(backend))?;
        self.ask(&program, GENERAL_LABEL, Open { backend, gpu })
    }

    /// The host's program, set up to see only the chosen GPU and to find a backend's libraries.
    pub fn program(&self, host: &Host, backend: Option<Backend>) -> Result<Program> {
        let mut program = host.program.clone();
        if let Some(backend) = backend {
            let Located { packages, libraries } = self.locate(host, backend)?;
            for library in libraries? {
                program.library_folders.push(files::folder_of(&library).to_owned());
            }
            let installed = packages.iter().filter_map(|package| package.installed());
            program.library_folders.extend(installed);
        }
        if self.options.device > 0 {
            let device = visible_device(self.options.device);
            program.env.push(("CUDA_VISIBLE_DEVICES".into(), device.into()));
        }
        Ok(program)
    }

    /// Waits until a job has its devices to itself. An application may use both the GPU and the CPU.
    pub fn lock_to_measure(&self, job: &Job) -> Result<Vec<DeviceLock>> {
        let mut locks = Vec::new();
        if job.clock == Clock::Wall && job.gpu.is_some() {
            locks.push(self.lock(Clock::CudaEvents, Access::Exclusive)?);
        }
        locks.push(self.lock(job.clock, Access::Exclusive)?);
        Ok(locks)
    }

    /// Waits for the lock on the device that `clock` times.
    pub fn lock(&self, clock: Clock, access: Access) -> Result<DeviceLock> {
        let gpu = self.gpu_for(clock);
        let device = gpu.as_ref().map_or("CPU", |gpu| &gpu.name);
        let mut has_notified = false;
        DeviceLock::acquire(gpu.as_ref(), access, || {
            if !has_notified {
                has_notified = true;
                (self.options.observer)(Notice::Waiting { device });
            }
            std::thread::sleep(POLL_INTERVAL);
            self.options.check_interrupt()
        })
    }
}

/// The value of `CUDA_VISIBLE_DEVICES` that selects the GPU at `index` among those visible now.
fn visible_device(index: usize) -> String {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    match visible.split(',').nth(index) {
        Some(device) => device.to_owned(),
        None => index.to_string(),
    }
}
