//! The methods of [`Bench`] that time an application's own code.

use std::error::Error as StdError;
use std::hint::black_box;
use std::time::Instant;

use trtbench_protocol::error::{Context, Error, Result};
use trtbench_protocol::spec::Subject;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::{Bench, Mode};
use crate::measure::Application;

/// An error that an application's code may return: [`Error`], any boxed error, and whatever
/// converts into one. `Kind` only tells these apart, and is inferred.
pub trait AppError<Kind> {
    #[doc(hidden)]
    fn into_error(self) -> Error;
}

impl<E: Into<Error>> AppError<Error> for E {
    fn into_error(self) -> Error {
        self.into()
    }
}

impl AppError<()> for Box<dyn StdError + Send + Sync + '_> {
    fn into_error(self) -> Error {
        Error::from(self as Box<dyn StdError>)
    }
}

impl AppError<()> for Box<dyn StdError + Send + '_> {
    fn into_error(self) -> Error {
        Error::from(self as Box<dyn StdError>)
    }
}

/// These methods time your application's own code.
impl Bench<'_> {
    /// Times your application's own code, whatever library, streams and threads it uses.
    ///
    /// `setup` runs once in each process that measures, untimed, before anything has touched the
    /// GPU. Each call of `work` is timed until the GPU has finished what it queued. The value
    /// that `work` returns goes through [`black_box`], and must not borrow from the state. The
    /// benchmark's id is `NAME/app`.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, trt_bench};
    /// # struct Embedder;
    /// # impl Embedder {
    /// #     fn new(_: &str) -> std::io::Result<Self> { Ok(Self) }
    /// #     fn embed(&mut self, _: &str) -> std::io::Result<Vec<f32>> { Ok(Vec::new()) }
    /// # }
    /// #[trt_bench]
    /// fn embed(b: &mut Bench) -> Result<()> {
    ///     b.app(|| Embedder::new("models/minilm.onnx"), |embedder| embedder.embed("a sentence"))
    /// }
    /// ```
    pub fn app<S, T, E: AppError<K>, F: AppError<L>, K, L>(
        &mut self,
        setup: impl FnOnce() -> Result<S, E>,
        work: impl FnMut(&mut S) -> Result<T, F>,
    ) -> Result<()> {
        self.run_app(Subject::App { gives_outputs: false }, setup, work, |_| Ok(Vec::new()))
    }

    /// Like [`app`](Self::app), and lets a comparison see how far the results moved, so that a
    /// limit such as `outputs=1%` applies. `outputs` turns the first call's value into named tensors.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, Tensor, trt_bench};
    /// # struct Embedder;
    /// # impl Embedder {
    /// #     fn new(_: &str) -> std::io::Result<Self> { Ok(Self) }
    /// #     fn embed(&mut self, _: &str) -> std::io::Result<Vec<f32>> { Ok(Vec::new()) }
    /// # }
    /// #[trt_bench]
    /// fn embed(b: &mut Bench) -> Result<()> {
    ///     b.limit("outputs=1%").app_with_outputs(
    ///         || Embedder::new("models/minilm.onnx"),
    ///         |embedder| embedder.embed("a sentence"),
    ///         |vector| Ok([("vector", Tensor::new(&[vector.len()], &vector)?)]),
    ///     )
    /// }
    /// ```
    pub fn app_with_outputs<S, T, E: AppError<K>, F: AppError<L>, K, L, O, N>(
        &mut self,
        setup: impl FnOnce() -> Result<S, E>,
        work: impl FnMut(&mut S) -> Result<T, F>,
        outputs: impl FnOnce(T) -> Result<O>,
    ) -> Result<()>
    where
        O: IntoIterator<Item = (N, Tensor)>,
        N: Into<String>,
    {
        self.run_app(Subject::App { gives_outputs: true }, setup, work, |value| {
            let named =
                outputs(value).context("cannot convert the application's result into tensors")?;
            Ok(named.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect())
        })
    }

    /// Sets the application up, calls it once and has it measured, if this process is to measure it.
    fn run_app<S, T, E: AppError<K>, F: AppError<L>, K, L>(
        &mut self,
        subject: Subject,
        setup: impl FnOnce() -> Result<S, E>,
        mut work: impl FnMut(&mut S) -> Result<T, F>,
        outputs: impl FnOnce(T) -> Result<TensorSet>,
    ) -> Result<()> {
        self.set_subject(subject)?;
        let Mode::MeasuringApp(measure) = &mut self.mode else { return Ok(()) };
        let start = || {
            let began = Instant::now();
            let mut state = setup().map_err(E::into_error).context("the set-up failed")?;
            let setup_time = began.elapsed();
            let first_value = work(&mut state).map_err(F::into_error)?;
            let outputs = outputs(first_value)?;
            Ok((state, outputs, setup_time))
        };
        let (mut state, outputs, setup_time) = match start() {
            Ok(started) => started,
            Err(error) => return measure(Err(error)),
        };
        let call = &mut || {
            let value = work(black_box(&mut state)).map_err(F::into_error)?;
            drop(black_box(value));
            Ok(())
        };
        measure(Ok(Application { call, outputs, setup_time }))
    }
}
