//! Takes the figures of a process that has made its timed runs.

use std::time::{Duration, Instant};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::warning::WarningCode;

use super::{ProcessMeter, RunningProcess};
use crate::experiment::libraries;
use crate::experiment::meter::Workload;
use crate::subject::HostRuns;

/// How long one process times the copies and the end-to-end calls. The calls get half of it.
const HOST_TIME: Duration = Duration::from_secs(2);
/// The most that `HOST_TIME` grows to where a limit is on the end-to-end time. The end-to-end calls
/// then get as long as the runs on the GPU's clock.
const MAX_HOST_TIME: Duration = Duration::from_secs(60);

impl ProcessMeter<'_> {
    /// Collects a process's figures, between the two watches of the memory that its calls keep. The
    /// watches do not count towards the elapsed time.
    pub(super) fn collect_with_memory(
        &mut self,
        process: &mut RunningProcess,
        workload: &Workload,
        group_size: usize,
    ) -> Result<()> {
        let measurements = &mut self.sides[process.side];
        if let (Some(app), Some(monitor)) = (&mut process.app_memory, self.watch.monitor()) {
            app.read(monitor);
            measurements.record_app_memory(app.memory);
        }
        let began = Instant::now();
        let watched = measurements.growth.watch(&mut process.session, workload.growth_time)?;
        self.began += began.elapsed();
        self.collect(process, workload)?;
        let Some(watched) = watched else { return Ok(()) };
        let began = Instant::now();
        let has_own_card =
            watched.card.is_some() && !self.watch.saw_others && self.watch.sees_only(group_size);
        let growth = &mut self.sides[process.side].growth;
        growth.add(&mut process.session, watched, has_own_card, workload.growth_time)?;
        self.began += began.elapsed();
        Ok(())
    }

    /// Hands a process's samples to its side, which also has the process time end-to-end calls.
    fn collect(&mut self, process: &mut RunningProcess, workload: &Workload) -> Result<()> {
        let measurements = &mut self.sides[process.side];
        if process.samples.times.len() < process.planned_runs.min(workload.effort.iterations) {
            let flag = if workload.runs_for_limits > 1 { "--max-time" } else { "--iterations" };
            measurements.warn(WarningCode::FewRuns.says(format!(
                "fewer than {} runs fit in {:.1?}; ask for more with {flag}",
                workload.effort.iterations, workload.effort.cap
            )));
        }
        libraries::record(self.machine, &process.session, measurements)?;
        let host_runs = host_runs(workload, measurements.timed.total, !measurements.has_samples());
        let loaded = &process.session.loaded;
        if loaded.own_context && self.watch.sees_others(1) {
            let text = "another process was on the GPU, and may have slowed the application";
            measurements.warn(WarningCode::Disturbed.says(text));
        }
        measurements.shared_gpu = self.watch.saw_others && loaded.clock == Clock::CudaEvents;
        let samples = std::mem::take(&mut process.samples);
        let client = &self.machine.client;
        let wave = self.finished_waves;
        measurements.add_process(
            client,
            &mut process.session,
            wave,
            process.first_result,
            samples,
            host_runs,
        )?;
        let began = Instant::now();
        measurements.add_generation(&mut process.session)?;
        if wave == 0 {
            // Like the load runs, the first generations do not use up the time for further waves.
            self.began += began.elapsed();
        }
        Ok(())
    }
}

/// How many end-to-end calls a process times, and for how long at most.
fn host_runs(workload: &Workload, sets: usize, is_first_process: bool) -> HostRuns {
    let effort = workload.effort;
    if workload.host_runs >= effort.iterations {
        let count = if workload.pass_time.is_some() {
            workload.host_runs.next_multiple_of(sets)
        } else {
            workload.host_runs
        };
        return HostRuns {
            count,
            time: effort.cap.saturating_mul(2).clamp(HOST_TIME, MAX_HOST_TIME),
        };
    }
    let min_count = if is_first_process { effort.host_runs() } else { 0 };
    HostRuns { count: workload.host_runs.max(min_count), time: HOST_TIME }
}
