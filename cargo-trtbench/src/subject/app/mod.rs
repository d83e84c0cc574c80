//! An application's own code, from `b.setup`. It brings its own libraries and streams, so it is timed
//! by the wall clock, and its work on the GPU is recorded afterwards.

mod checks;

use std::time::{Duration, SystemTime};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Job, Runnable};
use trtbench_protocol::record::{Layer, Recording};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Benchmark, Client, Ready, Session};

pub use self::checks::{AppChecks, require_same_count};
use super::gpu_trace::{Trace, Tracer, Window};
use super::kind::{Extras, HostRuns, Kind, Purpose};
use super::load_options;
use crate::side::Side;

/// The number of calls that a process records. More calls would not narrow a confidence interval,
/// since processes differ by more than the uncertainty of the median of this many calls.
const RECORDED_CALLS: usize = 50;
const CALLS_FOR_SITES: usize = 20;
const RECORDING_TIME: Duration = Duration::from_secs(1);
/// How long each process splits its calls into stages.
const STAGES_TIME: Duration = Duration::from_millis(100);

pub struct App;

impl Kind for App {
    fn refuse_options(&self, Benchmark { spec, .. }: &Benchmark) -> Result<()> {
        load_options::check_for_users_code(spec)
    }

    fn unused_options(&self, benchmark: &Benchmark) -> Vec<Warning> {
        if load_options::saturating_streams(&benchmark.spec).is_empty() {
            return Vec::new();
        }
        let text = "`streams` has no effect on an application that serves no load";
        vec![WarningCode::UnusedOption.says(text)]
    }

    fn build(&self, side: &Side, benchmark: &Benchmark, purpose: Purpose) -> Result<Ready> {
        side.client().build(benchmark, purpose == Purpose::Measuring)
    }

    /// The wall clock already covers the whole call, including its host work.
    fn has_host_work(&self) -> bool {
        false
    }

    fn leaves_gpu_idle(&self) -> bool {
        true
    }

    /// An application's outputs depend on its state, so [`AppChecks`] takes them at several moments.
    fn gives_outputs(&self, _: &Ready) -> bool {
        false
    }

    fn read_extras(&self, session: &mut Session, timed_runs: usize, _: HostRuns) -> Result<Extras> {
        // Recording slows the host down, so the stages come first.
        let mut extras = Extras::default();
        if session.loaded.has_stages {
            let text = "there are no stages, since the application has set a global `tracing` subscriber; leave that out of `setup`";
            let stages = session.stages(STAGES_TIME)?;
            extras.warning = stages.is_none().then(|| WarningCode::NoLayers.says(text));
            extras.stages = stages.unwrap_or_default();
        }
        let recording = record_whole_passes(session, timed_runs.min(RECORDED_CALLS))?;
        Ok(Extras { recording: Some(recording), ..extras })
    }

    fn records_layers(&self) -> bool {
        true
    }

    fn trace_details(&self, client: &Client, ready: &Ready) -> Result<Option<Trace>> {
        let tracer = Tracer::with_details()?;
        let mut job = Job::clone(&ready.job);
        // With an idle gap, a worker makes no calls beyond those that it is asked for.
        job.spec.settings.conditions.idle_gap_ns.get_or_insert(0);
        let program = tracer.attach(&ready.program, job.gpu.as_ref());
        let traced = Ready { job: Runnable::WithoutModel(Box::new(job)), program, ..ready.clone() };
        let mut session = Session::start(client, &traced)?;
        let input_count = session.loaded.app_inputs.as_ref().map_or(1, |inputs| inputs.count);
        let mut inputs = Vec::from_iter(0..input_count);
        // The first pass lets libraries choose their kernels and fill their arenas.
        let pass_ns: u64 = session.sample_sets(&inputs, Duration::MAX)?.times.iter().sum();
        let that_fit = (RECORDING_TIME.as_nanos() / u128::from(pass_ns.max(1))) as usize;
        inputs = inputs.repeat(CALLS_FOR_SITES.div_ceil(input_count).min(that_fit).max(1));
        let began = SystemTime::now();
        let calls = session.sample_sets(&inputs, Duration::MAX)?.times.len();
        let window = Window { time: began..SystemTime::now(), calls: calls as u64 };
        tracer.wait_for_flush(client, window.time.end)?;
        tracer.read(Some(window)).map(Some)
    }

    /// An application's recording already lists its kernels and copies, so no layer profile is
    /// needed.
    fn profile_layers(&self, _: &Client, _: &Ready) -> Result<Vec<Layer>> {
        Ok(Vec::new())
    }
}

/// Records about `count` calls, and then as many more as give every input the same number.
fn record_whole_passes(session: &mut Session, count: usize) -> Result<Recording> {
    let inputs = session.loaded.app_inputs.as_ref().map_or(1, |inputs| inputs.count);
    let mut recording = session.record(count, RECORDING_TIME)?;
    while let Recording::Calls { names, calls } = &mut recording
        && !calls.len().is_multiple_of(inputs)
    {
        match session.record(inputs - calls.len() % inputs, RECORDING_TIME)? {
            Recording::Calls { names: all_names, calls: further_calls } => {
                *names = all_names;
                calls.extend(further_calls);
            }
            other => return Ok(other),
        }
    }
    Ok(recording)
}
