//! Runs the real schedule, stopping rule and verdict on times that a test makes up.

use std::time::Duration;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Declaration;
use trtbench_protocol::stats::clock_step;

use super::meter::{Failure, Measured, Meter, Workload};
use super::schedule::{Purpose, Schedule};
use super::sides::{SideId, Sides};
use super::stats::event_latency;
use super::stopping::{MAX_TIME, Stopping};
use super::waves::{self, VerdictContext};
use crate::store::{Environment, Process, Row, SubjectKind};
use crate::suite::EffortSettings;
use crate::verdict::SideDifference;
use crate::verdict::{Limit, Observed, Old};

/// The settings of a scripted experiment.
#[derive(Default)]
pub struct Script {
    /// Whether an old side is measured in turns with the new one.
    pub live: bool,
    /// The baseline to compare with.
    pub stored: Option<Row>,
    /// Whether the results will be a baseline.
    pub saving: bool,
    /// Whether the times are an application's by the wall clock, and not an engine's on a GPU.
    pub is_app: bool,
    pub effort: EffortSettings,
    pub limits: Vec<String>,
    /// How many other benchmarks the suite has.
    pub other_benchmarks: usize,
    pub seconds_per_wave: u64,
}

impl Script {
    pub fn live() -> Self {
        Self { live: true, ..Self::default() }
    }

    /// Runs the experiment. `times` gives the timed runs of the next process of a side. Returns the
    /// new side's row, and the number of processes per side in each wave.
    pub fn run(&self, times: impl FnMut(SideId) -> Vec<u64>) -> (Row, Vec<usize>) {
        let Self { live, saving, .. } = *self;
        let spec = Declaration::default().expand().unwrap().remove(0);
        let purpose = Purpose { live, compared: live || self.stored.is_some(), saving };
        let limits = Limit::parse_all(&self.limits).unwrap();
        let clock = if self.is_app { Clock::Wall } else { Clock::CudaEvents };
        let subject = if self.is_app { SubjectKind::App } else { SubjectKind::Engine };
        let schedule = Schedule::new(&spec, clock, &limits, &self.effort, purpose, MAX_TIME);
        let stored_processes = self.stored.as_ref().map_or(0, |row| row.processes.len());
        let stopping = Stopping::new(stored_processes, live, MAX_TIME);

        let environment = &Environment::default();
        let stored = match &self.stored {
            Some(row) => Old::Stored(Observed { row, environment }),
            None => Old::NotAsked,
        };
        let context = VerdictContext {
            stored,
            environment,
            benchmarks: self.other_benchmarks + 1,
            force: false,
            saving,
            may_extend_baseline: self.effort.processes.is_none(),
        };
        let row =
            Row { subject, clock: Some(clock), limits: self.limits.clone(), ..Row::default() };
        let sides = Sides { old: live.then(|| row.clone()), new: row };
        let mut meter = ScriptedMeter { script: self, times, sides, waves: Vec::new() };
        let measured = waves::measure(&mut meter, &schedule, &stopping, &context);
        let measured = measured.map_err(|failure| failure.error).unwrap();
        (measured.new, meter.waves)
    }
}

struct ScriptedMeter<'a, F> {
    script: &'a Script,
    times: F,
    sides: Sides<Row>,
    /// The number of processes per side in each wave so far.
    waves: Vec<usize>,
}

impl<F: FnMut(SideId) -> Vec<u64>> Meter for ScriptedMeter<'_, F> {
    fn measure(&mut self, processes: usize, _: &Workload) -> Result<(), Failure> {
        let wave = self.waves.len();
        for side in self.sides.running_order(processes, wave) {
            let times = (self.times)(side);
            let row = &mut self.sides[side];
            row.processes.push(Process::new(wave, event_latency(&times).unwrap()));
            row.times_ns.extend(times);
        }
        self.waves.push(processes);
        Ok(())
    }

    fn rows(&self) -> Measured {
        let summarised = |row: &Row| Row {
            latency_ns: event_latency(&row.times_ns),
            clock_step_ns: clock_step(&row.times_ns),
            ..row.clone()
        };
        Measured { old: self.sides.old.as_ref().map(summarised), new: summarised(&self.sides.new) }
    }

    fn output_change(&self) -> Option<SideDifference> {
        None
    }

    fn elapsed(&self) -> Duration {
        Duration::from_secs(self.script.seconds_per_wave * self.waves.len() as u64)
    }
}
