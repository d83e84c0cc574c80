//! An application's own code, from `b.setup`. It brings its own libraries and streams, so it is timed
//! by the wall clock, and its work on the GPU is recorded afterwards.

mod activity;
mod checks;

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::record::{Layer, Recording};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Benchmark, Client, Ready, Session};

pub use self::activity::GpuActivity;
pub use self::checks::{AppChecks, require_same_count};
use super::kind::{Extras, HostRuns, Kind, Purpose};
use super::load_options;
use crate::side::Side;

/// The number of calls that a process records. More calls would not narrow a confidence interval,
/// since processes differ by more than the uncertainty of the median of this many calls.
const RECORDED_CALLS: usize = 50;
const RECORDING_TIME: Duration = Duration::from_secs(1);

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
        let recording = record_whole_passes(session, timed_runs.min(RECORDED_CALLS))?;
        Ok(Extras { recording: Some(recording), ..Extras::default() })
    }

    fn records_layers(&self) -> bool {
        true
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
