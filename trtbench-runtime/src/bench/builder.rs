//! Defines [`Bench`], with the methods that time a closure and set the conditions of a measurement.

use std::collections::BTreeMap;
use std::path::Path;

use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::job::Prepared;
use trtbench_protocol::spec::{Declaration, Launch, Settings, Subject};
use trtbench_protocol::tensor::TensorSet;

use crate::measure::{Application, Closure, Instance, Run};

/// Measures a loaded instance with the body's closure.
pub(crate) type Measure<'a> = &'a mut dyn FnMut(&mut Instance, Option<Closure<'_>>) -> Result<()>;

/// The purpose for which a body is being run. Each method of [`Bench`] that takes a closure calls
/// it in one of these modes only.
pub(crate) enum Mode<'a> {
    /// The body only records its settings.
    Declaring,
    /// `iter` passes its closure and this instance to the callback.
    MeasuringClosure(&'a mut Instance, Measure<'a>),
    /// `run` passes the started application to the callback, or the reason why it did not start.
    MeasuringApp(&'a mut dyn FnMut(Result<Application<'_>>) -> Result<()>),
    /// `calibration_samples` passes each sample to the callback.
    Calibrating(&'a mut dyn FnMut(TensorSet) -> Result<()>),
    /// `metric` scores the outputs in the folder, and adds its mean to the map.
    Scoring(&'a Prepared, &'a Path, &'a mut BTreeMap<String, f64>),
}

/// Sets whatever the attribute cannot: shapes, inputs, builder options and the timed closure.
///
/// A body runs when benchmarks are listed, and again in each process that measures its closure.
/// So it should be quick and set the same things each time. Paths are relative to the crate's
/// manifest, and are opened only when the benchmark is built. A wrong value fails the benchmark,
/// not the whole run.
pub struct Bench<'a> {
    pub(crate) declaration: Declaration,
    /// The first wrong value or call, which fails the benchmark when it runs.
    pub(crate) fault: Option<Error>,
    pub(crate) mode: Mode<'a>,
}

impl Bench<'_> {
    /// Changes the settings, and returns `self` so that calls can be chained.
    pub(super) fn set(&mut self, change: impl FnOnce(&mut Settings)) -> &mut Self {
        change(&mut self.declaration.settings);
        self
    }

    /// Records a wrong value. The first such error fails the benchmark when it runs.
    pub(super) fn reject(&mut self, error: Error) -> &mut Self {
        self.fault.get_or_insert(error);
        self
    }

    /// Stores a value if it is valid, and rejects it otherwise.
    pub(super) fn set_checked<T>(
        &mut self,
        value: Result<T, Error>,
        change: impl FnOnce(&mut Settings, T),
    ) -> &mut Self {
        match value {
            Ok(value) => self.set(|settings| change(settings, value)),
            Err(error) => self.reject(error),
        }
    }

    /// Makes the user's code the subject, in place of the bare engine. A body may do that once.
    pub(super) fn set_subject(&mut self, subject: Subject) -> Result<()> {
        let settings = &mut self.declaration.settings;
        if settings.subject.is_users_code() {
            let error = Error::new("the body calls `iter`, `app` or `run` twice")
                .with_help("write one function for each closure");
            self.fault = Some(error.clone());
            return Err(error);
        }
        settings.subject = subject;
        Ok(())
    }

    /// Forces graph replay or stream launch.
    ///
    /// By default an engine is replayed as a graph where capture works. A closure is launched on
    /// the stream, because a replay would leave out its host work.
    pub fn launch(&mut self, launch: Launch) -> &mut Self {
        self.set(|settings| settings.launch = Some(launch))
    }

    /// Adds a limit that `cargo trtbench` enforces, such as `"p50=+1%"`, `"p99=2ms"` or `"top1=75%"`.
    pub fn limit(&mut self, limit: &str) -> &mut Self {
        self.set(|settings| settings.limits.push(limit.to_owned()))
    }

    /// Empties the GPU's L2 cache before each run, as another model on the same card would.
    pub fn cold_l2(&mut self) -> &mut Self {
        self.set(|settings| settings.conditions.cold_l2 = true)
    }

    /// Waits this long before each run, as a server with few requests does.
    pub fn idle_gap(&mut self, gap: std::time::Duration) -> &mut Self {
        self.set(|settings| settings.conditions.idle_gap_ns = Some(gap.as_nanos() as u64))
    }

    /// Also measures throughput and energy with the GPU kept full from this many streams.
    /// With [`rate`](Self::rate) or [`capacity`](Self::capacity), the streams serve requests instead.
    pub fn streams(&mut self, count: usize) -> &mut Self {
        self.set(|settings| settings.streams.push(count))
    }

    /// Times `work` in place of the bare engine.
    ///
    /// The GPU clock times what `work` queues on [`Run::stream`]. Queuing nothing is an error.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, trt_bench};
    /// # fn queue_resize(stream: *mut std::ffi::c_void, to: u64) {}
    /// #[trt_bench(model = "models/detector.onnx")]
    /// fn resize_and_detect(b: &mut Bench) -> Result<()> {
    ///     b.iter(|run| {
    ///         queue_resize(run.stream()?.raw(), run.input("images")?.address());
    ///         run.infer()
    ///     })
    /// }
    /// ```
    pub fn iter(&mut self, mut work: impl FnMut(&mut Run<'_>) -> Result<()>) -> Result<()> {
        self.iter_with(|_| Ok(()), |run, ()| work(run))
    }

    /// Like [`iter`](Self::iter), with state that `setup` makes once, untimed.
    ///
    /// `setup` runs only where the benchmark is measured, with the CUDA context current. Load
    /// kernels and allocate there, and the benchmark can be listed on a machine with no GPU.
    pub fn iter_with<S>(
        &mut self,
        setup: impl FnOnce(&mut Run<'_>) -> Result<S>,
        mut work: impl FnMut(&mut Run<'_>, &mut S) -> Result<()>,
    ) -> Result<()> {
        self.set_subject(Subject::Closure)?;
        let Mode::MeasuringClosure(instance, measure) = &mut self.mode else { return Ok(()) };
        let mut state = setup(&mut instance.run())?;
        measure(instance, Some(&mut |run| work(run, &mut state)))
    }
}
