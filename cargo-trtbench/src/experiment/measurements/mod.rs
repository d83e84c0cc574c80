//! Accumulates what the processes of one side of a benchmark measure.

mod row;

use std::collections::BTreeMap;
use std::time::Duration;

use tempfile::TempDir;
use trtbench_graph::accuracy::{OutputSummary, WrittenOutputs};
use trtbench_protocol::device::{Clock, GpuState};
use trtbench_protocol::error::Result;
use trtbench_protocol::record::{
    Accuracy, Generation, Latency, Loaded, Memory, Overheads, Recording, Samples, Stage,
};
use trtbench_protocol::stats::median;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Client, Ready, Session};

use super::growth::GrowthSoFar;
use super::load::LoadResults;
use super::set_times::SetTimesSoFar;
use super::stats::{event_latency, level_shift};
use crate::store::{Disturbance, GpuWork, Process, ScoredAgainst};
use crate::subject::{
    AppChecks, Extras, GpuActivity, HostRuns, Joined, TimedInputs, Validated, accuracy, blank_row,
    generation, given, kind_of, require_same_count,
};
use crate::suite::Entry;

/// How many times the first process is asked for its GPU memory. Each request reads the memory
/// during one inference, and the last answer is kept.
const MEMORY_READINGS: usize = 3;

fn latency(times: &[u64], clock: Clock) -> Option<Latency> {
    if clock == Clock::CudaEvents { event_latency(times) } else { Latency::of(times) }
}

/// The items in each input, if the benchmark is an application that counts them.
fn items_of_inputs(loaded: &Loaded) -> Option<&[usize]> {
    let items = &loaded.app_inputs.as_ref()?.items;
    (!items.is_empty()).then_some(items)
}

/// The mean number of items in these timed calls of an application that counts them.
fn items_per_call(loaded: &Loaded, samples: &Samples) -> Option<f64> {
    let items = items_of_inputs(loaded)?;
    let total: f64 = samples.sets.iter().map(|&input| items[input] as f64).sum();
    Some(total / samples.sets.len().max(1) as f64)
}

/// The facts that all processes share. They come from the first process, which loads while no
/// other process of ours is loading.
struct FirstLoad {
    loaded: Loaded,
    memory: Option<Memory>,
    memory_disturbed: bool,
}

/// Everything that has been measured of one side so far.
pub struct Measurements<'a> {
    pub entry: &'a Entry,
    pub ready: &'a Ready,
    pub timed: TimedInputs,
    input_options: Option<BTreeMap<String, String>>,
    scored_against: Option<ScoredAgainst>,
    /// The files of each input set, if files name the sets.
    set_files: Vec<String>,
    set_times: SetTimesSoFar,
    /// The runs that have been planned for the processes so far.
    pub planned_runs: usize,
    first_load: Option<FirstLoad>,
    warmup_runs: Option<usize>,
    /// The timed runs of all processes, pooled.
    samples: Samples,
    processes: Vec<Process>,
    /// The first process's overheads, with the end-to-end times of all processes.
    overheads: Overheads,
    /// The folder that holds the first process's outputs.
    outputs: Option<TempDir>,
    summary: Option<OutputSummary>,
    accuracy: Option<Accuracy>,
    /// For an application with outputs or metrics, what it has returned.
    pub app_checks: Option<AppChecks<'a>>,
    joined: Joined,
    /// The medians before and after the first level shift in any process's timed runs.
    level_shift: Option<(f64, f64)>,
    activity: GpuActivity,
    /// The stages of a call in each process.
    stages: Vec<Vec<Stage>>,
    /// Why a process that has a CUDA context could not record its GPU work.
    recording_error: Option<String>,
    gpu_state: Option<GpuState>,
    pub disturbance: Disturbance,
    /// Whether another process was on the GPU while this side was timed by CUDA events.
    pub shared_gpu: bool,
    pub growth: GrowthSoFar,
    pub under_load: LoadResults,
    /// For a decoder, the generation figures of each process.
    generations: Vec<Generation>,
    /// The inference libraries that any process had loaded by its end, if those could be listed.
    pub libraries: Option<BTreeMap<String, String>>,
    warnings: Vec<Warning>,
}

impl<'a> Measurements<'a> {
    /// `validated` is given if the outputs were checked beforehand, on more input sets than one
    /// process holds.
    pub fn new(
        entry: &'a Entry,
        ready: &'a Ready,
        timed: TimedInputs,
        validated: Option<Validated>,
        joined: Joined,
    ) -> Result<Self> {
        let mut warnings = blank_row(entry).warnings;
        warnings.extend(ready.warnings().chain(&joined.warning).cloned());
        let options = &entry.spec.settings.inputs;
        let sets = ready.prepared().map(|prepared| &prepared.inputs);
        let job = ready.job.engine();
        Ok(Self {
            entry,
            ready,
            input_options: job.map(|job| given::input_options(options, job)).transpose()?,
            scored_against: job.map(|job| given::scored_against(job)).transpose()?.flatten(),
            set_files: sets.map(|sets| given::set_files(options, sets)).unwrap_or_default(),
            set_times: SetTimesSoFar::new(timed.total),
            planned_runs: 0,
            timed,
            first_load: None,
            warmup_runs: None,
            samples: Samples::default(),
            processes: Vec::new(),
            overheads: Overheads::default(),
            outputs: None,
            summary: validated.as_ref().map(|validated| validated.summary.clone()),
            accuracy: validated.and_then(|validated| validated.accuracy),
            app_checks: None,
            joined,
            level_shift: None,
            activity: GpuActivity::default(),
            stages: Vec::new(),
            recording_error: None,
            gpu_state: None,
            disturbance: Disturbance::default(),
            shared_gpu: false,
            growth: GrowthSoFar::default(),
            under_load: LoadResults::default(),
            generations: Vec::new(),
            libraries: None,
            warnings,
        })
    }

    /// Whether processes have been timed, and none of them reached every input set.
    pub fn has_missed_sets(&self) -> bool {
        self.has_samples() && self.processes.iter().all(|process| process.pass_ns.is_none())
    }

    /// Whether the first process of this side has loaded.
    pub fn has_loaded(&self) -> bool {
        self.first_load.is_some()
    }

    pub fn has_samples(&self) -> bool {
        !self.samples.times.is_empty()
    }

    /// Records the load time and the memory. The session must have had the GPU to itself while it
    /// loaded.
    pub fn record_first_load(&mut self, session: &mut Session) -> Result<()> {
        let loaded = session.loaded.clone();
        if let Some(inputs) = &loaded.app_inputs {
            // Only a running application knows its inputs, since listing it does not consume them.
            self.timed.total = inputs.count;
            self.set_times = SetTimesSoFar::new(inputs.count);
        }
        let mut memory = None;
        if loaded.clock == Clock::CudaEvents {
            for _ in 0..MEMORY_READINGS {
                memory = session.memory()?;
            }
        }
        self.warnings.extend_from_slice(&loaded.warnings);
        self.first_load = Some(FirstLoad { loaded, memory, memory_disturbed: false });
        Ok(())
    }

    /// Refuses a later process of an application that has another number of inputs than the first.
    pub fn check_later_load(&self, loaded: &Loaded) -> Result<()> {
        match &loaded.app_inputs {
            Some(inputs) => require_same_count(self.timed.total, inputs.count),
            None => Ok(()),
        }
    }

    /// Adds a warning, unless an equal one is there already.
    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Keeps the GPU memory of an application's first process.
    pub fn record_app_memory(&mut self, memory: Memory) {
        if let Some(first_load) = &mut self.first_load {
            first_load.memory = Some(memory);
        }
    }

    /// Notes that the memory figure may include the allocations of other processes.
    pub fn mark_memory_disturbed(&mut self) {
        if let Some(first_load) = &mut self.first_load {
            first_load.memory_disturbed = true;
        }
        self.warn(WarningCode::DoubtfulMemory.says(
            "the GPU memory may be wrong: it was measured for the whole card, which other processes were using",
        ));
    }

    /// Keeps the number of warm-up runs of the first process.
    pub fn record_warm_up(&mut self, runs: usize) {
        self.warmup_runs.get_or_insert(runs);
    }

    /// Keeps the latest state of the GPU, with every reason for throttling that was ever seen.
    pub fn record_gpu_state(&mut self, mut state: GpuState) {
        if let Some(earlier) = self.gpu_state.take() {
            state.throttled_by.extend(earlier.throttled_by);
        }
        state.throttled_by.sort();
        state.throttled_by.dedup();
        self.gpu_state = Some(state);
    }

    /// Adds a process whose runs have been timed. The first process also supplies the times of the
    /// copies and the outputs for the accuracy check.
    pub fn add_process(
        &mut self,
        client: &Client,
        session: &mut Session,
        wave: usize,
        first_result: Option<Duration>,
        samples: Samples,
        host_runs: HostRuns,
    ) -> Result<()> {
        if !self.is_timed_like_first(&session.loaded, &samples) {
            let text = "a process was left out, since its launch mode or gating differed from the first process's";
            self.warn(WarningCode::ProcessLeftOut.says(text));
            return Ok(());
        }
        if let Some(checks) = &mut self.app_checks
            && wave == 0
        {
            checks.add_timed_process(session)?;
        }
        let clock = session.loaded.clock;
        let kind = kind_of(&self.ready.job.spec);
        let Extras { overheads, recording, stages, warning } =
            kind.read_extras(session, samples.times.len(), host_runs)?;
        self.stages.push(stages);
        if let Some(warning) = warning {
            self.warn(warning);
        }
        let end_to_end_ns = Latency::of(&overheads.end_to_end);
        if self.has_samples() {
            self.overheads.end_to_end.extend(overheads.end_to_end);
        } else {
            self.overheads = overheads;
            // The outputs of a large set have been checked beforehand.
            if kind.gives_outputs(self.ready) && !self.timed.is_large() {
                self.check_outputs(client, session)?;
            }
        }
        let gpu_work = recording.and_then(|recording| self.add_recording(recording));
        let sets = samples.sets.iter().map(|&slot| self.timed.set_in(slot));
        let pass_ns = self.set_times.add_process(sets.zip(samples.times.iter().copied()));
        if let Some(latency_ns) = latency(&samples.times, clock) {
            let host_probe_ns = median(samples.host_probes.iter().map(|&time| time as f64));
            let timed = Process::new(wave, latency_ns);
            self.processes.push(Process {
                pass_ns,
                end_to_end_ns,
                gpu_work,
                first_result_ms: first_result.map(|time| time.as_micros() as f64 / 1e3),
                rss_bytes: samples.peak_resident,
                host_probe_ns,
                cpu_wait_ns: (samples.cpu_wait_ns > 0)
                    .then(|| (samples.cpu_wait_ns as f64 / samples.times.len() as f64).round()),
                items_per_call: items_per_call(&session.loaded, &samples),
                ..timed
            });
        }
        if self.level_shift.is_none() {
            self.level_shift = level_shift(&samples.times, clock);
        }
        self.samples.append(samples);
        Ok(())
    }

    /// Whether a process has the first one's launch mode and gating, so that their times can be
    /// pooled.
    fn is_timed_like_first(&self, loaded: &Loaded, samples: &Samples) -> bool {
        let first_launch = self.first_load.as_ref().and_then(|first| first.loaded.launch);
        let same_gating = !self.has_samples() || samples.ungated == self.samples.ungated;
        loaded.launch == first_launch && same_gating
    }

    /// For a decoder, times generation in the process that was just added.
    pub fn add_generation(&mut self, session: &mut Session) -> Result<()> {
        let Some(process) = self.processes.get_mut(self.generations.len()) else { return Ok(()) };
        let Some(generated) = generation::generate(session, self.ready)? else { return Ok(()) };
        process.generation = Some((&generated).into());
        for warning in generation::warnings(&generated, &self.ready.job) {
            self.warn(warning);
        }
        self.generations.push(generated);
        Ok(())
    }

    /// Adds the recorded calls of one process of an application, and returns their summary.
    fn add_recording(&mut self, recording: Recording) -> Option<GpuWork> {
        match recording {
            Recording::Calls { names, calls } => self.activity.add(&names, calls),
            Recording::NoContext => None,
            Recording::Unavailable(cause) => {
                let text = format!("the GPU's work was not recorded: {cause}");
                self.warn(WarningCode::NoGpuWork.says(text));
                self.recording_error = Some(cause);
                None
            }
        }
    }

    /// Has the session write its outputs, checks their accuracy, and keeps them for a comparison.
    fn check_outputs(&mut self, client: &Client, session: &mut Session) -> Result<()> {
        let options = &self.ready.job.spec.settings.accuracy;
        let Some(model) = self.ready.prepared() else { return Ok(()) };
        let folder = accuracy::scratch()?;
        session.outputs(folder.path())?;
        let written = WrittenOutputs { model, folder: folder.path() };
        if self.summary.is_none() {
            self.summary = Some(OutputSummary::of(written, options)?);
        }
        if self.accuracy.is_none()
            && let Some(job) = self.ready.job.engine()
            && job.prepared.reference.is_some()
        {
            self.accuracy = Some(accuracy::check(client, &self.ready.body, job, folder.path())?);
        }
        self.outputs = Some(folder);
        Ok(())
    }

    /// The outputs that the first process wrote, if it wrote any.
    pub fn outputs(&self) -> Option<WrittenOutputs<'_>> {
        let folder = self.outputs.as_ref()?;
        Some(WrittenOutputs { model: self.ready.prepared()?, folder: folder.path() })
    }
}
