//! The methods of [`Bench`] that time an application's own code.

mod chain;
mod code;
mod error;
mod inputs;
mod output;

use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::tensor::Tensor;

pub use self::chain::{AppCall, AppSetup};
use self::code::Preparation;
pub use self::error::AppError;
pub use self::output::Output;
use super::Bench;

/// These methods time your application's own code.
impl<'a> Bench<'a> {
    /// Starts a benchmark of your application's own code, whatever library, streams and threads it
    /// uses. The benchmark's id is `NAME/app`.
    ///
    /// `setup` makes the state. It runs once in each process that measures, untimed, before anything
    /// has touched the GPU, and never when benchmarks are listed. Only a [`call`](AppSetup::call) and
    /// [`run`](AppCall::run) must follow.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, Tensor, trt_bench};
    /// # struct Embedder;
    /// # impl Embedder {
    /// #     fn new(_: &str) -> std::io::Result<Self> { Ok(Self) }
    /// #     fn embed(&mut self, _: Vec<String>) -> std::io::Result<Vec<f32>> { Ok(Vec::new()) }
    /// # }
    /// # fn batches(_: usize) -> impl Iterator<Item = Vec<String>> { std::iter::empty() }
    /// # fn recall(_: &[String], _: &[f32]) -> f64 { 1.0 }
    /// #[trt_bench]
    /// fn embed(b: &mut Bench) -> Result<()> {
    ///     b.limit("outputs=1%")
    ///         .setup(|| Embedder::new("models/minilm.onnx"))
    ///         .inputs(batches(8))
    ///         .call(|embedder, texts| embedder.embed(texts))
    ///         .items(|texts| texts.len())
    ///         .outputs(|vectors| Ok([("vectors", Tensor::new(&[vectors.len()], &vectors)?)]))
    ///         .metric("recall", |texts, vectors| Ok(recall(texts, vectors)))
    ///         .run()
    /// }
    /// ```
    pub fn setup<'b, State, E: AppError<K>, K>(
        &'b mut self,
        setup: impl FnOnce() -> Result<State, E> + 'b,
    ) -> AppSetup<'b, 'a, State> {
        let preparation = Preparation {
            setup: Box::new(move || setup().map_err(E::into_error)),
            inputs: Box::new(|| Ok(vec![()])),
        };
        AppSetup { bench: self, preparation }
    }

    /// The short form of [`setup`](Self::setup), for code that takes no input. It stands for
    /// `b.setup(setup).call(|state, ()| work(state)).run()`.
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
        mut work: impl FnMut(&mut S) -> Result<T, F>,
    ) -> Result<()> {
        self.setup::<S, E, K>(setup).call::<T, F, L>(move |state, ()| work(state)).run()
    }

    /// Like [`app`](Self::app), with [`outputs`](AppCall::outputs) that are tensors. A comparison then
    /// shows how far they moved, and a limit such as `outputs=1%` applies.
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
        mut work: impl FnMut(&mut S) -> Result<T, F>,
        outputs: impl FnOnce(T) -> Result<O>,
    ) -> Result<()>
    where
        O: IntoIterator<Item = (N, Tensor)>,
        N: Into<String>,
    {
        // A process checks each input only once, and there is a single input here.
        let mut outputs = Some(outputs);
        let convert = move |value: T| match outputs.take() {
            Some(outputs) => outputs(value),
            None => Err(Error::new("the outputs were asked for twice in one process")),
        };
        self.setup::<S, E, K>(setup)
            .call::<T, F, L>(move |state, ()| work(state))
            .outputs::<O, N, Tensor>(convert)
            .run()
    }
}
