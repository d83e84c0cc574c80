//! Times an application's own code, which makes its own streams and so cannot be gated.
//!
//! The calls are first timed on the wall clock. Only then does CUPTI record what the GPU does,
//! because recording slows the host down.

use std::time::{Duration, Instant, UNIX_EPOCH};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Job;
use trtbench_protocol::record::{Call, Loaded, Recording, Samples};
use trtbench_protocol::sets::spread;

use super::application::Application;
use super::cpu_wait::CpuWait;
use super::growth::{CallLog, Repeatable};
use super::host_probe::probe_host;
use crate::gpu::{Contexts, Recorder};

/// CUPTI sets itself up during the first calls that it records.
const UNCOUNTED_CALLS: usize = 2;
/// After a pause, such as that between two requests, calls that use a GPU are slow for a while: on
/// an H100, the first call of ResNet-50 takes twice as long. So each request starts with this much
/// time of uncounted calls.
const LEAD_IN: Duration = Duration::from_millis(20);
/// Calls that take longer than this need no lead-in, because the pause hardly affects them.
const LONG_CALL: Duration = Duration::from_millis(500);
/// Recording stops at this many spans, which keeps the answer to about ten megabytes.
const MAX_SPANS: usize = 100_000;

/// Times and records the calls of an application.
pub struct AppSampler<'a, 'c> {
    pub app: Application<'c>,
    job: &'a Job,
    /// The CUDA contexts that the application has created.
    pub contexts: Contexts,
    /// The time of the last call, once one has been timed.
    latest: Option<Duration>,
    /// How many inputs have been taken in turn.
    turns: usize,
    /// CUPTI can be started only once in a process.
    recorder: Option<Recorder>,
    recorded_calls: usize,
}

impl<'a, 'c> AppSampler<'a, 'c> {
    /// Makes the application's first call.
    pub fn new(mut app: Application<'c>, job: &'a Job) -> Result<Self> {
        if job.spec.settings.conditions.cold_l2 {
            bail!("the L2 cache cannot be emptied for an application"; "leave `cold-l2` out");
        }
        app.time_call(0)?;
        let mut contexts = Contexts::default();
        contexts.look()?;
        contexts.wait()?;
        Ok(Self { app, job, contexts, latest: None, turns: 0, recorder: None, recorded_calls: 0 })
    }

    /// Describes the started application for the client.
    pub fn describe(&self) -> Loaded {
        Loaded {
            clock: Clock::Wall,
            launch: None,
            load_ms: self.app.setup_time.as_secs_f64() * 1e3,
            first_result_at: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            whole_card_memory: false,
            own_context: !self.contexts.is_empty(),
            app_inputs: Some(self.app.inputs.clone()),
            watches_growth: true,
            has_stages: cfg!(feature = "tracing"),
            inputs: Vec::new(),
            providers: Default::default(),
            libraries: Default::default(),
            warnings: Vec::new(),
        }
    }

    /// Sleeps for the idle gap, if one is set.
    fn wait_idle_gap(&self) {
        if let Some(nanos) = self.job.spec.settings.conditions.idle_gap_ns {
            std::thread::sleep(Duration::from_nanos(nanos));
        }
    }

    /// Times one call of a load run. Other threads use the GPU too, so this does not wait for the
    /// GPU to become idle.
    pub fn serve(&mut self, request: u64) -> Result<Duration> {
        self.app.time_call(spread(request as usize, self.app.inputs.count))
    }

    /// The next input in turn.
    fn next_input(&mut self) -> usize {
        self.turns += 1;
        spread(self.turns - 1, self.app.inputs.count)
    }

    /// Times one call, until the GPU has finished what the call queued.
    fn time_call(&mut self, input: usize) -> Result<Duration> {
        self.app.stage(input);
        // Cloning an input may queue work on the GPU, which is not the call's.
        self.contexts.wait()?;
        self.wait_idle_gap();
        let call = self.app.time_staged_call()?;
        if self.contexts.is_empty() {
            return Ok(call);
        }
        let wait = self.time_wait_for_gpu()?;
        let idle_wait = self.time_wait_for_gpu()?;
        Ok(call + gpu_time_after_call(wait, idle_wait))
    }

    fn time_wait_for_gpu(&self) -> Result<Duration> {
        let began = Instant::now();
        self.contexts.wait()?;
        Ok(began.elapsed())
    }

    /// Makes uncounted calls for [`LEAD_IN`], if the pause before this request would slow the first
    /// calls down.
    fn lead_in(&mut self) -> Result<()> {
        let uses_gpu = !self.contexts.is_empty();
        let has_idle_gap = self.job.spec.settings.conditions.idle_gap_ns.is_some();
        let has_short_calls = self.latest.is_some_and(|time| time < LONG_CALL);
        if !uses_gpu || has_idle_gap || !has_short_calls {
            return Ok(());
        }
        let began = Instant::now();
        while began.elapsed() < LEAD_IN {
            let input = self.next_input();
            self.time_call(input)?;
        }
        Ok(())
    }

    /// Times up to `count` calls. After the first call, sampling stops once `limit` has passed.
    /// `inputs` names the input of each call, and without it the inputs are taken in turn.
    pub fn sample(
        &mut self,
        count: usize,
        inputs: Option<&[usize]>,
        limit: Duration,
    ) -> Result<Samples> {
        self.contexts.look()?;
        let mut times = Vec::with_capacity(count);
        let mut sets = Vec::with_capacity(count);
        self.lead_in()?;
        let cpu_wait = CpuWait::start();
        let began = Instant::now();
        while times.len() < count && (times.is_empty() || began.elapsed() < limit) {
            let wanted = inputs.and_then(|inputs| inputs.get(times.len())).copied();
            let input = wanted.unwrap_or_else(|| self.next_input());
            let time = self.time_call(input)?;
            self.latest = Some(time);
            times.push(time.as_nanos() as u64);
            sets.push(input);
        }
        let cpu_wait_ns = cpu_wait.during(&times);
        let host_probes = vec![probe_host()];
        Ok(Samples { times, sets, host_probes, cpu_wait_ns, ..Samples::default() })
    }

    /// Splits the calls into their spans, in whole passes over the inputs until `limit` has passed.
    #[cfg(feature = "tracing")]
    pub fn stages(
        &mut self,
        limit: Duration,
    ) -> Result<Option<Vec<trtbench_protocol::record::Stage>>> {
        super::stages::record(|| {
            let began = Instant::now();
            let mut times = Vec::new();
            while times.is_empty() || began.elapsed() < limit {
                for input in 0..self.app.inputs.count {
                    times.push(self.time_call(input)?);
                }
            }
            Ok(times)
        })
    }

    /// Records what the GPU does in up to `count` calls, on the inputs that follow those of the last
    /// recording. After the first call, recording stops once `limit` has passed.
    pub fn record(&mut self, count: usize, limit: Duration) -> Result<Recording> {
        self.contexts.look()?;
        if self.contexts.is_empty() {
            return Ok(Recording::NoContext);
        }
        let started = self.recorder.take();
        let mut recorder = match started.map_or_else(|| Recorder::start(self.job.gpu.as_ref()), Ok)
        {
            Ok(recorder) => recorder,
            Err(error) => {
                let reason = format!("{}; {}", error.message(), error.help().unwrap_or_default());
                return Ok(Recording::Unavailable(reason));
            }
        };
        for _ in 0..UNCOUNTED_CALLS {
            self.record_call(&mut recorder, 0)?;
        }
        let began = Instant::now();
        let mut calls = Vec::new();
        let mut span_count = 0;
        loop {
            let input = spread(self.recorded_calls, self.app.inputs.count);
            let call = self.record_call(&mut recorder, input)?;
            self.recorded_calls += 1;
            span_count += call.spans.len();
            calls.push(call);
            if calls.len() >= count || began.elapsed() >= limit || span_count >= MAX_SPANS {
                let names = recorder.names.clone();
                self.recorder = Some(recorder);
                return Ok(Recording::Calls { names, calls });
            }
        }
    }

    fn record_call(&mut self, recorder: &mut Recorder, input: usize) -> Result<Call> {
        // The GPU work of cloning the input is recorded apart, and dropped.
        let stage = &mut || {
            self.app.stage(input);
            Ok(())
        };
        recorder.record(stage, &|| self.contexts.wait())?;
        self.wait_idle_gap();
        let call = &mut || self.app.time_staged_call().map(drop);
        Ok(Call { input, ..recorder.record(call, &|| self.contexts.wait())? })
    }
}

impl Repeatable for AppSampler<'_, '_> {
    fn log(&self) -> &CallLog {
        &self.app.log
    }

    fn repeat(&mut self, input: usize) -> Result<()> {
        self.app.time_call(input)?;
        self.contexts.wait()
    }

    fn card_memory(&self) -> Option<u64> {
        self.contexts.card_memory()
    }
}

/// Estimates how long the GPU kept working after a call returned.
///
/// `wait` is the time of the first wait for the GPU. `idle_wait` is the time of a second wait, which
/// finds the GPU idle. That shows the cost of waiting itself, which is not the application's time.
fn gpu_time_after_call(wait: Duration, idle_wait: Duration) -> Duration {
    let was_busy = wait > 2 * idle_wait + Duration::from_micros(1);
    if was_busy { wait - idle_wait } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[test]
    fn queued_work_counts_and_our_own_wait_does_not() {
        let added = |wait| {
            super::gpu_time_after_call(Duration::from_nanos(wait), Duration::from_nanos(1500))
                .as_nanos()
        };
        assert_eq!([1400, 2500, 101_500].map(added), [0, 0, 100_000]);
    }
}
