//! Times an application's own code, which makes its own streams and so cannot be gated. The wall
//! clock comes first. Then CUPTI records what the GPU does, which slows the host down.

use std::time::{Duration, Instant, UNIX_EPOCH};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Job;
use trtbench_protocol::record::{Loaded, Recording, Samples};
use trtbench_protocol::tensor::TensorSet;

use crate::gpu::{Contexts, Recorder};

/// CUPTI sets itself up during the first calls that it records.
const UNCOUNTED_CALLS: usize = 2;
/// After a pause, such as that between two requests, calls that use a GPU are slow for a while: on
/// an H100, ResNet-50's first takes twice as long. So the calls of this much time do not count.
const LEAD_IN: Duration = Duration::from_millis(20);
/// A call that is longer than this hides the pause.
const LONG_CALL: Duration = Duration::from_millis(500);
/// Keeps an answer to some ten megabytes.
const MOST_SPANS: usize = 100_000;

/// An application that has been set up, and called once.
pub struct Application<'a> {
    pub call: &'a mut dyn FnMut() -> Result<()>,
    /// Of that first call. Later ones could depend on how long the warm-up was.
    pub outputs: TensorSet,
    pub setup_time: Duration,
}

pub struct AppSampler<'a, 'c> {
    pub app: Application<'c>,
    job: &'a Job,
    contexts: Contexts,
    /// The time of the last call, once one has been timed.
    latest: Option<Duration>,
}

impl<'a, 'c> AppSampler<'a, 'c> {
    pub fn new(app: Application<'c>, job: &'a Job) -> Result<Self> {
        if job.spec.settings.conditions.cold_l2 {
            bail!("the L2 cache cannot be emptied for an application"; "leave `cold-l2` out");
        }
        let mut contexts = Contexts::default();
        contexts.look()?;
        contexts.wait()?;
        Ok(Self { app, job, contexts, latest: None })
    }

    pub fn describe(&self) -> Loaded {
        Loaded {
            clock: Clock::Wall,
            launch: None,
            load_ms: self.app.setup_time.as_secs_f64() * 1e3,
            first_result_at: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            whole_card_memory: false,
            own_context: !self.contexts.is_empty(),
            inputs: Vec::new(),
            providers: Default::default(),
            libraries: Default::default(),
            warnings: Vec::new(),
        }
    }

    fn pause(&self) {
        let gap = self.job.spec.settings.conditions.idle_gap_ns;
        gap.map(Duration::from_nanos).into_iter().for_each(std::thread::sleep);
    }

    /// One call among those of other threads, so it cannot wait for the whole GPU.
    pub fn serve(&mut self) -> Result<Duration> {
        let began = Instant::now();
        (self.app.call)().map(|()| began.elapsed())
    }

    /// The time of one call, until the GPU has finished what it queued.
    fn once(&mut self) -> Result<Duration> {
        self.pause();
        let began = Instant::now();
        (self.app.call)()?;
        let call = began.elapsed();
        if self.contexts.is_empty() {
            return Ok(call);
        }
        let timed_wait = || {
            let began = Instant::now();
            self.contexts.wait().map(|()| began.elapsed())
        };
        Ok(call + left_queued(timed_wait()?, timed_wait()?))
    }

    fn lead_in(&mut self) -> Result<()> {
        let is_paced = self.job.spec.settings.conditions.idle_gap_ns.is_some();
        let is_needed =
            !self.contexts.is_empty() && !is_paced && self.latest.is_some_and(|it| it < LONG_CALL);
        let began = Instant::now();
        while is_needed && began.elapsed() < LEAD_IN {
            self.once()?;
        }
        Ok(())
    }

    /// Up to `count` times: at least one, and no more once `limit` has passed.
    pub fn sample(&mut self, count: usize, limit: Duration) -> Result<Samples> {
        self.contexts.look()?;
        let mut times = Vec::with_capacity(count);
        self.lead_in()?;
        let began = Instant::now();
        while times.len() < count && (times.is_empty() || began.elapsed() < limit) {
            let time = self.once()?;
            self.latest = Some(time);
            times.push(time.as_nanos() as u64);
        }
        Ok(Samples { times, ..Samples::default() })
    }

    /// Up to `count` calls, by the same rule.
    pub fn record(&mut self, count: usize, limit: Duration) -> Result<Recording> {
        self.contexts.look()?;
        if self.contexts.is_empty() {
            return Ok(Recording::NoContext);
        }
        let mut recorder = match Recorder::start(self.job.gpu.as_ref()) {
            Ok(recorder) => recorder,
            Err(error) => {
                return Ok(Recording::Unavailable(format!(
                    "{}; {}",
                    error.message(),
                    error.help().unwrap_or_default()
                )));
            }
        };
        let mut record = || {
            self.pause();
            recorder.record(self.app.call, &|| self.contexts.wait())
        };
        (0..UNCOUNTED_CALLS).try_for_each(|_| record().map(drop))?;
        let (began, mut calls, mut spans) = (Instant::now(), Vec::new(), 0);
        while calls.is_empty()
            || calls.len() < count && began.elapsed() < limit && spans < MOST_SPANS
        {
            spans += calls.push_mut(record()?).spans.len();
        }
        Ok(Recording::Calls { names: recorder.names, calls })
    }
}

/// How long the GPU worked on after a call, from our wait for it and from a second wait, which
/// finds it idle. That one shows what waiting itself costs, which is not the application's time.
fn left_queued(wait: Duration, idle: Duration) -> Duration {
    if wait > 2 * idle + Duration::from_micros(1) { wait - idle } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[test]
    fn queued_work_counts_and_our_own_wait_does_not() {
        let added = |wait| {
            super::left_queued(Duration::from_nanos(wait), Duration::from_nanos(1500)).as_nanos()
        };
        assert_eq!([1400, 2500, 101_500].map(added), [0, 0, 100_000]);
    }
}
