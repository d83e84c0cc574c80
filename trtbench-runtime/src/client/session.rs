//! Drives a fresh worker process that has loaded one benchmark and measures it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use trtbench_protocol::compatibility::fill_in_sets;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::{
    AppCheck, Checked, CheckedAtOnce, Kept, Loaded, Memory, Overheads, Recording, Samples, Stage,
    WatchedGrowth,
};
use trtbench_protocol::{request, system};

use super::process::Worker;
use super::steps::Ready;
use super::workers::Client;
use crate::measure::{Warmed, Warmup};

/// The most runs that one request asks a worker to time.
const MAX_RUNS_PER_REQUEST: usize = 100_000;
/// The longest time that one request samples for. A silent worker has thus hung, and is not merely
/// busy with a long request.
const MAX_TIME_PER_REQUEST: Duration = Duration::from_secs(1);

/// How much to warm up and to measure in one process.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub warmup: Warmup,
    /// The number of runs to time.
    pub iterations: usize,
    /// The time after which measuring stops, even if fewer than `iterations` runs are done.
    pub cap: Duration,
}

impl Effort {
    /// How many times a process measures the copies and the end-to-end latency, if no limit applies
    /// to them.
    pub fn host_runs(&self) -> usize {
        self.iterations.div_ceil(10).clamp(1, 100)
    }

    /// The default effort.
    pub const FULL: Self = Self {
        warmup: Warmup::Settle { runs: 100, cap: Duration::from_secs(3) },
        iterations: 1000,
        cap: Duration::from_secs(10),
    };
    /// The effort of a quick run.
    pub const QUICK: Self = Self {
        warmup: Warmup::Settle { runs: 10, cap: Duration::from_millis(300) },
        iterations: 100,
        cap: Duration::from_secs(1),
    };
}

/// A worker with a loaded benchmark. The caller must hold the device's lock while this lives.
pub struct Session<'a> {
    worker: Worker<'a>,
    timeout: Duration,
    /// The number of input sets that the worker holds.
    input_sets: u32,
    /// How long the worker may take to run every input set that it holds.
    time_for_all_sets: Duration,
    /// The runs that the worker has made, warm-up included.
    runs: usize,
    pub loaded: Loaded,
    /// The time from the start of the process to its first outputs.
    pub first_result: Duration,
}

impl<'a> Session<'a> {
    /// Starts a worker, and waits until it has loaded the benchmark and run it once.
    pub fn start(client: &'a Client, ready: &Ready) -> Result<Self> {
        let began = SystemTime::now();
        let mut worker = Worker::start(&ready.program, &ready.job.spec.id.0, &client.options)?;
        let timeout = client.options.run_timeout();
        // Loading a bare engine may compile kernels, so it gets the longer timeout of a build.
        let load_timeout = if ready.job.spec.settings.subject.is_users_code() {
            timeout
        } else {
            client.options.build_timeout()
        };
        let loaded: Loaded = worker.ask(request::Load(ready.job.clone()), load_timeout)?;
        let first_result_at = UNIX_EPOCH + Duration::from_nanos(loaded.first_result_at);
        let first_result = first_result_at.duration_since(began).unwrap_or_default();
        let input_sets = ready.prepared().map_or(1, |prepared| prepared.inputs.count as u32);
        let mut time_for_all_sets = timeout.saturating_mul(input_sets);
        if ready.prepared().is_some_and(|prepared| prepared.decoder.is_some()) {
            // A decoder loads its further engines when it first generates.
            time_for_all_sets = time_for_all_sets.saturating_add(load_timeout);
        }
        Ok(Self { worker, timeout, input_sets, time_for_all_sets, runs: 0, loaded, first_result })
    }

    /// Checks an application's results in a fresh worker, which then ends. Returns `None` if the worker
    /// is of an earlier release, which gives only [`outputs`](Self::outputs).
    pub fn check_fresh(client: &Client, ready: &Ready, check: AppCheck) -> Result<Option<Checked>> {
        let mut worker = Worker::start(&ready.program, &ready.job.spec.id.0, &client.options)?;
        if !worker.hello()?.checks_apps {
            return Ok(None);
        }
        let request = request::CheckFresh(ready.job.clone(), check);
        worker.ask(request, client.options.run_timeout()).map(Some)
    }

    /// Checks the results of the application after the calls that it has made so far.
    pub fn check(&mut self, check: AppCheck) -> Result<Checked> {
        self.worker.ask(request::CheckLoaded(check), self.timeout)
    }

    /// Checks the results of a shared state while so many threads call it.
    pub fn check_at_once(&mut self, check: AppCheck, callers: usize) -> Result<CheckedAtOnce> {
        self.worker.ask(request::CheckAtOnce(check, callers), self.timeout)
    }

    /// Like [`watch_growth`](Self::watch_growth), for the host's memory while so many threads call.
    pub fn watch_growth_at_once(&mut self, limit: Duration, callers: usize) -> Result<Kept> {
        let request = request::WatchGrowthAtOnce(limit, callers);
        self.worker.ask(request, self.timeout.saturating_mul(callers as u32) + limit)
    }

    /// Reads the GPU memory in use during an inference. Returns `None` on the CPU.
    pub fn memory(&mut self) -> Result<Option<Memory>> {
        self.worker.ask(request::Memory, self.timeout)
    }

    /// The program and the shared libraries that the worker has loaded so far.
    pub fn loaded_files(&self) -> Result<Vec<PathBuf>> {
        let loaded = system::loaded_code(self.worker.process_id())?;
        Ok(loaded.into_iter().map(|code| code.file).collect())
    }

    /// Warms the benchmark up. `card_warm_up` is how long the GPU itself still needs to be under
    /// load, and is ignored for a benchmark on the CPU.
    pub fn warm_up(&mut self, warmup: Warmup, card_warm_up: Duration) -> Result<Warmed> {
        let on_gpu = self.loaded.clock == Clock::CudaEvents || self.loaded.own_context;
        let card_warm_up = if on_gpu { card_warm_up } else { Duration::ZERO };
        warmup.run(self.loaded.clock, card_warm_up, |count, limit| {
            Ok(self.request_samples(count, None, limit)?.times)
        })
    }

    /// Sends one request for samples, which may return fewer than `count`.
    fn request_samples(
        &mut self,
        count: usize,
        sets: Option<&[usize]>,
        limit: Duration,
    ) -> Result<Samples> {
        let count = count.min(MAX_RUNS_PER_REQUEST);
        let limit = limit.min(MAX_TIME_PER_REQUEST);
        let sets = sets.map(|sets| sets[..count].to_vec());
        let request = request::Sample { count, limit, sets };
        let mut samples: Samples = self.worker.ask(request, self.timeout + limit)?;
        fill_in_sets(&mut samples, self.runs, self.input_sets as usize);
        self.runs += samples.times.len();
        Ok(samples)
    }

    /// Times up to `count` runs. After the first run, sampling stops once `cap` has passed.
    pub fn sample(&mut self, count: usize, cap: Duration) -> Result<Samples> {
        self.collect_samples(count, None, cap)
    }

    /// Like [`sample`](Self::sample), with one run on each of these input sets. A worker of an
    /// earlier release may take other sets, so go by those that the samples name.
    pub fn sample_sets(&mut self, sets: &[usize], cap: Duration) -> Result<Samples> {
        self.collect_samples(sets.len(), Some(sets), cap)
    }

    fn collect_samples(
        &mut self,
        count: usize,
        sets: Option<&[usize]>,
        cap: Duration,
    ) -> Result<Samples> {
        let began = Instant::now();
        let mut samples = Samples::default();
        while samples.times.len() < count && (samples.times.is_empty() || began.elapsed() < cap) {
            let done = samples.times.len();
            let sets_left = sets.map(|sets| &sets[done..]);
            let time_left = cap.saturating_sub(began.elapsed());
            samples.append(self.request_samples(count - done, sets_left, time_left)?);
        }
        Ok(samples)
    }

    /// Times the copies, the end-to-end latency and the clock's floor.
    pub fn overheads(&mut self, count: usize, limit: Duration) -> Result<Overheads> {
        self.worker.ask(request::Overheads { count, limit }, self.timeout + limit)
    }

    /// Records up to `count` calls of an application. Recording slows the host down, so wall times
    /// that are taken afterwards in this session are not valid.
    pub fn record(&mut self, count: usize, limit: Duration) -> Result<Recording> {
        // The worker first makes two uncounted calls, and each call may take a whole timeout.
        self.worker.ask(request::Record { count, limit }, self.timeout.saturating_mul(3) + limit)
    }

    /// Splits an application's calls into stages, for about `limit` or one pass over its inputs.
    pub fn stages(&mut self, limit: Duration) -> Result<Option<Vec<Stage>>> {
        let inputs = self.loaded.app_inputs.as_ref().map_or(1, |inputs| inputs.count as u32);
        self.worker.ask(request::Stages(limit), self.timeout.saturating_mul(inputs))
    }

    /// Repeats the call for about `limit` at most, to see what it keeps of the memory.
    pub fn watch_growth(&mut self, limit: Duration) -> Result<WatchedGrowth> {
        self.worker.ask(request::WatchGrowth(limit), self.timeout.saturating_mul(2) + limit)
    }

    /// Like [`watch_growth`](Self::watch_growth), for the allocations on the GPU. Returns `None` if
    /// they cannot be recorded. Times that are taken afterwards in this session are not valid.
    pub fn watch_allocations(&mut self, limit: Duration) -> Result<Option<Kept>> {
        self.worker.ask(request::WatchAllocations(limit), self.timeout.saturating_mul(3) + limit)
    }

    pub fn process_id(&self) -> u32 {
        self.worker.process_id()
    }

    /// Writes the outputs for every input set into `folder`.
    pub fn outputs(&mut self, folder: &Path) -> Result<()> {
        self.worker.ask(request::Outputs(folder.to_owned()), self.time_for_all_sets)
    }

    /// Times a generation from the prompts of `job`, whose decoder this session has loaded.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub fn generate(
        &mut self,
        job: &trtbench_protocol::job::BuiltJob,
    ) -> Result<trtbench_protocol::record::Generation> {
        self.worker.ask(request::Generate(job.clone()), self.time_for_all_sets)
    }
}
