//! The meter of programs and criterion benchmarks, whose processes run one after the other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::Latency;
use trtbench_protocol::stats::median;
use trtbench_protocol::units::Bytes;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{DeviceLock, Ready, probe_host};

use super::libraries;
use super::meter::{Failure, Measured, Meter, Workload, blame};
use super::sides::{SideId, Sides};
use super::stats::spread;
use super::watch::GpuWatch;
use crate::side::Machine;
use crate::store::{Process, Row, SubjectKind};
use crate::subject::{GpuActivity, blank_row, command};
use crate::suite::{EffortSettings, Entry};
use crate::verdict::SideDifference;

/// It holds the devices' locks for as long as it lives.
pub struct CommandMeter<'a> {
    machine: &'a Machine,
    effort: &'a EffortSettings,
    sides: Sides<Runs<'a>>,
    began: Instant,
    finished_waves: usize,
    watch: GpuWatch,
    _locks: Vec<DeviceLock>,
}

/// All that the runs of one side have shown.
struct Runs<'a> {
    entry: &'a Entry,
    ready: &'a Ready,
    times_ns: Vec<f64>,
    processes: Vec<Process>,
    items: Option<u64>,
    libraries: Option<BTreeMap<String, String>>,
    /// Whether further runs are traced. One that leaves the GPU alone ends that.
    is_traced: bool,
    activity: GpuActivity,
    trace_fault: Option<String>,
    warnings: Vec<Warning>,
}

impl<'a> CommandMeter<'a> {
    /// Waits for the devices, and makes the untimed runs.
    pub fn new(
        machine: &'a Machine,
        old: Option<(&'a Entry, &'a Ready)>,
        new: (&'a Entry, &'a Ready),
        effort: &'a EffortSettings,
    ) -> Result<Self, Failure> {
        let job = &new.1.job;
        let locks = machine.client.lock_to_measure(job).map_err(blame(SideId::New))?;
        let mut sides = Sides { old: old.map(Runs::new), new: Runs::new(new) };
        // The new side comes first, so that a command which fails on both sides runs only once.
        for &side in sides.ids().iter().rev() {
            let runs = &mut sides[side];
            command::warm_up(&machine.client, runs.ready, effort.warmup)
                .and_then(|loaded| runs.note_libraries(machine, loaded))
                .map_err(blame(side))?;
        }
        let watch = GpuWatch::new(job.gpu.as_ref());
        Ok(Self {
            machine,
            effort,
            sides,
            began: Instant::now(),
            finished_waves: 0,
            watch,
            _locks: locks,
        })
    }

    fn measure_process(&mut self, side: SideId, workload: &Workload) -> Result<()> {
        let client = &self.machine.client;
        let runs = &mut self.sides[side];
        let timed = command::time(client, runs.ready, self.effort, workload.runs_for_limits)?;
        let latency_ns = runs.latency(&timed.times_ns).ok_or("the benchmark has no samples")?;
        let mut process = Process {
            rss_bytes: timed.rss,
            host_probe_ns: Some(probe_host() as f64),
            items_per_call: timed.items.map(|items| items as f64),
            ..Process::new(self.finished_waves, latency_ns)
        };
        runs.times_ns.extend(timed.times_ns);
        runs.items = timed.items;
        runs.note_libraries(self.machine, timed.loaded)?;
        if runs.is_traced {
            runs.trace(self.machine, &mut process)?;
            if process.gpu_work.is_some() && self.watch.sees_others(0) {
                let text = "another process was on the GPU, and may have slowed the runs";
                runs.warn(WarningCode::Disturbed.says(text));
            }
        }
        runs.processes.push(process);
        Ok(())
    }
}

impl Meter for CommandMeter<'_> {
    fn measure(&mut self, processes: usize, workload: &Workload) -> Result<(), Failure> {
        for side in self.sides.running_order(processes, self.finished_waves) {
            self.measure_process(side, workload).map_err(blame(side))?;
        }
        self.finished_waves += 1;
        Ok(())
    }

    fn rows(&self) -> Measured {
        Measured { old: self.sides.old.as_ref().map(Runs::row), new: self.sides.new.row() }
    }

    fn output_change(&self) -> Option<SideDifference> {
        None
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

impl<'a> Runs<'a> {
    fn new((entry, ready): (&'a Entry, &'a Ready)) -> Self {
        Self {
            entry,
            ready,
            times_ns: Vec::new(),
            processes: Vec::new(),
            items: None,
            libraries: None,
            is_traced: ready.job.gpu.is_some(),
            activity: GpuActivity::default(),
            trace_fault: None,
            warnings: blank_row(entry).warnings,
        }
    }

    fn is_program(&self) -> bool {
        SubjectKind::from(self.entry.spec.settings.subject) == SubjectKind::Program
    }

    fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn note_libraries(&mut self, machine: &Machine, loaded: BTreeSet<PathBuf>) -> Result<()> {
        if self.libraries.is_none() && !loaded.is_empty() {
            let loaded = Vec::from_iter(loaded);
            self.libraries =
                Some(libraries::versions(machine, self.ready, &loaded, &BTreeMap::new())?);
        }
        Ok(())
    }

    /// Adds the GPU work of one traced run to a process.
    fn trace(&mut self, machine: &Machine, process: &mut Process) -> Result<()> {
        let trace = match command::trace(&machine.client, self.ready) {
            Ok(trace) => trace,
            Err(error) => {
                machine.check_interrupt()?;
                self.note_trace_fault(format!(
                    "under tracing, {}; {}",
                    error.message(),
                    error.help().unwrap_or_default()
                ));
                return Ok(());
            }
        };
        if let Some(fault) = trace.fault.clone() {
            self.note_trace_fault(fault);
        }
        let first = self.processes.iter().find_map(|earlier| earlier.whole_run);
        if first.is_some_and(|first| first.calls.is_some() != trace.has_repeating_call()) {
            let text = "a process was left out of the GPU's figures, since its kernels repeat in only some runs";
            self.warn(WarningCode::ProcessLeftOut.says(text));
            return Ok(());
        }
        match trace.add_to(&mut self.activity) {
            Some((work, whole_run)) => {
                process.gpu_work = Some(work);
                process.whole_run = self.is_program().then_some(whole_run);
            }
            None => self.is_traced = false,
        }
        Ok(())
    }

    fn note_trace_fault(&mut self, cause: String) {
        self.warn(
            WarningCode::NoGpuWork
                .says(format!("the GPU's work was not recorded in full: {cause}")),
        );
        self.trace_fault = Some(cause);
        self.is_traced = false;
    }

    /// An iteration can take less than a nanosecond. A sample of criterion's is the mean of many
    /// iterations, so samples say nothing about the tail.
    fn latency(&self, times_ns: &[f64]) -> Option<Latency> {
        let picoseconds = Vec::from_iter(times_ns.iter().map(|nanos| (nanos * 1e3).round() as u64));
        let fine = Latency::of(&picoseconds)?;
        let tail = |time: Option<f64>| time.filter(|_| self.is_program()).map(|time| time / 1e3);
        Some(Latency {
            min: fine.min / 1e3,
            mean: fine.mean / 1e3,
            p50: fine.p50 / 1e3,
            p80: tail(fine.p80),
            p90: tail(fine.p90),
            p95: tail(fine.p95),
            p99: tail(fine.p99),
            p99_9: tail(fine.p99_9),
            max: fine.max / 1e3,
            stddev: fine.stddev.map(|time| time / 1e3),
        })
    }

    fn row(&self) -> Row {
        let latency_ns = self.latency(&self.times_ns);
        let mean_ns = latency_ns.as_ref().map(|latency| latency.mean).filter(|&mean| mean > 0.0);
        let rss =
            median(self.processes.iter().filter_map(|process| Some(process.rss_bytes?.0 as f64)));
        let mut whole_runs =
            Vec::from_iter(self.processes.iter().filter_map(|process| process.whole_run));
        whole_runs.sort_by_key(|run| run.busy_ns);
        Row {
            arguments: command::arguments(self.ready),
            clock: Some(Clock::Wall),
            items: self.items.map(|items| items as usize),
            libraries: self.libraries.clone().unwrap_or_default(),
            samples: Some(self.times_ns.len()),
            spread: latency_ns.as_ref().and_then(spread),
            latency_ns,
            items_per_second: mean_ns.map(|mean| self.items.unwrap_or(1) as f64 * 1e9 / mean),
            rss_bytes: rss.map(|bytes| Bytes(bytes as u64)),
            gpu_work: self.activity.work(),
            gpu_work_missing: self.trace_fault.clone(),
            whole_run: whole_runs.get(whole_runs.len() / 2).copied(),
            layers: self.activity.layers(),
            timeline: self.activity.timeline(),
            processes: self.processes.clone(),
            times_ns: self.times_ns.iter().map(|nanos| nanos.round() as u64).collect(),
            warnings: self.warnings.clone(),
            ..blank_row(self.entry)
        }
    }
}
