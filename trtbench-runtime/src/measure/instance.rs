//! One loaded benchmark: its engine, its inputs and, on a GPU, its stream.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{BuiltJob, Job, Runnable};
use trtbench_protocol::tensor::{Shape, TensorSet, distance};

use super::Run;
use super::feed::Feed;
use super::memory::Gauge;
use crate::backend::{self, Binding, Engine, Implementation};
use crate::gpu::{self, Buffer, Graph, Monitor, Stream};

/// A relative error that no rounding explains.
const GROSS: f64 = 0.05;

pub struct Instance {
    pub(super) engine: Option<Box<dyn Engine>>,
    pub(super) feed: Feed,
    /// Whether the sets differ in shape.
    pub(super) varies: bool,
    /// `None` on a CPU backend. Declared last, since the engine uses it until it is dropped.
    pub(super) stream: Option<Rc<Stream>>,
    pub(super) load_time: Duration,
    pub(super) first_result_at: SystemTime,
    pub(super) gauge: Option<Gauge>,
}

/// Creates the context and the stream. That mostly waits, so the libraries are opened meanwhile.
fn start_gpu(backend: Option<&dyn Implementation>, job: &Job) -> Result<Stream> {
    // The driver loads libraries of its own, and would wait for the loader's lock.
    gpu::start_driver()?;
    std::thread::scope(|scope| {
        // A failure shows again when the engine is loaded.
        scope.spawn(|| backend.map(|backend| backend.open(job.gpu.as_ref())));
        Monitor::start_during(Stream::new)
    })
}

impl Instance {
    pub fn load(runnable: &Runnable) -> Result<Self> {
        match runnable {
            Runnable::WithoutModel(job) => Self::empty(None, job),
            Runnable::WithEngine(job) => Self::of_engine(job, false),
        }
    }

    /// With its stream, and no engine yet.
    fn empty(backend: Option<&dyn Implementation>, job: &Job) -> Result<Self> {
        let on_gpu = job.clock == Clock::CudaEvents;
        let stream = on_gpu.then(|| start_gpu(backend, job)).transpose()?.map(Rc::new);
        Ok(Self {
            engine: None,
            feed: Feed::default(),
            varies: false,
            gauge: stream
                .as_ref()
                .map(|stream| Gauge::new(job.gpu.as_ref(), stream))
                .transpose()?,
            stream,
            load_time: Duration::ZERO,
            first_result_at: SystemTime::now(),
        })
    }

    /// Loads the engine and runs it once, ungated, so that lazy set-up is over before timing.
    pub(super) fn of_engine(job: &BuiltJob, to_profile: bool) -> Result<Self> {
        let backend = backend::of(job)?;
        let mut this = Self::empty(Some(backend), job)?;
        this.feed = Feed::new(&mut job.prepared.inputs.iter(), this.stream.as_ref())?;
        this.varies = job.prepared.inputs.varies;
        let began = Instant::now();
        this.engine = Some(match to_profile {
            true => backend.load_to_profile(job, this.stream.clone())?,
            false => backend.load(job, this.stream.clone())?,
        });
        this.gauge
            .iter_mut()
            .zip(&this.stream)
            .try_for_each(|(gauge, stream)| gauge.note_loaded(stream))?;
        this.put(0)?;
        this.run().infer()?;
        this.wait()?;
        (this.load_time, this.first_result_at) = (began.elapsed(), SystemTime::now());
        // Each new shape sets things up once, which would block behind the gate.
        for set in (0..if this.varies { this.feed.sets() } else { 0 }).rev() {
            this.put(set)?;
            this.run().infer()?;
            this.wait()?;
        }
        this.engine.iter().for_each(|engine| engine.save_kernels(1));
        Ok(this)
    }

    pub fn run(&mut self) -> Run<'_> {
        Run { engine: self.engine.as_deref_mut(), stream: self.stream.as_deref() }
    }

    pub(super) fn wait(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |stream| stream.synchronize())
    }

    pub(super) fn put(&mut self, set: usize) -> Result<()> {
        if self.varies {
            self.reshape(&Vec::from_iter(self.feed.shapes(set).cloned()))?;
        }
        self.engine.as_ref().map_or(Ok(()), |engine| self.feed.put(set, engine.inputs()))
    }

    /// Gives the inputs these shapes, unless they have them.
    pub(super) fn reshape(&mut self, shapes: &[Shape]) -> Result<()> {
        let differs = |engine: &dyn Engine| {
            engine.inputs().iter().zip(shapes).any(|(input, shape)| input.shape() != &**shape)
        };
        let Some(engine) = self.engine.as_deref_mut().filter(|it| differs(&**it)) else {
            return Ok(());
        };
        self.stream.iter().try_for_each(|stream| stream.synchronize())?;
        let binding = |(input, shape): (&Buffer, &Shape)| {
            if input.shape() == &**shape { Binding::Same } else { Binding::Empty(shape.clone()) }
        };
        engine.rebind(&Vec::from_iter(engine.inputs().iter().zip(shapes).map(binding)))
    }

    /// The engine's outputs for one input set, from a replay of `graph` or a plain launch.
    pub(super) fn outputs_for(&mut self, set: usize, graph: Option<&Graph>) -> Result<TensorSet> {
        self.wait()?;
        // All ones are NaN in every float type, so an output that is not written cannot look right.
        for output in
            self.engine.iter().filter(|it| it.notes().fixed_outputs).flat_map(|it| it.outputs())
        {
            output.write_bytes(&vec![0xff; output.size_in_bytes()])?;
        }
        self.put(set)?;
        match (graph, &self.stream) {
            (Some(graph), Some(stream)) => graph.launch(stream)?,
            _ => self.run().infer()?,
        }
        self.wait()?;
        let outputs = self.engine.iter().flat_map(|engine| engine.outputs());
        outputs.map(|output| Ok((output.name().to_owned(), output.read_now()?))).collect()
    }

    /// Captures the engine, and proves that a replay gives what a plain launch does.
    pub(super) fn capture_engine(&mut self, stream: &Stream) -> Result<Graph> {
        if let Some(reason) =
            self.engine.as_ref().and_then(|engine| engine.notes().no_graph.as_ref())
        {
            bail!("{reason}");
        }
        if self.varies {
            bail!("the input sets differ in shape");
        }
        // The last set differs from the first, which is in place during the capture.
        let last = self.feed.sets() - 1;
        let (expected, again) = (self.outputs_for(last, None)?, self.outputs_for(last, None)?);
        let first = distance(&self.outputs_for(0, None)?, &expected);
        let graph = Graph::capture(stream, || self.run().infer()).inspect_err(|_| {
            // The libraries report a failed capture once more, on their next launch.
            let _ = self.run().infer();
        })?;
        if graph.calls_host()? {
            // ONNX Runtime frees staging buffers this way, and a second replay would free them twice.
            bail!("the engine calls back into the host");
        }
        if graph.reads_pageable_memory()? {
            bail!("the engine copies from host memory that a replay cannot rely on");
        }
        // Atomic sums run in another order in a replay, so only a gross difference counts: one
        // that is nearer to the outputs for the first set, or that is large in any case.
        let gross = if first > 0.0 { GROSS.min(first / 2.0) } else { GROSS };
        let allowed = gross.max(4.0 * distance(&again, &expected));
        if distance(&self.outputs_for(last, Some(&graph))?, &expected) > allowed {
            bail!("a replay gives other outputs than a plain launch");
        }
        Ok(graph)
    }
}
