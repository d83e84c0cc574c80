//! One loaded benchmark: its engine, its inputs and, on a GPU, its stream.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{BuiltJob, Job, Runnable};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder};
use trtbench_protocol::tensor::{Shape, TensorSet, distance};

use super::feed::Feed;
use super::memory::MemoryGauge;
use super::run::Run;
use crate::backend::{self, Binding, Engine, Implementation};
use crate::gpu::{self, Buffer, Graph, Monitor, PinnedMemory, Stream};

/// A relative error above this is too large to come from rounding.
const GROSS_ERROR: f64 = 0.05;

/// A benchmark that is loaded in this process.
pub struct Instance {
    /// The engine, or `None` for a closure that names no model.
    pub(super) engine: Option<Box<dyn Engine>>,
    pub(super) feed: Feed,
    /// The folder of the input sets. It may have more sets than `feed` holds.
    sets_folder: PathBuf,
    /// Whether the input sets differ in shape.
    pub(super) shapes_vary: bool,
    /// The stream, or `None` on a CPU backend. The engine uses the stream until it is dropped, so
    /// this field must come after `engine`.
    pub(super) stream: Option<Rc<Stream>>,
    /// The time that loading the engine and its first inference took.
    pub(super) load_time: Duration,
    pub(super) first_result_at: SystemTime,
    /// Reads the GPU memory in use. A CPU backend has no gauge.
    pub(super) gauge: Option<MemoryGauge>,
}

/// Creates the CUDA context and the stream. That is mostly waiting, so a second thread opens the
/// backend's libraries meanwhile.
fn start_gpu(backend: Option<&dyn Implementation>, job: &Job) -> Result<Stream> {
    // The driver starts first, because it loads libraries of its own and would otherwise wait for
    // the dynamic loader's lock.
    gpu::start_driver()?;
    std::thread::scope(|scope| {
        // A failure to open the libraries is ignored here, because loading the engine reports it.
        scope.spawn(|| backend.map(|backend| backend.open(job.gpu.as_ref())));
        Monitor::start_during(Stream::new)
    })
}

impl Instance {
    /// Loads a benchmark, with its engine if it has one.
    pub fn load(runnable: &Runnable) -> Result<Self> {
        match runnable {
            Runnable::WithoutModel(job) => Self::without_engine(None, job),
            Runnable::WithEngine(job) => Self::of_engine(job),
        }
    }

    /// Creates an instance that has no engine yet. On a GPU, the instance has its stream.
    fn without_engine(backend: Option<&dyn Implementation>, job: &Job) -> Result<Self> {
        let mut stream = None;
        let mut gauge = None;
        if job.clock == Clock::CudaEvents {
            let created = Rc::new(start_gpu(backend, job)?);
            gauge = Some(MemoryGauge::new(job.gpu.as_ref(), &created)?);
            stream = Some(created);
        }
        Ok(Self {
            engine: None,
            feed: Feed::default(),
            sets_folder: PathBuf::new(),
            shapes_vary: false,
            stream,
            load_time: Duration::ZERO,
            first_result_at: SystemTime::now(),
            gauge,
        })
    }

    /// Loads a job's engine to time it.
    pub(super) fn of_engine(job: &BuiltJob) -> Result<Self> {
        Self::load_engine(job, |backend, stream| backend.load(job, stream))
    }

    /// Loads a job's engine so that it can list its layers.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(super) fn for_profiling(job: &BuiltJob) -> Result<Self> {
        Self::load_engine(job, |backend, stream| backend.load_to_profile(job, stream))
    }

    /// Loads the engine with `load` and runs it ungated, so that lazy set-up is over before timing.
    fn load_engine(
        job: &BuiltJob,
        load: impl FnOnce(&dyn Implementation, Option<Rc<Stream>>) -> Result<Box<dyn Engine>>,
    ) -> Result<Self> {
        let backend = backend::of(job)?;
        let mut instance = Self::without_engine(Some(backend), job)?;
        instance.feed = Feed::new(&mut job.prepared.inputs.iter(), instance.stream.as_ref())?;
        instance.sets_folder.clone_from(&job.prepared.inputs.folder);
        instance.shapes_vary = job.prepared.inputs.varies;

        let began = Instant::now();
        instance.engine = Some(load(backend, instance.stream.clone())?);
        if let (Some(gauge), Some(stream)) = (&mut instance.gauge, &instance.stream) {
            gauge.note_loaded(stream)?;
        }
        instance.infer_and_wait(0)?;
        instance.load_time = began.elapsed();
        instance.first_result_at = SystemTime::now();

        if instance.shapes_vary {
            // The first run at each shape does set-up work, which would block behind the gate.
            for set in (0..instance.feed.set_count()).rev() {
                instance.infer_and_wait(set)?;
            }
        }
        instance.save_kernels(1);
        Ok(instance)
    }

    /// The parts of this instance that a timed closure may use.
    pub fn run(&mut self) -> Run<'_> {
        Run { engine: self.engine.as_deref_mut(), stream: self.stream.as_deref() }
    }

    /// The engine's input buffers. The list is empty without an engine.
    pub(super) fn inputs(&self) -> &[Buffer] {
        self.engine.as_ref().map_or(&[], |engine| engine.inputs())
    }

    /// The engine's output buffers. The list is empty without an engine.
    pub(super) fn outputs(&self) -> &[Buffer] {
        self.engine.as_ref().map_or(&[], |engine| engine.outputs())
    }

    /// Caches the kernels that were compiled for batches of up to `max_batch` requests.
    pub(super) fn save_kernels(&self, max_batch: usize) {
        if let Some(engine) = &self.engine {
            engine.save_kernels(max_batch);
        }
    }

    /// Waits until the stream has finished its work.
    pub(super) fn wait(&self) -> Result<()> {
        match &self.stream {
            Some(stream) => stream.synchronize(),
            None => Ok(()),
        }
    }

    fn infer_and_wait(&mut self, set: usize) -> Result<()> {
        self.upload_inputs(set)?;
        self.run().infer()?;
        self.wait()
    }

    /// Copies one input set into the engine. On a GPU, the copies are only queued.
    pub(super) fn upload_inputs(&mut self, set: usize) -> Result<()> {
        if self.engine.is_some() && set >= self.feed.set_count() {
            return self.upload_from_disk(set);
        }
        if self.shapes_vary {
            let shapes: Vec<Shape> = self.feed.shapes(set).cloned().collect();
            self.reshape(&shapes)?;
        }
        match &self.engine {
            Some(engine) => self.feed.copy_to(set, engine.inputs()),
            None => Ok(()),
        }
    }

    /// Reads a set that is not held in memory, and copies it into the engine.
    fn upload_from_disk(&mut self, set: usize) -> Result<()> {
        let tensors = read_set(&set_folder(&self.sets_folder, set), TensorRole::Input)?;
        if tensors.len() != self.inputs().len() {
            bail!("input set {set} is gone from `{}`", self.sets_folder.display(); "run the benchmark again");
        }
        let shapes: Vec<Shape> = tensors.iter().map(|(_, tensor)| tensor.shape.clone()).collect();
        self.reshape(&shapes)?;
        self.wait()?;
        for (input, (_, tensor)) in self.inputs().iter().zip(&tensors) {
            input.write_bytes(&tensor.data)?;
        }
        Ok(())
    }

    /// Queues the copy of each output into its host buffer. Does nothing on the CPU.
    pub(super) fn download_outputs(&self, host_buffers: &[PinnedMemory]) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        for (output, host_buffer) in self.outputs().iter().zip(host_buffers) {
            output.queue_read(host_buffer, stream)?;
        }
        Ok(())
    }

    /// Gives the inputs these shapes, unless they already have them.
    pub(super) fn reshape(&mut self, shapes: &[Shape]) -> Result<()> {
        let Some(engine) = &mut self.engine else { return Ok(()) };
        let has_shape = |input: &Buffer, shape: &Shape| input.shape() == &**shape;
        if engine.inputs().iter().zip(shapes).all(|(input, shape)| has_shape(input, shape)) {
            return Ok(());
        }
        if let Some(stream) = &self.stream {
            stream.synchronize()?;
        }
        let binding = |(input, shape): (&Buffer, &Shape)| {
            if has_shape(input, shape) { Binding::Same } else { Binding::Empty(shape.clone()) }
        };
        let bindings: Vec<Binding> = engine.inputs().iter().zip(shapes).map(binding).collect();
        engine.rebind(&bindings)
    }

    /// The engine's outputs for one input set, from a replay of `graph` or else a plain launch.
    pub(super) fn outputs_for(&mut self, set: usize, graph: Option<&Graph>) -> Result<TensorSet> {
        self.wait()?;
        if self.has_fixed_outputs() {
            // A value with all bits set is NaN in every float type, so an output that the engine
            // does not write cannot look right.
            for output in self.outputs() {
                output.write_bytes(&vec![0xff; output.size_in_bytes()])?;
            }
        }
        self.upload_inputs(set)?;
        match (graph, &self.stream) {
            (Some(graph), Some(stream)) => graph.launch(stream)?,
            _ => self.run().infer()?,
        }
        self.wait()?;
        self.read_outputs()
    }

    /// Whether the outputs keep their address and size from run to run.
    pub(super) fn has_fixed_outputs(&self) -> bool {
        self.engine.as_ref().is_some_and(|engine| engine.notes().fixed_outputs)
    }

    /// Copies out the outputs of a run that has finished.
    pub(super) fn read_outputs(&self) -> Result<TensorSet> {
        let read = |output: &Buffer| Ok((output.name().to_owned(), output.read_now()?));
        self.outputs().iter().map(read).collect()
    }

    /// Captures the engine as a CUDA graph, and checks that a replay gives the same outputs as a
    /// plain launch.
    pub(super) fn capture_engine(&mut self, stream: &Stream) -> Result<Graph> {
        if let Some(engine) = &self.engine
            && let Some(reason) = &engine.notes().no_graph
        {
            bail!("{reason}");
        }
        if self.shapes_vary {
            bail!("the input sets differ in shape");
        }
        // The graph is captured on the first input set and checked on the last one. So the check
        // also catches a replay that ignores new inputs.
        let last_set = self.feed.set_count() - 1;
        let expected = self.outputs_for(last_set, None)?;
        let repeated = self.outputs_for(last_set, None)?;
        let distance_to_first_set = distance(&self.outputs_for(0, None)?, &expected);

        let graph = self.capture_inference(stream)?;
        let replayed = self.outputs_for(last_set, Some(&graph))?;
        let allowed = allowed_replay_error(distance_to_first_set, distance(&repeated, &expected));
        if distance(&replayed, &expected) > allowed {
            bail!("a replay gives other outputs than a plain launch");
        }
        Ok(graph)
    }

    /// Captures one inference, and refuses a graph that is not safe to replay.
    fn capture_inference(&mut self, stream: &Stream) -> Result<Graph> {
        let graph = Graph::capture(stream, || self.run().infer()).inspect_err(|_| {
            // The libraries report a failed capture once more on their next launch. This launch
            // takes that error, so that a later one does not.
            let _ = self.run().infer();
        })?;
        if graph.calls_host()? {
            // ONNX Runtime frees its staging buffers in a host callback, so a second replay would
            // free them twice.
            bail!("the engine calls back into the host");
        }
        if graph.reads_pageable_memory()? {
            bail!("the engine copies from host memory that a replay cannot rely on");
        }
        Ok(graph)
    }
}

/// How far the outputs of a replay may be from those of a plain launch.
///
/// Atomic sums run in another order in a replay, so only a gross difference counts: one that is
/// large in any case, or that reaches halfway to the outputs of the first input set. The difference
/// must also be well above `launch_noise`, the distance between two plain launches.
fn allowed_replay_error(distance_to_first_set: f64, launch_noise: f64) -> f64 {
    let gross = if distance_to_first_set > 0.0 {
        GROSS_ERROR.min(distance_to_first_set / 2.0)
    } else {
        GROSS_ERROR
    };
    gross.max(4.0 * launch_noise)
}
