//! Drives workers through the steps of a benchmark, for the plugin and for `cargo bench` alike.
//!
//! It is public for the plugin of the same version only. Nothing in here is stable.

#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod fp32_fallback;
mod plan;
mod process;
#[cfg(feature = "ort")]
mod server;
mod session;
mod steps;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

pub use plan::{Benchmark, Placement, Planned, refuse_duplicates};
pub use process::Program;
use serde::de::DeserializeOwned;
#[cfg(feature = "ort")]
pub use server::Server;
pub use session::{Effort, Session};
pub use steps::{Builder, Ready, ReferenceSource};
use trtbench_protocol::backend::{Backend, Info, Located, Versions};
use trtbench_protocol::device::{Clock, GpuInfo};
use trtbench_protocol::error::{ErrorCode, Result, error};
use trtbench_protocol::files;
use trtbench_protocol::job::Job;
use trtbench_protocol::request::{Ask, Locate, Open, Probe};

use self::process::{POLL, Process, Worker};
use crate::backend;
#[cfg(feature = "ort")]
pub use crate::backend::{engines, inspector, plan_file};
pub use crate::gpu::{Access, DeviceLock, Monitor, machine_has_gpu};
#[cfg(feature = "ort")]
pub use crate::measure::timed_layers;
pub use crate::measure::{CARD_WARM_UP, Warmup};

/// The label of workers that serve no one benchmark.
const GENERAL: &str = "general";
/// The start of the name of every log.
pub const LOG_PREFIX: &str = "trtbench-";

/// What the client has to say while it waits.
pub enum Notice<'a> {
    /// A long step says how far it is.
    Progress { label: &'a str, text: &'a str },
    /// Another process is measuring on this device.
    Waiting { device: &'a str },
    /// A worker that has no log has printed a line.
    Printed { line: &'a str },
}

pub struct Options {
    /// Where workers print to. Without a folder, each line goes to the observer.
    pub logs: Option<PathBuf>,
    /// How long a worker may stay silent.
    pub timeout: Option<Duration>,
    /// Which of the visible GPUs to use.
    pub device: usize,
    pub interrupted: Arc<AtomicBool>,
    pub observer: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Options {
    fn log(&self, label: &str) -> Option<PathBuf> {
        // An error names its log, so the next run must not write into it.
        static RUN: LazyLock<String> = LazyLock::new(|| {
            format!("{}-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), std::process::id())
        });
        Some(self.logs.as_ref()?.join(format!(
            "{LOG_PREFIX}{}-{}.log",
            files::safe_name(label),
            *RUN
        )))
    }

    fn run_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(120))
    }

    fn build_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(3600))
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(error!("interrupted").with_code(ErrorCode::Interrupted));
        }
        Ok(())
    }
}

/// A program that can be a worker, with the backends that it has.
#[derive(Debug)]
pub struct Host {
    pub program: Program,
    pub backends: Vec<Info>,
}

impl Host {
    pub fn backend(&self, backend: Backend) -> Option<&Info> {
        self.backends.iter().find(|info| info.name == backend.name())
    }
}

pub struct Client {
    pub options: Options,
    /// This very program, which does the steps that need no bench binary.
    pub own: Arc<Host>,
    /// With the worker that looked. While that lives, the driver stays started, so that every later
    /// process starts it quickly and alike. It has no context.
    gpu: OnceLock<Result<(GpuInfo, Process)>>,
    located: Mutex<HashMap<(Program, Backend), Located>>,
}

impl Client {
    pub fn new(options: Options) -> Result<Self> {
        let backends = backend::all().iter().map(|backend| backend.info()).collect();
        let own = Arc::new(Host { program: Program::current()?, backends });
        Ok(Self { options, own, gpu: OnceLock::new(), located: Mutex::default() })
    }

    /// Asks a fresh worker one thing.
    pub fn ask<A: Ask>(&self, program: &Program, label: &str, request: A) -> Result<A::Answer> {
        Worker::start(program, label, &self.options)?.ask(request, self.options.build_timeout())
    }

    /// The same for a request that only the Python worker knows.
    pub fn ask_python<T: DeserializeOwned>(
        &self,
        program: &Program,
        label: &str,
        request: &impl serde::Serialize,
    ) -> Result<T> {
        Worker::start(program, label, &self.options)?
            .ask_untyped(request, self.options.build_timeout())
    }

    /// The chosen GPU. A worker looks, so that this process never starts CUDA.
    pub fn gpu(&self) -> Result<&GpuInfo> {
        let probe = || {
            let mut worker = Worker::start(&self.own.program, GENERAL, &self.options)?;
            let gpu = worker.ask(Probe(self.options.device), self.options.build_timeout())?;
            Ok((gpu, worker.into_process()))
        };
        self.gpu.get_or_init(probe).as_ref().map(|(gpu, _)| gpu).map_err(Clone::clone)
    }

    /// The GPU, if any step has needed it.
    pub fn used_gpu(&self) -> Option<&GpuInfo> {
        self.gpu.get()?.as_ref().ok().map(|(gpu, _)| gpu)
    }

    fn gpu_for(&self, clock: Clock) -> Option<GpuInfo> {
        (clock == Clock::CudaEvents).then(|| self.gpu().ok().cloned()).flatten()
    }

    pub fn locate(&self, host: &Host, backend: Backend) -> Result<Located> {
        let gpu = self.gpu_for(host.backend(backend).ok_or_else(|| backend.absent())?.clock);
        let key = (host.program.clone(), backend);
        let mut known = self.located.lock().unwrap_or_else(PoisonError::into_inner);
        // What was missing is looked for again, since it may have been installed since.
        if let Some(located) = known.get(&key).filter(|located| located.libraries.is_ok()) {
            return Ok(located.clone());
        }
        let located: Located = self.ask(&host.program, GENERAL, Locate { backend, gpu })?;
        known.insert(key, located.clone());
        Ok(located)
    }

    /// Opens a backend's libraries in a worker.
    pub fn open(&self, host: &Host, backend: Backend) -> Result<Versions> {
        let gpu = host.backend(backend).and_then(|info| self.gpu_for(info.clock));
        self.ask(&self.program(host, Some(backend))?, GENERAL, Open { backend, gpu })
    }

    /// The host's program, set up to see the chosen GPU alone and to find a backend's libraries.
    fn program(&self, host: &Host, backend: Option<Backend>) -> Result<Program> {
        let mut program = host.program.clone();
        if let Some(backend) = backend {
            let Located { packages, libraries } = self.locate(host, backend)?;
            let found = libraries?.into_iter().map(|library| files::folder_of(&library).to_owned());
            program
                .library_folders
                .extend(found.chain(packages.iter().filter_map(|package| package.installed())));
        }
        if self.options.device > 0 {
            let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
            let listed =
                visible.as_deref().and_then(|list| list.split(',').nth(self.options.device));
            let device = listed.map_or(self.options.device.to_string(), str::to_owned);
            program.env.push(("CUDA_VISIBLE_DEVICES".into(), device.into()));
        }
        Ok(program)
    }

    /// Waits until a job has its device to itself. An application may use both the GPU and the CPU.
    pub fn lock_to_measure(&self, job: &Job) -> Result<Vec<DeviceLock>> {
        let gpu = (job.clock == Clock::Wall && job.gpu.is_some()).then_some(Clock::CudaEvents);
        gpu.into_iter()
            .chain([job.clock])
            .map(|clock| self.lock(clock, Access::Exclusive))
            .collect()
    }

    /// Waits for the device that `clock` times.
    pub fn lock(&self, clock: Clock, access: Access) -> Result<DeviceLock> {
        let (gpu, mut told) = (self.gpu_for(clock), false);
        DeviceLock::acquire(gpu.as_ref(), access, || {
            if !std::mem::replace(&mut told, true) {
                (self.options.observer)(Notice::Waiting {
                    device: gpu.as_ref().map_or("CPU", |gpu| &gpu.name),
                });
            }
            std::thread::sleep(POLL);
            self.options.check_interrupt()
        })
    }
}
