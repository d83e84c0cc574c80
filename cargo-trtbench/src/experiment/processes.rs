//! The real meter: it measures one benchmark, or the two sides of one, in waves of fresh processes.
//!
//! On a GPU, the processes of a wave are loaded together and take short turns, so that drift
//! affects them all alike. On the CPU an idle thread pool still spins, so the processes run one
//! after the other.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use trtbench_graph::accuracy::WrittenOutputs;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::record::Samples;
use trtbench_protocol::warning::WarningCode;
use trtbench_runtime::client::{CARD_WARM_UP, DeviceLock, Monitor, Ready, Session, Warmup};

use super::app_memory::AppMemory;
use super::libraries;
use super::load::{CapacitySearch, LoadPlan};
use super::measurements::Measurements;
use super::meter::{Failure, Measured, Meter, Workload, blame};
use super::outputs::OutputComparison;
use super::sides::{SideId, Sides};
use super::watch::{GpuWatch, RoundReport};
use crate::side::Machine;
use crate::store::{Disturbance, Row};
use crate::subject::{AppChecks, HostRuns, Joined, TimedInputs, kind_of, validate};
use crate::suite::Entry;
use crate::verdict::{AppChange, SideDifference};

/// The number of rounds in a wave. Each process has one turn in each round.
const ROUNDS: usize = 4;
/// How many times a turn is attempted while it is disturbed.
const ATTEMPTS: u32 = 5;
/// The attempts on a GPU that is hardly ever free, where waiting for it again and again is no use.
const ATTEMPTS_ON_BUSY_GPU: u32 = 2;
/// The pause after a disturbed attempt. It is multiplied by the number of the attempt.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long one process times the copies and the end-to-end calls. The calls get half of it.
const HOST_TIME: Duration = Duration::from_secs(2);
/// The most that `HOST_TIME` grows to where a limit is on the end-to-end time. The end-to-end calls
/// then get as long as the runs on the GPU's clock.
const MAX_HOST_TIME: Duration = Duration::from_secs(60);
/// The untimed runs that refill the GPU's caches after another process has had its turn.
const REWARM_RUNS: usize = 8;
/// The time limit of the runs that refill the caches.
const REWARM_TIME: Duration = Duration::from_millis(20);

/// A meter that starts worker processes. It holds the device's lock for as long as it lives.
pub struct ProcessMeter<'a> {
    machine: &'a Machine,
    sides: Sides<Measurements<'a>>,
    began: Instant,
    output_change: OnceCell<Option<SideDifference>>,
    /// The number of calls that a stored old side has replayed, and that the new side must replay too.
    stored_replay: Option<usize>,
    /// Whether the processes of a wave are loaded at the same time.
    load_together: bool,
    finished_waves: usize,
    load_plan: LoadPlan,
    /// The time of all load runs at the rates that were asked for.
    time_under_load: Duration,
    watch: GpuWatch,
    /// This field is last, so that the device is released after all else is dropped.
    _locks: Vec<DeviceLock>,
}

/// A worker process that has loaded the benchmark.
struct RunningProcess<'a> {
    side: SideId,
    session: Session<'a>,
    samples: Samples,
    /// The number of runs to time over all rounds. The warm-up decides it.
    planned_runs: usize,
    /// The position of the process's first run in the order of the input sets.
    first_position: usize,
    /// The time to the first result, if no other process was loading meanwhile.
    first_result: Option<Duration>,
    /// The GPU memory of a side's first process, if that is an application on a GPU.
    app_memory: Option<AppMemory>,
}

impl<'a> RunningProcess<'a> {
    fn new(side: SideId, session: Session<'a>) -> Self {
        Self {
            side,
            session,
            samples: Samples::default(),
            planned_runs: 0,
            first_position: 0,
            first_result: None,
            app_memory: None,
        }
    }
}

impl Meter for ProcessMeter<'_> {
    fn measure(&mut self, processes: usize, workload: &Workload) -> Result<(), Failure> {
        let order = self.sides.running_order(processes, self.finished_waves);
        if self.finished_waves == 0 {
            self.check_fresh_apps()?;
        }
        if let Some(group) = self.try_start_together(&order, workload) {
            self.measure_group(group, workload)?;
        } else {
            for &side in &order {
                let process = self.start(side, 0).map_err(blame(side))?;
                self.measure_group(vec![process], workload)?;
            }
        }
        if self.finished_waves == 0 && workload.pass_time.is_some() {
            self.replay_apps()?;
        }
        self.serve_loads(&order)?;
        // Generation loads an engine of its own, so it waits until the wave's processes have ended.
        let generation_began = Instant::now();
        for side in order {
            self.sides[side].measure_generation(&self.machine.client).map_err(blame(side))?;
        }
        if self.finished_waves == 0 {
            // Like the load runs, the first generation does not use up the time for further waves.
            self.began += generation_began.elapsed();
        }
        self.finished_waves += 1;
        Ok(())
    }

    fn rows(&self) -> Measured {
        Measured { old: self.sides.old.as_ref().map(Measurements::row), new: self.sides.new.row() }
    }

    fn output_change(&self) -> Option<SideDifference> {
        let old = self.sides.old.as_ref()?;
        let new = &self.sides.new;
        let compare = || {
            if let (Some(before), Some(now)) = (&old.app_checks, &new.app_checks) {
                let distance = |input, moments| now.change_since(before, input, moments);
                return AppChange::between(&old.row(), &new.row(), distance)
                    .map(SideDifference::Apps);
            }
            let mut comparison =
                OutputComparison::new(&self.machine.client, old, new.entry, new.ready);
            comparison.add_timed(old.outputs()?, new.outputs()?);
            Some(comparison.finish())
        };
        self.output_change.get_or_init(compare).clone()
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

impl<'a> ProcessMeter<'a> {
    /// Checks and compares any large validation sets, then waits for the device and locks it. The
    /// runs can `reach` so many input sets at most.
    pub fn new(
        machine: &'a Machine,
        old: Option<(&'a Entry, &'a Ready)>,
        new: (&'a Entry, &'a Ready),
        load_plan: LoadPlan,
        reach: usize,
    ) -> Result<Self, Failure> {
        let (entry, ready) = new;
        let validate_old = |(entry, ready): (&'a Entry, &'a Ready)| -> Result<Measurements<'a>> {
            let validated = validate(machine, ready, |_| ())?;
            let joined = Joined::check(&machine.client, ready)?;
            Measurements::new(
                entry,
                ready,
                TimedInputs::new(ready, reach, None)?,
                validated,
                joined,
            )
        };
        let old = old.map(validate_old).transpose().map_err(blame(SideId::Old))?;
        let mut comparison =
            old.as_ref().map(|old| OutputComparison::new(&machine.client, old, entry, ready));
        let compare_part = |outputs: WrittenOutputs| {
            if let Some(comparison) = &mut comparison {
                comparison.add_part(outputs);
            }
        };
        let validated = validate(machine, ready, compare_part).map_err(blame(SideId::New))?;
        let output_change = match validated {
            Some(_) => OnceCell::from(comparison.map(OutputComparison::finish)),
            None => OnceCell::new(),
        };
        let joined = Joined::check(&machine.client, ready).map_err(blame(SideId::New))?;
        let new = TimedInputs::new(ready, reach, old.as_ref().map(|old| &old.timed))
            .and_then(|timed| Measurements::new(entry, ready, timed, validated, joined))
            .map_err(blame(SideId::New))?;
        let job = &new.ready.job;
        let locks = machine.client.lock_to_measure(job).map_err(blame(SideId::New))?;
        Ok(Self {
            machine,
            sides: Sides { old, new },
            output_change,
            stored_replay: None,
            load_together: job.clock == Clock::CudaEvents,
            finished_waves: 0,
            load_plan,
            time_under_load: Duration::ZERO,
            watch: GpuWatch::new(job.gpu.as_ref()),
            began: Instant::now(),
            _locks: locks,
        })
    }

    /// Has an application replay the calls that this stored row of the old side has replayed.
    pub fn replay_like(&mut self, stored: &Row) {
        self.stored_replay = stored.app_results.as_ref().and_then(|results| results.replayed_calls);
    }

    /// Takes the outputs and metrics of an application in a fresh process of each side. This does not
    /// count towards [`Meter::elapsed`].
    fn check_fresh_apps(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        for &side in self.sides.ids() {
            let checks = AppChecks::start(&self.machine.client, self.sides[side].ready);
            self.sides[side].app_checks = checks.map_err(blame(side))?;
        }
        self.began += began.elapsed();
        Ok(())
    }

    /// If the results of either side depend on the number of calls, has both make the same calls. This
    /// does not count towards [`Meter::elapsed`].
    fn replay_apps(&mut self) -> Result<(), Failure> {
        let wanted_by = |&side: &SideId| self.sides[side].app_checks.as_ref()?.calls_to_replay();
        let wanted = self.sides.ids().iter().rev().find_map(wanted_by);
        let Some(calls) = self.stored_replay.or(wanted) else { return Ok(()) };
        let began = Instant::now();
        for &side in self.sides.ids() {
            if let Some(checks) = &mut self.sides[side].app_checks {
                checks.replay(&self.machine.client, calls).map_err(blame(side))?;
            }
        }
        self.began += began.elapsed();
        Ok(())
    }

    /// Searches for each side's capacity, if the benchmark asks for that. None of this time counts
    /// towards [`Meter::elapsed`].
    pub fn find_capacities(&mut self, search: CapacitySearch) -> Result<(), Failure> {
        for &side in self.sides.ids() {
            let Measurements { under_load, timed, .. } = &mut self.sides[side];
            under_load
                .find_capacity(self.machine, &timed.ready, search, self.load_plan.max_time)
                .map_err(blame(side))?;
        }
        self.began = Instant::now();
        Ok(())
    }

    /// Serves the loads that were asked for, in fresh processes in the order of a wave. They have a
    /// time limit of their own, and do not count towards [`Meter::elapsed`].
    fn serve_loads(&mut self, order: &[SideId]) -> Result<(), Failure> {
        let plan = self.load_plan.reaching(self.sides.new.timed.total);
        for one_of_each_side in order.chunks(self.sides.ids().len()) {
            let counts =
                one_of_each_side.iter().map(|&side| self.sides[side].under_load.processes());
            let finished = counts.max().unwrap_or(0);
            if !plan.wants_another_process(finished, self.time_under_load) {
                break;
            }
            let began = Instant::now();
            for &side in one_of_each_side {
                let Measurements { under_load, timed, .. } = &mut self.sides[side];
                under_load
                    .serve_requested(self.machine, &timed.ready, plan, self.finished_waves)
                    .map_err(blame(side))?;
            }
            let took = began.elapsed();
            self.time_under_load += took;
            self.began += took;
        }
        Ok(())
    }

    /// Starts one process while `already_running` other processes of ours are on the device.
    fn start(&mut self, side: SideId, already_running: usize) -> Result<RunningProcess<'a>> {
        let measurements = &mut self.sides[side];
        let is_first = !measurements.has_loaded();
        let shared_before = is_first && self.watch.sees_others(already_running);
        let monitor = if is_first { self.watch.monitor() } else { None };
        let card_before = monitor.and_then(Monitor::card_memory);
        let mut session = Session::start(&self.machine.client, &measurements.timed.ready)?;
        let app_memory = match monitor {
            Some(monitor) if session.loaded.own_context => {
                AppMemory::new(monitor, session.process_id(), card_before)
            }
            _ => None,
        };
        if is_first {
            measurements.record_first_load(&mut session)?;
            let loaded = &session.loaded;
            let uses_gpu = loaded.clock == Clock::CudaEvents || loaded.own_context;
            if uses_gpu && !self.watch.is_available() {
                measurements.warn(WarningCode::Unwatched.says(
                    "NVML does not show this GPU, so other processes and throttling would go unnoticed",
                ));
            }
            if (loaded.whole_card_memory || app_memory.is_some_and(|app| app.reads_whole_card()))
                && (shared_before || self.watch.sees_others(already_running + 1))
            {
                measurements.mark_memory_disturbed();
            }
        } else {
            measurements.check_later_load(&session.loaded)?;
        }
        let first_result = Some(session.first_result);
        Ok(RunningProcess { first_result, app_memory, ..RunningProcess::new(side, session) })
    }

    /// Starts all processes of a wave, or returns `None` if they must run one after the other.
    fn try_start_together(
        &mut self,
        order: &[SideId],
        workload: &Workload,
    ) -> Option<Vec<RunningProcess<'a>>> {
        if !self.load_together || order.len() <= 1 {
            return None;
        }
        // The processes may not all fit in memory, or the GPU may admit only one process. An error
        // with any other cause shows again when they are started one by one.
        let group = self.start_together(order, workload).ok();
        self.load_together = group.is_some();
        group
    }

    fn start_together(
        &mut self,
        order: &[SideId],
        workload: &Workload,
    ) -> Result<Vec<RunningProcess<'a>>> {
        // The first process of each side loads alone, since its memory and load time are recorded.
        let alone_count = if workload.loads_alone {
            order.len()
        } else if self.finished_waves == 0 {
            self.sides.ids().len()
        } else {
            0
        };
        let (alone, in_parallel) = order.split_at(alone_count);
        let mut group = Vec::new();
        for &side in alone {
            group.push(self.start(side, group.len())?);
        }
        let client = &self.machine.client;
        let sides = &self.sides;
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for &side in in_parallel {
                let ready = &sides[side].timed.ready;
                threads.push((side, scope.spawn(move || Session::start(client, ready))));
            }
            for (side, thread) in threads {
                let started = thread.join().map_err(|_| error!("a worker did not start"))?;
                group.push(RunningProcess::new(side, started?));
            }
            Ok(group)
        })
    }

    /// Warms up a group of running processes, times them in turns, and ends them.
    fn measure_group(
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

    /// Collects a process's figures, between the two watches of the memory that its calls keep. The
    /// watches do not count towards [`Meter::elapsed`].
    fn collect_with_memory(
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
        )
    }
}

/// How many times to attempt a turn, given how the side's earlier rounds went.
fn allowed_attempts(so_far: Disturbance) -> u32 {
    let is_gpu_always_busy = so_far.kept >= ROUNDS && so_far.kept * 2 > so_far.rounds;
    if is_gpu_always_busy { ATTEMPTS_ON_BUSY_GPU } else { ATTEMPTS }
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
