//! Makes the row of one side from what its processes have measured.

use trtbench_protocol::device::Clock;
use trtbench_protocol::record::{EngineInfo, Generation, Latency, Stage};
use trtbench_protocol::stats::{clock_step, median};
use trtbench_protocol::units::{Bytes, show_nanos};
use trtbench_protocol::warning::{Warning, WarningCode};

use super::{FirstLoad, Measurements, items_of_inputs, items_per_call, latency};
use crate::experiment::stats::spread;
use crate::experiment::watch;
use crate::store::{Disturbance, Load, Process, Row, SetTimes};
use crate::subject::{AppChecks, built_row};

impl Measurements<'_> {
    /// Makes the row from what has been measured so far, with the samples of all processes pooled.
    pub fn row(&self) -> Row {
        let built = built_row(self.entry, &self.ready.job);
        let Some(FirstLoad { loaded, memory, memory_disturbed }) = &self.first_load else {
            return built;
        };
        let samples = &self.samples;
        let overheads = &self.overheads;
        let on_gpu = loaded.clock == Clock::CudaEvents;
        let latency_ns = latency(&samples.times, loaded.clock);
        let mean = latency_ns.as_ref().map(|latency| latency.mean).filter(|&mean| mean > 0.0);
        let gpu_work = self.activity.work();
        let load_ms = Some(loaded.load_ms);
        let set_times = self.set_times.summary(&self.set_files);
        let items = items_per_call(loaded, samples).unwrap_or(built.batch.unwrap_or(1) as f64);
        let accuracy = self.accuracy.clone().map(|alone| self.joined.apply_to(alone));
        let app_checks = self.app_checks.as_ref();
        let loads = self.under_load.loads();
        let rss_alone = self.median_of(|process| Some(process.rss_bytes?.0 as f64));
        let rss_alone = rss_alone.map(|bytes| Bytes(bytes as u64));
        Row {
            input_sets: built.input_sets.or((self.timed.total > 1).then_some(self.timed.total)),
            items: items_of_inputs(loaded).map(|items| items.iter().sum()),
            timed_sets: self.timed_sets().filter(|&count| count < self.timed.total),
            input_options: self.input_options.clone(),
            scored_against: self.scored_against.clone(),
            pass_ns: set_times.as_ref().map(SetTimes::pass_ns),
            set_times,
            clock: Some(loaded.clock),
            launch: loaded.launch,
            gated: on_gpu.then_some(!samples.ungated),
            inputs: loaded.inputs.clone(),
            engine: built.engine.map(|engine| EngineInfo { load_ms, ..engine }),
            providers: loaded.providers.clone(),
            libraries: self.libraries.as_ref().unwrap_or(&loaded.libraries).clone(),
            all_libraries: self.libraries.is_some(),
            warmup_runs: self.warmup_runs,
            samples: Some(samples.times.len()),
            spread: latency_ns.as_ref().and_then(spread),
            warnings: self.all_warnings(latency_ns.as_ref()),
            latency_ns,
            items_per_second: mean.map(|mean| items * 1e9 / mean),
            enqueue_ns: Latency::of(&samples.enqueue),
            host_to_device_ns: Latency::of(&overheads.host_to_device),
            device_to_host_ns: Latency::of(&overheads.device_to_host),
            end_to_end_ns: Latency::of(&overheads.end_to_end),
            clock_floor_ns: Latency::of(&overheads.clock_floor).map(|floor| floor.p50),
            clock_step_ns: if on_gpu { clock_step(&samples.times) } else { None },
            first_result_ms: self
                .median_of(|process| process.first_result_ms)
                .map(|ms| (ms * 1e3).round() / 1e3),
            rss_bytes: loads.iter().filter_map(Load::rss_bytes).chain(rss_alone).max(),
            growth: self.growth.summary(),
            gpu_work_missing: if gpu_work.is_none() { self.recording_error.clone() } else { None },
            gpu_work,
            layers: self.activity.layers(),
            stages: self.median_stages(),
            timeline: self.activity.timeline(),
            memory: *memory,
            memory_disturbed: *memory_disturbed,
            gpu_state: self.gpu_state.clone(),
            disturbance: (self.disturbance.repeated > 0).then_some(self.disturbance),
            accuracy: accuracy.or_else(|| app_checks?.accuracy()),
            outputs: self.summary.clone().or_else(|| app_checks?.only_summary()),
            app_results: app_checks.and_then(AppChecks::results),
            processes: self.processes.clone(),
            served: self.under_load.served(),
            loads,
            capacity: self.under_load.capacity.clone(),
            generation: self.typical_generation(),
            times_ns: samples.times.clone(),
            ..built
        }
    }

    /// The generation times of the process of median speed, with the tokens of the first process and
    /// each prompt's fastest times in any.
    fn typical_generation(&self) -> Option<Generation> {
        let Generation { tokens, same_tokens, mut prompts, .. } = self.generations.first()?.clone();
        for later in &self.generations[1..] {
            for (fastest, &times) in prompts.iter_mut().zip(&later.prompts) {
                *fastest = fastest.fastest(times);
            }
        }
        let mut by_speed: Vec<&Generation> = self.generations.iter().collect();
        by_speed.sort_by(|a, b| a.tokens_per_second.total_cmp(&b.tokens_per_second));
        let median = by_speed[by_speed.len() / 2].clone();
        Some(Generation { tokens, same_tokens, prompts, ..median })
    }

    /// The first process's stages, each with its median time over all processes.
    fn median_stages(&self) -> Vec<Stage> {
        let with_median = |first: &Stage| {
            let same = self.stages.iter().flatten().filter(|stage| stage.name == first.name);
            Some(Stage {
                time_ns: median(same.map(|stage| stage.time_ns))?,
                name: first.name.clone(),
            })
        };
        self.stages.first().into_iter().flatten().filter_map(with_median).collect()
    }

    /// The median of a figure over the processes that have it.
    fn median_of(&self, figure: fn(&Process) -> Option<f64>) -> Option<f64> {
        median(self.processes.iter().filter_map(figure))
    }

    /// The number of input sets that were timed. A worker that does not say which ones it timed can
    /// only have reached those that it holds.
    fn timed_sets(&self) -> Option<usize> {
        if self.samples.sets.is_empty() {
            return Some(self.timed.ready.prepared()?.inputs.count);
        }
        Some(self.set_times.timed())
    }

    /// The warnings that were raised on the way, and those that follow from the pooled samples.
    fn all_warnings(&self, latency: Option<&Latency>) -> Vec<Warning> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.growth.warnings());
        warnings.extend(self.under_load.warnings());
        if let Some((before, after)) = self.level_shift {
            warnings.push(WarningCode::Step.says(format!(
                "the times shifted from {} to {} during the timed runs; warm up for longer with --warmup, or free the machine",
                show_nanos(before),
                show_nanos(after)
            )));
        }
        if self.samples.ungated {
            warnings.push(Warning::ungated());
        }
        let Disturbance { rounds, repeated, kept } = self.disturbance;
        if repeated > 0 {
            warnings.push(WarningCode::Disturbed.says(format!(
                "another process or a slower clock disturbed {repeated} of {rounds} rounds; they were measured again, and {kept} stayed disturbed"
            )));
        }
        // Inputs that vary give the times a long tail by themselves.
        let inputs_vary = self.ready.prepared().is_some_and(|prepared| prepared.inputs.varies);
        if self.shared_gpu && !inputs_vary {
            warnings.extend(latency.and_then(watch::long_tail));
        }
        warnings
    }
}
