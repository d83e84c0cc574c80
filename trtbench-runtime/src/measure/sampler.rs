//! Times each inference of an engine or closure separately, for both criterion and the plugin.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::record::{Loaded, Memory, Overheads, Samples, TensorInfo};
use trtbench_protocol::sets::spread;
use trtbench_protocol::spec::{Launch, Settings};
use trtbench_protocol::tensor::{Shape, TensorSet};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::cpu_wait::CpuWait;
use super::growth::{CallLog, Repeatable};
use super::host_probe::probe_host;
use super::idle::refuse_idle;
use super::instance::Instance;
use super::run::Closure;
use crate::gpu::{Buffer, CacheFlusher, Graph, PinnedMemory, Stream, Timer, Timing, memory_in_use};

/// A run counts as delayed if the host waited this much longer than the GPU worked. About 10 µs is
/// normal, and another process's time slice on the GPU is far longer.
const DELAY_THRESHOLD: Duration = Duration::from_micros(250);

/// The work of one inference: a CUDA graph if there is one, or else the closure or the bare engine.
struct Work<'a, 'c> {
    instance: &'a mut Instance,
    closure: Option<Closure<'c>>,
    graph: Option<Graph>,
    log: CallLog,
}

impl Work<'_, '_> {
    fn launch(&mut self) -> Result<()> {
        self.log.count += 1;
        if let (Some(graph), Some(stream)) = (&self.graph, &self.instance.stream) {
            return graph.launch(stream);
        }
        match &mut self.closure {
            Some(closure) => closure(&mut self.instance.run()),
            None => self.instance.run().infer(),
        }
    }

    /// Puts one input set into the engine, and returns when the engine is ready to be timed on it.
    fn stage(&mut self, set: usize) -> Result<()> {
        self.instance.upload_inputs(set)?;
        if self.instance.shapes_vary {
            // The first launch after a change of shape does set-up work, and may wait for the GPU.
            self.launch()?;
        }
        self.instance.wait()
    }

    /// Makes `host_outputs` large enough for a bare engine's outputs at their present shapes. A
    /// closure does its own copies, if it needs any.
    fn fit_host_outputs(
        &self,
        host_outputs: &mut Vec<PinnedMemory>,
        stream: &Stream,
    ) -> Result<()> {
        if self.closure.is_some() {
            return Ok(());
        }
        for (index, output) in self.instance.outputs().iter().enumerate() {
            let allocate = || PinnedMemory::holding(stream, &vec![0; output.size_in_bytes()]);
            match host_outputs.get_mut(index) {
                Some(memory) if memory.size_in_bytes() >= output.size_in_bytes() => {}
                Some(memory) => *memory = allocate()?,
                None => host_outputs.push(allocate()?),
            }
        }
        Ok(())
    }

    /// Captures the closure or the bare engine as a CUDA graph.
    fn capture(&mut self, stream: &Stream) -> Result<Graph> {
        if self.closure.is_none() {
            return self.instance.capture_engine(stream);
        }
        // Capturing the engine alone checks that it can be replayed inside the closure's graph.
        let _engine_graph = match self.instance.engine {
            Some(_) => Some(self.instance.capture_engine(stream)?),
            None => None,
        };
        Graph::capture(stream, || self.launch())
    }
}

/// The conditions that are set up before each inference: a cold L2 cache and an idle gap.
struct ServingConditions {
    flusher: Option<CacheFlusher>,
    idle_gap: Option<Duration>,
}

impl ServingConditions {
    fn apply(&self, stream: Option<&Stream>) -> Result<()> {
        if let (Some(flusher), Some(stream)) = (&self.flusher, stream) {
            flusher.flush(stream)?;
        }
        if let Some(gap) = self.idle_gap {
            std::thread::sleep(gap);
        }
        Ok(())
    }
}

/// Times the inferences of one instance.
pub struct Sampler<'a, 'c> {
    work: Work<'a, 'c>,
    /// The GPU timer, or `None` on the wall clock.
    timer: Option<Timer>,
    /// Whether the work has ever blocked behind the gate. From then on, the gate is not used.
    ungated: bool,
    /// How many input sets have been taken in turn.
    turns: usize,
    conditions: ServingConditions,
    warnings: Vec<Warning>,
}

impl<'a, 'c> Sampler<'a, 'c> {
    /// Prepares to time the closure, or the bare engine if there is no closure.
    pub fn new(
        instance: &'a mut Instance,
        closure: Option<Closure<'c>>,
        settings: &Settings,
    ) -> Result<Self> {
        let stream = instance.stream.clone();
        let mut flusher = None;
        if settings.conditions.cold_l2 {
            let Some(stream) = &stream else {
                bail!("only a GPU's L2 cache can be emptied"; "leave --cold-l2 out on the CPU");
            };
            flusher = Some(CacheFlusher::new(stream)?);
        }
        let idle_gap = settings.conditions.idle_gap_ns.map(Duration::from_nanos);
        let timer = stream.clone().map(Timer::new).transpose()?;
        let mut sampler = Self {
            work: Work { instance, closure, graph: None, log: CallLog::default() },
            timer,
            ungated: false,
            turns: 0,
            conditions: ServingConditions { flusher, idle_gap },
            warnings: Vec::new(),
        };
        if sampler.work.closure.is_some() {
            sampler.work.log.note_input(0);
            // Kernels are loaded on first use, which would block behind the gate.
            sampler.launch()?;
            sampler.wait()?;
            sampler.work.instance.first_result_at = SystemTime::now();
        }
        if let Some(stream) = stream {
            sampler.choose_launch(&stream, settings.launch)?;
        } else if settings.launch.is_some() {
            let text = "the launch mode has no effect on the CPU";
            sampler.warnings.push(WarningCode::UnusedOption.says(text));
        }
        Ok(sampler)
    }

    /// Captures a CUDA graph if the user asked for one. By default, only a bare engine is captured,
    /// and it falls back to stream launch if that fails.
    fn choose_launch(&mut self, stream: &Stream, requested: Option<Launch>) -> Result<()> {
        let has_closure = self.work.closure.is_some();
        if has_closure && let Some(timer) = &self.timer {
            refuse_idle(timer, stream, || self.work.launch())?;
        }
        let wants_graph = match requested {
            Some(launch) => launch != Launch::Stream,
            None => !has_closure,
        };
        if !wants_graph {
            return Ok(());
        }
        let graph = match self.work.capture(stream) {
            Err(error) if requested.is_none() => {
                let text = format!("launched on the stream, not as a graph: {}", error.message());
                self.warnings.push(WarningCode::NoGraph.says(text));
                return Ok(());
            }
            captured => captured.context("cannot replay a graph").or_help("use stream launch")?,
        };
        // The first launch uploads the graph to the GPU.
        graph.launch(stream)?;
        stream.synchronize()?;
        self.work.graph = Some(graph);
        Ok(())
    }

    /// Describes the loaded benchmark for the client.
    pub fn describe(&self) -> Loaded {
        let instance = &self.work.instance;
        let notes =
            instance.engine.as_ref().map(|engine| engine.notes().clone()).unwrap_or_default();
        let on_gpu = self.timer.is_some();
        let launch = if self.work.graph.is_some() { Launch::Graph } else { Launch::Stream };
        let first_result_at =
            instance.first_result_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        Loaded {
            clock: if on_gpu { Clock::CudaEvents } else { Clock::Wall },
            launch: on_gpu.then_some(launch),
            load_ms: instance.load_time.as_secs_f64() * 1e3,
            first_result_at: first_result_at.as_nanos() as u64,
            whole_card_memory: instance
                .gauge
                .as_ref()
                .is_some_and(|gauge| gauge.reads_whole_card()),
            own_context: false,
            app_inputs: None,
            has_stages: false,
            watches_growth: self.work.closure.is_some(),
            inputs: instance.inputs().iter().map(describe_buffer).collect(),
            providers: notes.providers,
            libraries: notes.versions,
            warnings: [notes.warnings, self.warnings.clone()].concat(),
        }
    }

    /// Queues one inference without timing it.
    pub(super) fn launch(&mut self) -> Result<()> {
        self.work.launch()
    }

    /// Waits for the inferences that have been queued.
    pub(super) fn wait(&self) -> Result<()> {
        self.work.instance.wait()
    }

    pub(super) fn instance(&mut self) -> &mut Instance {
        self.work.instance
    }

    pub(super) fn timer(&self) -> Option<&Timer> {
        self.timer.as_ref()
    }

    /// Reads the GPU memory while an inference is running. Returns `None` on the CPU.
    pub fn memory(&mut self) -> Result<Option<Memory>> {
        self.launch()?;
        let instance = &mut *self.work.instance;
        let memory = match (&mut instance.gauge, &instance.stream) {
            (Some(gauge), Some(stream)) => Some(gauge.note_running(stream)?),
            _ => None,
        };
        self.wait()?;
        Ok(memory.map(|memory| self.without_flusher(memory)))
    }

    /// Subtracts the buffer that empties the L2 cache, which is not the benchmark's own memory.
    fn without_flusher(&self, memory: Memory) -> Memory {
        let flusher_bytes = self.conditions.flusher.as_ref().map_or(0, CacheFlusher::bytes);
        let peak = Bytes(memory.peak_bytes.0.saturating_sub(flusher_bytes));
        Memory { peak_bytes: memory.loaded_bytes.max(peak), ..memory }
    }

    /// Passes over so many turns of the input sets.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(super) fn skip_sets(&mut self, turns: usize) {
        self.turns += turns;
    }

    /// Queues the copy of the next input set in turn, if there are several.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(super) fn queue_next_set(&mut self) -> Result<()> {
        let set_count = self.work.instance.feed.set_count();
        if set_count > 1 {
            self.work.instance.upload_inputs(spread(self.turns, set_count))?;
            self.turns += 1;
        }
        Ok(())
    }

    /// Puts the `wanted` input set into the engine, or else the next one in turn. Returns that set.
    fn stage_set(&mut self, wanted: Option<usize>) -> Result<usize> {
        let set_count = self.work.instance.feed.set_count();
        let set = wanted.unwrap_or_else(|| spread(self.turns, set_count));
        self.turns += 1;
        self.work.log.note_input(set);
        // A closure may have written to the inputs, so even a single set is copied again for it.
        if wanted.is_some() || set_count > 1 || (set_count == 1 && self.work.closure.is_some()) {
            self.work.stage(set)?;
        }
        Ok(set)
    }

    /// Times one inference on the input set that the engine holds.
    fn time_inference(&mut self) -> Result<Timing> {
        self.conditions.apply(self.work.instance.stream.as_deref())?;
        let Some(timer) = &self.timer else {
            let began = Instant::now();
            self.work.launch()?;
            return Ok(Timing { gpu: began.elapsed(), ..Timing::default() });
        };
        let timing = timer.time(!self.ungated, || self.work.launch())?;
        self.ungated = !timing.gated;
        Ok(timing)
    }

    /// Times up to `count` inferences. After the first one, sampling stops once `limit` has passed.
    /// `sets` names the input set of each inference, and without it the sets are taken in turn.
    pub fn sample(
        &mut self,
        count: usize,
        sets: Option<&[usize]>,
        limit: Duration,
    ) -> Result<Samples> {
        let mut samples = Samples {
            times: Vec::with_capacity(count),
            enqueue: Vec::with_capacity(count),
            ..Samples::default()
        };
        let is_closure_on_host = self.timer.is_none() && self.work.closure.is_some();
        let cpu_wait = is_closure_on_host.then(CpuWait::start);
        let mut began = Instant::now();
        while samples.times.len() < count && (samples.times.is_empty() || began.elapsed() < limit) {
            let was_ungated = self.ungated;
            let set =
                self.stage_set(sets.and_then(|sets| sets.get(samples.times.len())).copied())?;
            let timing = self.time_inference()?;
            if self.ungated != was_ungated {
                // Gated and ungated times must not be mixed, so sampling starts again. The run that
                // blocked behind the gate is of neither kind, and is dropped too.
                samples.times.clear();
                samples.sets.clear();
                samples.enqueue.clear();
                began = Instant::now();
                continue;
            }
            if timing.delay > DELAY_THRESHOLD {
                samples.delayed += 1;
            }
            samples.sets.push(set);
            samples.times.push(timing.gpu.as_nanos() as u64);
            if self.timer.is_some() {
                samples.enqueue.push(timing.enqueue.as_nanos() as u64);
            }
        }
        if let Some(cpu_wait) = cpu_wait {
            samples.cpu_wait_ns = cpu_wait.during(&samples.times);
        }
        if self.timer.is_none() {
            samples.host_probes.push(probe_host());
        }
        Ok(Samples { ungated: self.ungated, ..samples })
    }

    /// Times the clock's floor, the copies and the end-to-end latency that the host sees. Each is
    /// timed up to `count` times, and all together take about `limit`.
    pub fn overheads(&mut self, count: usize, limit: Duration) -> Result<Overheads> {
        let mut overheads = Overheads::default();
        let Some(timer) = &self.timer else { return Ok(overheads) };
        let Some(stream) = self.work.instance.stream.clone() else { return Ok(overheads) };
        let work = &mut self.work;
        let time_nothing = || Ok(timer.time(true, || Ok(()))?.gpu);
        let is_bare_engine = work.closure.is_none();
        let set_count = work.instance.feed.set_count();
        let mut host_outputs = Vec::new();
        work.fit_host_outputs(&mut host_outputs, &stream)?;

        overheads.clock_floor = repeat(count, limit / 8, time_nothing)?;
        // Where the shapes vary, the copies of one input set would not stand for the others.
        if is_bare_engine && !work.instance.shapes_vary {
            overheads.host_to_device = repeat(count, limit / 4, || {
                Ok(timer.time(true, || work.instance.upload_inputs(0))?.gpu)
            })?;
            overheads.device_to_host = repeat(count, limit / 4, || {
                Ok(timer.time(true, || work.instance.download_outputs(&host_outputs))?.gpu)
            })?;
        }
        let mut turns = 0;
        overheads.end_to_end = repeat(count, limit / 2, || {
            let set = spread(turns, set_count);
            turns += 1;
            if set_count > 1 {
                work.stage(set)?;
                work.fit_host_outputs(&mut host_outputs, &stream)?;
            }
            self.conditions.apply(Some(&stream))?;
            let began = Instant::now();
            if is_bare_engine {
                work.instance.upload_inputs(set)?;
            }
            work.launch()?;
            work.instance.download_outputs(&host_outputs)?;
            stream.synchronize()?;
            Ok(began.elapsed())
        })?;
        Ok(overheads)
    }

    /// Computes the outputs for one input set, with the launch mode that is timed. A closure may
    /// change the inputs and outputs in any way, so for a closure the bare engine is run instead.
    pub fn outputs_for(&mut self, set: usize) -> Result<TensorSet> {
        let graph = if self.work.closure.is_none() { self.work.graph.as_ref() } else { None };
        self.work.instance.outputs_for(set, graph)
    }

    /// Lends the instance to a generation. That moves its buffers, so later samples use no graph.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub fn lend_instance(&mut self) -> &mut Instance {
        self.work.graph = None;
        self.work.instance.shapes_vary = true;
        self.work.instance
    }
}

impl Repeatable for Sampler<'_, '_> {
    fn log(&self) -> &CallLog {
        &self.work.log
    }

    fn repeat(&mut self, set: usize) -> Result<()> {
        self.stage_set(Some(set))?;
        self.launch()?;
        self.wait()
    }

    fn card_memory(&self) -> Option<u64> {
        memory_in_use(self.work.instance.stream.as_deref()?).ok()
    }
}

fn describe_buffer(buffer: &Buffer) -> TensorInfo {
    TensorInfo {
        name: buffer.name().to_owned(),
        dtype: buffer.dtype(),
        shape: Shape(buffer.shape().to_vec()),
    }
}

/// Calls `measure` once as a warm-up, and then collects up to `count` of its times in nanoseconds.
/// After the first time, collecting stops once `limit` has passed.
fn repeat(
    count: usize,
    limit: Duration,
    mut measure: impl FnMut() -> Result<Duration>,
) -> Result<Vec<u64>> {
    let began = Instant::now();
    let mut times = Vec::with_capacity(count);
    measure()?;
    while times.len() < count && (times.is_empty() || began.elapsed() < limit) {
        times.push(measure()?.as_nanos() as u64);
    }
    Ok(times)
}
