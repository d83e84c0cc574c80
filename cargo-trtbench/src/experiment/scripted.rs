//! An experiment on a GPU whose times a test makes up. All else is the real code.

use std::time::Duration;

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Declaration;
use trtbench_protocol::stats::clock_step;

use super::meter::{Failure, Measured, Meter, Workload};
use super::schedule::{Purpose, Schedule};
use super::stats::event_latency;
use super::stopping::{MAX_TIME, Stopping};
use super::trial::running_order;
use super::waves::{self, Question};
use crate::store::{Environment, Process, Row};
use crate::suite::EffortSettings;
use crate::verdict::{Limit, Observed, Old};

#[derive(Default)]
pub struct Script {
    pub live: bool,
    pub stored: Option<Row>,
    pub saving: bool,
    pub effort: EffortSettings,
    pub limits: Vec<String>,
    /// The other benchmarks of the suite.
    pub others: usize,
    pub seconds_a_wave: u64,
}

impl Script {
    pub fn live() -> Self {
        Self { live: true, ..Self::default() }
    }

    /// `times` gives those of the next process of a side. Returns the new side's row, and the
    /// processes that each side had in each wave.
    pub fn run(&self, times: impl FnMut(usize) -> Vec<u64>) -> (Row, Vec<usize>) {
        let (live, saving, environment) = (self.live, self.saving, &Environment::default());
        let spec = Declaration::default().expand().unwrap().remove(0);
        let purpose = Purpose { live, compared: live || self.stored.is_some(), saving };
        let limits = Limit::parse_all(&self.limits).unwrap();
        let schedule =
            Schedule::new(&spec, Clock::CudaEvents, &limits, &self.effort, purpose, MAX_TIME);
        let stopping = Stopping::new(
            self.stored.as_ref().map_or(0, |row| row.processes.len()),
            live,
            MAX_TIME,
        );
        let question = Question {
            stored: self
                .stored
                .as_ref()
                .map_or(Old::NotAsked, |row| Old::Stored(Observed { row, environment })),
            environment,
            benchmarks: self.others + 1,
            force: false,
            saving,
            may_steady: self.effort.processes.is_none(),
        };
        let row =
            Row { clock: Some(Clock::CudaEvents), limits: self.limits.clone(), ..Row::default() };
        let mut meter = Scripted {
            script: self,
            times,
            sides: vec![row; 1 + usize::from(live)],
            waves: Vec::new(),
        };
        let measured = waves::measure(&mut meter, &schedule, &stopping, &question);
        (measured.map_err(|failure| failure.error).unwrap().new, meter.waves)
    }
}

struct Scripted<'a, F> {
    script: &'a Script,
    times: F,
    sides: Vec<Row>,
    waves: Vec<usize>,
}

impl<F: FnMut(usize) -> Vec<u64>> Meter for Scripted<'_, F> {
    fn measure(&mut self, processes: usize, _: &Workload) -> Result<(), Failure> {
        let wave = self.waves.len();
        for side in running_order(self.sides.len(), processes, wave) {
            let times = (self.times)(side);
            let latency_ns = event_latency(&times).unwrap();
            self.sides[side].processes.push(Process {
                wave,
                latency_ns,
                end_to_end_ns: None,
                gpu_work: None,
                generation: None,
            });
            self.sides[side].times_ns.extend(times);
        }
        self.waves.push(processes);
        Ok(())
    }

    fn rows(&self) -> Measured {
        let mut rows = self.sides.iter().map(|row| Row {
            latency_ns: event_latency(&row.times_ns),
            clock_step_ns: clock_step(&row.times_ns),
            ..row.clone()
        });
        Measured { new: rows.next_back().unwrap(), old: rows.next() }
    }

    fn outputs_moved(&self) -> Option<OutputChange> {
        None
    }

    fn elapsed(&self) -> Duration {
        Duration::from_secs(self.script.seconds_a_wave * self.waves.len() as u64)
    }
}
