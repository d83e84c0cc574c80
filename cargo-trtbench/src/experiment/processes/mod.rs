//! The real meter: it measures one benchmark, or the two sides of one, in waves of fresh processes.
//!
//! On a GPU, the processes of a wave are loaded together and take short turns, so that drift
//! affects them all alike. On the CPU an idle thread pool still spins, so the processes run one
//! after the other.

mod collect;
mod start;
mod turns;
mod untimed;

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use trtbench_graph::accuracy::WrittenOutputs;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::Samples;
use trtbench_runtime::client::{DeviceLock, Ready, Session};

use super::app_memory::AppMemory;
use super::load_plan::LoadPlan;
use super::measurements::Measurements;
use super::meter::{Failure, Measured, Meter, Workload, blame};
use super::outputs::OutputComparison;
use super::sides::{SideId, Sides};
use super::watch::GpuWatch;
use crate::side::Machine;
use crate::subject::{Joined, TimedInputs, validate};
use crate::suite::Entry;
use crate::verdict::{AppChange, SideDifference};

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
        if self.finished_waves == 0 {
            self.check_shared_states(workload)?;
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
}
