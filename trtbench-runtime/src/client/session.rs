//! One fresh process with one loaded instance, and how much to measure in it.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::{Loaded, Memory, Overheads, Recording, Samples};
use trtbench_protocol::request;

use super::process::Worker;
use super::{Client, Ready};
use crate::measure::{Warmed, Warmup};

/// The most that one request samples, so that silence means a hang and not a long run.
const CHUNK: (usize, Duration) = (100_000, Duration::from_secs(1));

#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub warmup: Warmup,
    pub iterations: usize,
    /// When to stop short of `iterations`.
    pub cap: Duration,
}

impl Effort {
    /// How often a process times the copies and the host's view, where no limit is on them.
    pub fn host_runs(&self) -> usize {
        self.iterations.div_ceil(10).clamp(1, 100)
    }

    pub const FULL: Self = Self {
        warmup: Warmup::Settle { runs: 100, cap: Duration::from_secs(3) },
        iterations: 1000,
        cap: Duration::from_secs(10),
    };
    pub const QUICK: Self = Self {
        warmup: Warmup::Settle { runs: 10, cap: Duration::from_millis(300) },
        iterations: 100,
        cap: Duration::from_secs(1),
    };
}

/// The caller holds the device's lock for as long as this lives.
pub struct Session<'a> {
    worker: Worker<'a>,
    timeout: Duration,
    /// How many input sets it holds.
    sets: u32,
    pub loaded: Loaded,
    /// From the start of the process to its first outputs.
    pub first_result: Duration,
}

impl<'a> Session<'a> {
    pub fn start(client: &'a Client, ready: &Ready) -> Result<Self> {
        let began = SystemTime::now();
        let mut worker = Worker::start(&ready.program, &ready.job.spec.id.0, &client.options)?;
        let timeout = client.options.run_timeout();
        // Loading an engine compiles kernels; without one, only the user's closure can be slow.
        let patience = if ready.job.spec.settings.subject.is_users_code() {
            timeout
        } else {
            client.options.build_timeout()
        };
        let loaded: Loaded = worker.ask(request::Load(ready.job.clone()), patience)?;
        let first_result = (UNIX_EPOCH + Duration::from_nanos(loaded.first_result_at))
            .duration_since(began)
            .unwrap_or_default();
        let sets = ready.prepared().map_or(1, |it| it.inputs.count as u32);
        Ok(Self { worker, timeout, sets, loaded, first_result })
    }

    pub fn memory(&mut self) -> Result<Option<Memory>> {
        self.worker.ask(request::Memory, self.timeout)
    }

    pub fn warm_up(&mut self, warmup: Warmup, owed: Duration) -> Result<Warmed> {
        let on_gpu = self.loaded.clock == Clock::CudaEvents || self.loaded.own_context;
        let owed = if on_gpu { owed } else { Duration::ZERO };
        warmup.run(self.loaded.clock, owed, |count, limit| Ok(self.chunk(count, limit)?.times))
    }

    fn chunk(&mut self, count: usize, limit: Duration) -> Result<Samples> {
        let (count, limit) = (count.min(CHUNK.0), limit.min(CHUNK.1));
        self.worker.ask(request::Sample { count, limit }, self.timeout + limit)
    }

    /// Up to `count` times: at least one, and no more once `cap` has passed.
    pub fn sample(&mut self, count: usize, cap: Duration) -> Result<Samples> {
        let (began, mut all) = (Instant::now(), Samples::default());
        while all.times.len() < count && (all.times.is_empty() || began.elapsed() < cap) {
            all.append(self.chunk(count - all.times.len(), cap.saturating_sub(began.elapsed()))?);
        }
        Ok(all)
    }

    pub fn overheads(&mut self, count: usize, limit: Duration) -> Result<Overheads> {
        self.worker.ask(request::Overheads { count, limit }, self.timeout + limit)
    }

    /// Records up to `count` calls of an application. No true wall time can follow this.
    pub fn record(&mut self, count: usize, limit: Duration) -> Result<Recording> {
        // It makes two more calls than it counts, and each may take as long as the timeout allows.
        self.worker.ask(request::Record { count, limit }, self.timeout.saturating_mul(3) + limit)
    }

    /// Writes the outputs for every input set into `folder`.
    pub fn outputs(&mut self, folder: &Path) -> Result<()> {
        self.worker.ask(request::Outputs(folder.to_owned()), self.timeout.saturating_mul(self.sets))
    }
}
