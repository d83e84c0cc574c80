//! Gathers what the processes of one benchmark measure, and makes its row from that.

use std::time::Duration;

use tempfile::TempDir;
use trtbench_graph::accuracy::{OutputSummary, WrittenOutputs};
use trtbench_protocol::device::{Clock, GpuState};
use trtbench_protocol::error::Result;
use trtbench_protocol::record::{
    Accuracy, EngineInfo, Generation, Latency, Loaded, Memory, Overheads, Recording, Samples,
};
use trtbench_protocol::stats::clock_step;
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Client, Ready, Session};

use super::load::Serving;
use super::stats::{event_latency, level_shift, spread};
use super::{outputs, watch};
use crate::store::{Disturbance, GpuWork, Process, Row};
use crate::subject::{
    Activity, Extras, HostRuns, accuracy, blank_row, built_row, generation, kind_of,
};
use crate::suite::Entry;

fn latency(times: &[u64], clock: Clock) -> Option<Latency> {
    if clock == Clock::CudaEvents { event_latency(times) } else { Latency::of(times) }
}

/// What is the same in every process, from one that loaded with the GPU to itself.
struct Load {
    loaded: Loaded,
    first_result: Duration,
    memory: Option<Memory>,
    memory_disturbed: bool,
}

pub struct Gathered<'a> {
    entry: &'a Entry,
    pub ready: &'a Ready,
    load: Option<Load>,
    warmup_runs: Option<usize>,
    samples: Samples,
    processes: Vec<Process>,
    /// The first process's, with the end-to-end times of all.
    overheads: Overheads,
    /// The outputs for each input set.
    outputs: Option<(TempDir, OutputSummary)>,
    accuracy: Option<Accuracy>,
    /// The first step that the timed runs of a process held.
    step: Option<(f64, f64)>,
    activity: Activity,
    /// Why a process that has a CUDA context could not record.
    unrecorded: Option<String>,
    gpu_state: Option<GpuState>,
    pub disturbance: Disturbance,
    /// Whether another process was on the GPU while its times were taken there.
    pub had_company: bool,
    pub serving: Serving,
    /// What a decoder did in each process.
    generations: Vec<Generation>,
    warnings: Vec<Warning>,
}

impl<'a> Gathered<'a> {
    /// `accuracy` is that of a validation set with more sets than are timed.
    pub fn new(entry: &'a Entry, ready: &'a Ready, accuracy: Option<Accuracy>) -> Self {
        Self {
            entry,
            ready,
            load: None,
            warmup_runs: None,
            samples: Samples::default(),
            processes: Vec::new(),
            overheads: Overheads::default(),
            outputs: None,
            accuracy,
            step: None,
            activity: Activity::default(),
            unrecorded: None,
            gpu_state: None,
            disturbance: Disturbance::default(),
            had_company: false,
            serving: Serving::default(),
            generations: Vec::new(),
            warnings: blank_row(entry)
                .warnings
                .into_iter()
                .chain(ready.warnings().cloned())
                .collect(),
        }
    }

    pub fn is_described(&self) -> bool {
        self.load.is_some()
    }

    /// The session must have loaded with the GPU to itself.
    pub fn describe(&mut self, session: &mut Session) -> Result<()> {
        let (loaded, mut memory) = (session.loaded.clone(), None);
        for _ in (0..3).filter(|_| loaded.clock == Clock::CudaEvents) {
            memory = session.memory()?;
        }
        self.warnings.extend_from_slice(&loaded.warnings);
        let first_result = session.first_result;
        self.load = Some(Load { loaded, first_result, memory, memory_disturbed: false });
        Ok(())
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn doubt_memory(&mut self) {
        self.load.iter_mut().for_each(|load| load.memory_disturbed = true);
        self.warn(WarningCode::DoubtfulMemory.says(
            "the GPU memory may be wrong: it is the change in the whole card's, which other processes were using",
        ));
    }

    pub fn note_warm_up(&mut self, runs: usize) {
        self.warmup_runs.get_or_insert(runs);
    }

    /// Keeps the last state, and every reason for throttling that was seen.
    pub fn note_state(&mut self, mut state: GpuState) {
        state.throttled_by.extend(self.gpu_state.take().into_iter().flat_map(|it| it.throttled_by));
        state.throttled_by.sort();
        state.throttled_by.dedup();
        self.gpu_state = Some(state);
    }

    /// Adds a process that has been sampled. The first also gives the copies and the accuracy.
    pub fn add(
        &mut self,
        client: &Client,
        session: &mut Session,
        wave: usize,
        samples: Samples,
        host_runs: HostRuns,
    ) -> Result<()> {
        let (first, clock) = (!self.has_samples(), session.loaded.clock);
        let launch = self.load.as_ref().and_then(|load| load.loaded.launch);
        if session.loaded.launch != launch || !first && samples.ungated != self.samples.ungated {
            self.warn(
                WarningCode::ProcessLeftOut
                    .says("a process that was timed in another way than the first is left out"),
            );
            return Ok(());
        }
        let kind = kind_of(&self.ready.job.spec);
        let Extras { overheads, recording } =
            kind.read_extras(session, samples.times.len(), host_runs)?;
        let end_to_end_ns = Latency::of(&overheads.end_to_end);
        if first {
            self.overheads = overheads;
            if kind.gives_outputs(self.ready) {
                self.check_outputs(client, session)?;
            }
        } else {
            self.overheads.end_to_end.extend(overheads.end_to_end);
        }
        let gpu_work = recording.and_then(|recording| self.add_recording(recording));
        let process =
            |latency_ns| Process { wave, latency_ns, end_to_end_ns, gpu_work, generation: None };
        self.processes.extend(latency(&samples.times, clock).map(process));
        self.step = self.step.or_else(|| level_shift(&samples.times, clock));
        self.samples.append(samples);
        Ok(())
    }

    /// For a decoder, times generation in a fresh process, which stands for the next process that
    /// has no such figures yet. The first time, the tokens are also compared with the original's.
    pub fn generate(&mut self, client: &Client) -> Result<()> {
        let Some(process) = self.processes.get_mut(self.generations.len()) else { return Ok(()) };
        let Some(mut generated) = generation::generate(client, self.ready)? else { return Ok(()) };
        process.generation = Some((&generated).into());
        if self.generations.is_empty() {
            generated.same_tokens = generation::same_tokens(client, self.ready, &generated.tokens)?;
        }
        if let Some(same) = generated.same_tokens.filter(|&same| same < generated.tokens.len()) {
            self.warn(WarningCode::OtherTokens.says(format!(
                "from token {} on, it generates other tokens than the original model on the CPU",
                same + 1
            )));
        }
        self.generations.push(generated);
        Ok(())
    }

    /// The times of the process of median speed, with the tokens that were checked.
    fn typical_generation(&self) -> Option<Generation> {
        let Generation { tokens, same_tokens, .. } = self.generations.first()?.clone();
        let mut by_speed: Vec<&Generation> = self.generations.iter().collect();
        by_speed.sort_by(|a, b| a.tokens_per_second.total_cmp(&b.tokens_per_second));
        Some(Generation { tokens, same_tokens, ..by_speed[by_speed.len() / 2].clone() })
    }

    fn add_recording(&mut self, recording: Recording) -> Option<GpuWork> {
        match recording {
            Recording::Calls { names, calls } => self.activity.add(&names, calls),
            Recording::NoContext => None,
            Recording::Unavailable(why) => {
                self.warn(
                    WarningCode::NoGpuWork.says(format!("the GPU's work was not recorded: {why}")),
                );
                self.unrecorded = Some(why);
                None
            }
        }
    }

    fn check_outputs(&mut self, client: &Client, session: &mut Session) -> Result<()> {
        let (settings, job) = (&self.ready.job.spec.settings, self.ready.job.engine());
        let folder = accuracy::scratch()?;
        session.outputs(folder.path())?;
        let written = WrittenOutputs { model: self.ready.prepared(), folder: folder.path() };
        let summary = OutputSummary::of(written, &settings.accuracy)?;
        if let Some(job) =
            job.filter(|it| it.prepared.reference.is_some() && self.accuracy.is_none())
        {
            self.accuracy = Some(accuracy::check(client, &self.ready.body, job, folder.path())?);
        }
        if self.accuracy.as_ref().is_some_and(|it| it.failures().next().is_some()) {
            self.warnings.extend(outputs::unrepeatable(session, written, &settings.accuracy)?);
        }
        self.outputs = Some((folder, summary));
        Ok(())
    }

    pub fn outputs(&self) -> Option<WrittenOutputs<'_>> {
        Some(WrittenOutputs {
            model: self.ready.prepared(),
            folder: self.outputs.as_ref()?.0.path(),
        })
    }

    pub fn has_samples(&self) -> bool {
        !self.samples.times.is_empty()
    }

    /// The row as it stands, with the samples of all processes pooled.
    pub fn row(&self) -> Row {
        let built = built_row(self.entry, &self.ready.job);
        let Some(Load { loaded, first_result, memory, memory_disturbed }) = &self.load else {
            return built;
        };
        let (samples, overheads, on_gpu) =
            (&self.samples, &self.overheads, loaded.clock == Clock::CudaEvents);
        let latency_ns = latency(&samples.times, loaded.clock);
        let mean = latency_ns.as_ref().map(|latency| latency.mean).filter(|&mean| mean > 0.0);
        let gpu_work = self.activity.work();
        Row {
            clock: Some(loaded.clock),
            launch: loaded.launch,
            gated: on_gpu.then_some(!samples.ungated),
            inputs: loaded.inputs.clone(),
            engine: built.engine.map(|it| EngineInfo { load_ms: Some(loaded.load_ms), ..it }),
            providers: loaded.providers.clone(),
            libraries: loaded.libraries.clone(),
            warmup_runs: self.warmup_runs,
            samples: Some(samples.times.len()),
            spread: latency_ns.as_ref().and_then(spread),
            warnings: self.all_warnings(latency_ns.as_ref()),
            latency_ns,
            items_per_second: mean.map(|mean| built.batch.unwrap_or(1) as f64 * 1e9 / mean),
            enqueue_ns: Latency::of(&samples.enqueue),
            host_to_device_ns: Latency::of(&overheads.host_to_device),
            device_to_host_ns: Latency::of(&overheads.device_to_host),
            end_to_end_ns: Latency::of(&overheads.end_to_end),
            clock_floor_ns: Latency::of(&overheads.clock_floor).map(|floor| floor.p50),
            clock_step_ns: clock_step(&samples.times).filter(|_| on_gpu),
            first_result_ms: Some((first_result.as_secs_f64() * 1e4).round() / 10.0),
            gpu_work_missing: self.unrecorded.clone().filter(|_| gpu_work.is_none()),
            gpu_work,
            layers: self.activity.layers(),
            timeline: self.activity.timeline(),
            memory: *memory,
            memory_disturbed: *memory_disturbed,
            gpu_state: self.gpu_state.clone(),
            disturbance: Some(self.disturbance).filter(|it| it.repeated > 0),
            accuracy: self.accuracy.clone(),
            outputs: self.outputs.as_ref().map(|(_, summary)| summary.clone()),
            processes: self.processes.clone(),
            served: self.serving.served.clone(),
            capacity: self.serving.capacity.clone(),
            generation: self.typical_generation(),
            times_ns: samples.times.clone(),
            ..built
        }
    }

    fn all_warnings(&self, latency: Option<&Latency>) -> Vec<Warning> {
        let step = self.step.map(|(before, after)| {
            WarningCode::Step.says(format!(
                "the timed runs hold a step, from {} to {}; warm up for longer with --warmup, or free the machine",
                show_nanos(before),
                show_nanos(after)
            ))
        });
        let Disturbance { rounds, repeated, kept } = self.disturbance;
        let disturbed = (repeated > 0).then(|| {
            WarningCode::Disturbed.says(format!(
                "another process or a slower clock disturbed {repeated} of {rounds} rounds; they were measured again, and {kept} stayed disturbed"
            ))
        });
        let varies = self.ready.prepared().is_some_and(|it| it.inputs.varies);
        let tail = latency.filter(|_| self.had_company && !varies).and_then(watch::long_tail);
        let ungated = self.samples.ungated.then(Warning::ungated);
        self.warnings
            .iter()
            .chain(&self.serving.warnings)
            .cloned()
            .chain(step)
            .chain(ungated)
            .chain(disturbed)
            .chain(tail)
            .collect()
    }
}
