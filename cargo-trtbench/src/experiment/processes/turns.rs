//! Warms up a group of running processes, and times them in turns.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::warning::WarningCode;
use trtbench_runtime::client::{CARD_WARM_UP, Warmup};

use super::{ProcessMeter, RunningProcess};
use crate::experiment::meter::{Failure, Workload, blame};
use crate::experiment::watch::RoundReport;
use crate::store::Disturbance;
use crate::subject::kind_of;

/// The number of rounds in a wave. Each process has one turn in each round.
const ROUNDS: usize = 4;
/// How many times a turn is attempted while it is disturbed.
const ATTEMPTS: u32 = 5;
/// The attempts on a GPU that is hardly ever free, where waiting for it again and again is no use.
const ATTEMPTS_ON_BUSY_GPU: u32 = 2;
/// The pause after a disturbed attempt. It is multiplied by the number of the attempt.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The untimed runs that refill the GPU's caches after another process has had its turn.
const REWARM_RUNS: usize = 8;
/// The time limit of the runs that refill the caches.
const REWARM_TIME: Duration = Duration::from_millis(20);

impl<'a> ProcessMeter<'a> {
    /// Warms up a group of running processes, times them in turns, and ends them.
    pub(super) fn measure_group(
        &mut self,
        mut group: Vec<RunningProcess<'a>>,
        workload: &Workload,
    ) -> Result<(), Failure> {
        self.warm_up(&mut group, workload)?;
        let group_size = group.len();
        for round in 0..ROUNDS {
            for turn in 0..group_size {
                // Every other round runs backwards, so that no process is always the earliest.
                let index = if round % 2 == 0 { turn } else { group_size - 1 - turn };
                let process = &mut group[index];
                self.take_turn(process, workload, ROUNDS - round, group_size)
                    .map_err(blame(process.side))?;
            }
        }
        for process in &mut group {
            self.finish_pass(process, workload, group_size).map_err(blame(process.side))?;
            self.collect_with_memory(process, workload, group_size).map_err(blame(process.side))?;
        }
        // A process takes a while to release its CUDA context, so they are ended in parallel.
        std::thread::scope(|scope| {
            for process in group {
                scope.spawn(move || drop(process));
            }
        });
        Ok(())
    }

    /// Warms up each process, and plans its number of runs from the times that it showed.
    fn warm_up(
        &mut self,
        group: &mut [RunningProcess],
        workload: &Workload,
    ) -> Result<(), Failure> {
        let group_size = group.len();
        let began = Instant::now();
        for (index, process) in group.iter_mut().enumerate() {
            // The GPU itself warms up whichever process keeps it busy, so only the last process
            // has to run for the rest of that time.
            let is_last = index + 1 == group_size;
            let min_time =
                if is_last { CARD_WARM_UP.saturating_sub(began.elapsed()) } else { Duration::ZERO };
            let mut warm_up = || process.session.warm_up(workload.effort.warmup, min_time);
            // NVML's readings may delay the calls, so they go on only while no call is timed.
            let warmed = match (&mut process.app_memory, self.watch.monitor()) {
                (Some(memory), Some(monitor)) => memory.follow(monitor, warm_up),
                _ => warm_up(),
            };
            let warmed = warmed.map_err(blame(process.side))?;
            let measurements = &mut self.sides[process.side];
            process.planned_runs = workload.in_whole_passes(
                workload.runs(warmed.typical),
                measurements.timed.total,
                process.session.loaded.clock,
            );
            if workload.pass_time.is_none() {
                // Processes that need not time every set each go on where the one before stops.
                process.first_position = measurements.planned_runs;
            }
            measurements.planned_runs += process.planned_runs;
            measurements.record_warm_up(warmed.runs);
            if warmed.unsettled {
                let text = "the times had not settled when the warm-up ended";
                measurements.warn(WarningCode::Unsettled.says(text));
            }
        }
        Ok(())
    }

    /// Times one round's share of a process's runs.
    fn take_turn(
        &mut self,
        process: &mut RunningProcess,
        workload: &Workload,
        rounds_left: usize,
        group_size: usize,
    ) -> Result<()> {
        let runs_left = process.planned_runs.saturating_sub(process.samples.times.len());
        let runs = runs_left.div_ceil(rounds_left);
        let first = process.first_position + process.samples.times.len();
        let timed = &self.sides[process.side].timed;
        let slots: Vec<usize> =
            (first..first + runs).map(|position| timed.slot_at(position)).collect();
        self.time_runs(process, &slots, workload.effort.cap / ROUNDS as u32, group_size)
    }

    /// Where the process must time every input set, times those that its turns did not reach.
    fn finish_pass(
        &mut self,
        process: &mut RunningProcess,
        workload: &Workload,
        group_size: usize,
    ) -> Result<()> {
        let measurements = &self.sides[process.side];
        let total = measurements.timed.total;
        let Some(pass_time) = workload.pass_time else { return Ok(()) };
        // Where one process ran out of time, the others would too.
        if total == 1 || measurements.has_missed_sets() {
            return Ok(());
        }
        let began = Instant::now();
        // A worker of an earlier release takes its sets in its own order, so it may need a whole
        // further pass.
        let mut runs_left = total;
        while runs_left > 0 && began.elapsed() < pass_time {
            let done: HashSet<usize> = process.samples.sets.iter().copied().collect();
            let timed = &self.sides[process.side].timed;
            let all = (0..total).map(|position| timed.slot_at(position));
            let missing: Vec<usize> = all.filter(|slot| !done.contains(slot)).collect();
            if missing.is_empty() {
                break;
            }
            runs_left = runs_left.saturating_sub(missing.len());
            self.time_runs(
                process,
                &missing,
                pass_time.saturating_sub(began.elapsed()),
                group_size,
            )?;
        }
        Ok(())
    }

    /// Times one run on the input set in each of `slots`, within `cap`. The runs are repeated while
    /// they are disturbed.
    fn time_runs(
        &mut self,
        process: &mut RunningProcess,
        slots: &[usize],
        cap: Duration,
        group_size: usize,
    ) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let measurements = &mut self.sides[process.side];
        let session = &mut process.session;
        let spec = &measurements.ready.job.spec;
        let leaves_gpu_idle =
            spec.settings.conditions.idle_gap_ns.is_some() || kind_of(spec).leaves_gpu_idle();
        let attempts = allowed_attempts(measurements.disturbance);
        for attempt in 1..=attempts {
            if attempt > 1 {
                // The GPU has slowed down again during the pause.
                session.warm_up(Warmup::Time(CARD_WARM_UP), Duration::ZERO)?;
            } else if group_size > 1 {
                session.sample(REWARM_RUNS, REWARM_TIME)?;
            }
            let samples = if measurements.timed.total > 1 {
                session.sample_sets(slots, cap)?
            } else {
                session.sample(slots.len(), cap)?
            };
            let uses_gpu = session.loaded.clock == Clock::CudaEvents || session.loaded.own_context;
            let RoundReport { gpu_state, disturbed } = if uses_gpu {
                self.watch.check_round(&samples, group_size, leaves_gpu_idle)
            } else {
                RoundReport::default()
            };
            if let Some(state) = gpu_state {
                measurements.record_gpu_state(state);
            }
            let disturbance = &mut measurements.disturbance;
            if disturbed && attempt == 1 {
                disturbance.repeated += 1;
            }
            if !disturbed || attempt == attempts {
                disturbance.rounds += 1;
                disturbance.kept += usize::from(disturbed);
                process.samples.append(samples);
                break;
            }
            std::thread::sleep(RETRY_PAUSE * attempt);
        }
        Ok(())
    }
}

/// How many times to attempt a turn, given how the side's earlier rounds went.
fn allowed_attempts(so_far: Disturbance) -> u32 {
    let is_gpu_always_busy = so_far.kept >= ROUNDS && so_far.kept * 2 > so_far.rounds;
    if is_gpu_always_busy { ATTEMPTS_ON_BUSY_GPU } else { ATTEMPTS }
}
