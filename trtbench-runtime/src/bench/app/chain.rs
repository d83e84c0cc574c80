//! The builder that [`Bench::setup`] starts. Each step has a type of its own, which offers only the
//! calls that apply there.

use trtbench_protocol::error::{Result, error};
use trtbench_protocol::spec::Subject;
use trtbench_protocol::tensor::TensorSet;

use super::code::{Call, Closures, Preparation};
use super::error::AppError;
use super::inputs;
use super::output::Output;
use crate::bench::{Bench, Mode};

/// An application whose state is declared, and which still needs its call. [`Bench::setup`] makes it.
#[must_use = "add `.call(..)` and `.run()`"]
pub struct AppSetup<'b, 'a, State, Input = ()> {
    pub(super) bench: &'b mut Bench<'a>,
    pub(super) preparation: Preparation<'b, State, Input>,
}

/// An application that is ready to [`run`](Self::run). [`AppSetup::call`] makes it.
#[must_use = "end the chain with `.run()`"]
pub struct AppCall<'b, 'a, State, Input, Value> {
    setup: AppSetup<'b, 'a, State, Input>,
    closures: Closures<'b, State, Input, Value>,
}

impl<'b, 'a, State> AppSetup<'b, 'a, State> {
    /// Gives the call many inputs in place of `()`, such as sentences of mixed length.
    ///
    /// The timed calls are spread over all inputs, and each call gets a clone that was made before its
    /// clock started. A verdict names inputs by their position, from 0. So the iterator must give the
    /// same inputs in the same order in every process, which that of a `HashMap` does not.
    ///
    /// The iterator is not consumed when benchmarks are listed. It must give between one and a
    /// million inputs.
    pub fn inputs<Input: Clone>(
        self,
        inputs: impl IntoIterator<Item = Input> + 'b,
    ) -> AppSetup<'b, 'a, State, Input> {
        let preparation = Preparation {
            setup: self.preparation.setup,
            inputs: Box::new(move || inputs::collect(inputs.into_iter())),
        };
        AppSetup { bench: self.bench, preparation }
    }
}

impl<'b, 'a, State, Input: Clone> AppSetup<'b, 'a, State, Input> {
    /// Sets the code that is timed. It takes the state and one input.
    ///
    /// A call is timed until its value has been dropped and the GPU has finished what it queued. The
    /// value is kept from the optimiser, and must not borrow from the state. Under load, each stream
    /// has a state of its own.
    pub fn call<Value, E: AppError<K>, K>(
        self,
        mut call: impl FnMut(&mut State, Input) -> Result<Value, E> + 'b,
    ) -> AppCall<'b, 'a, State, Input, Value> {
        let call = move |state: &mut State, input| call(state, input).map_err(E::into_error);
        AppCall { setup: self, closures: Closures::new(Call::Exclusive(Box::new(call))) }
    }

    /// Like [`call`](Self::call), for code whose callers all use one state, as those of a server do.
    ///
    /// Under load, `setup` runs once, and every thread calls with a reference to that state. So a lock
    /// or a queue inside the state limits the throughput as it would in production. Outputs, metrics
    /// and leaks are then also checked while many threads call.
    ///
    /// ```no_run
    /// # use std::sync::Mutex;
    /// # use trtbench_runtime::{Bench, Error, Result, trt_bench};
    /// #[trt_bench]
    /// fn counter(b: &mut Bench) -> Result<()> {
    ///     b.setup(|| Ok::<_, Error>(Mutex::new(0)))
    ///         .inputs([1, 2, 3])
    ///         .call_shared(|total, amount| {
    ///             *total.lock().unwrap() += amount;
    ///             Ok::<_, Error>(())
    ///         })
    ///         .run()
    /// }
    /// ```
    pub fn call_shared<Value, E: AppError<K>, K>(
        self,
        call: impl Fn(&State, Input) -> Result<Value, E> + Sync + 'b,
    ) -> AppCall<'b, 'a, State, Input, Value>
    where
        State: Sync,
        Input: Sync,
        Value: Send,
    {
        let call = move |state: &State, input: Input| call(state, input).map_err(E::into_error);
        AppCall { setup: self, closures: Closures::new(Call::Shared(Box::new(call))) }
    }
}

impl<'b, State, Input: Clone, Value> AppCall<'b, '_, State, Input, Value> {
    /// Says how many items an input holds, such as the sentences of a batch. The figure items/s and the
    /// limit `throughput` then count those items, and not calls.
    pub fn items(mut self, count: impl FnMut(&Input) -> usize + 'b) -> Self {
        if self.closures.items.replace(Box::new(count)).is_some() {
            self.setup.bench.reject(error!("`items` is called twice"; "remove one of the calls"));
        }
        self
    }

    /// Turns a call's value into named outputs, so that a comparison shows how far they moved, and a
    /// limit such as `outputs=1%` applies.
    ///
    /// An output is a [`Tensor`](crate::Tensor), a text, a list of tokens, or anything else that
    /// converts into an [`Output`]. Its shape may differ from input to input. The outputs of every
    /// input are checked, in a fresh process and again after the timed calls. `convert` is never timed.
    pub fn outputs<Named, Name, Converted>(
        mut self,
        mut convert: impl FnMut(Value) -> Result<Named> + 'b,
    ) -> Self
    where
        Named: IntoIterator<Item = (Name, Converted)>,
        Name: Into<String>,
        Converted: Into<Output>,
    {
        let to_tensors = move |value| {
            let mut tensors = TensorSet::new();
            for (name, output) in convert(value)? {
                Output::append_to(output.into(), name.into(), &mut tensors)?;
            }
            Ok(tensors)
        };
        if self.closures.outputs.replace(Box::new(to_tensors)).is_some() {
            let error = error!("`outputs` is called twice"; "return all outputs from one closure");
            self.setup.bench.reject(error);
        }
        self
    }

    /// Adds a measure of quality: the mean of `score` over all inputs. `score` takes an input and the
    /// value of its call, and is never timed.
    ///
    /// A limit names the metric as in `metric:recall>=0.9`. It must hold in a fresh process, and also
    /// after the timed calls.
    pub fn metric(
        mut self,
        name: &str,
        score: impl FnMut(&Input, &Value) -> Result<f64> + 'b,
    ) -> Self {
        if self.closures.metrics.iter().any(|(earlier, _)| earlier == name) {
            let error = error!("two metrics are named `{name}`"; "give each a name of its own");
            self.setup.bench.reject(error);
        }
        self.closures.metrics.push((name.to_owned(), Box::new(score)));
        self
    }

    /// Ends the chain. The closures run only in the processes that measure or check this benchmark.
    pub fn run(self) -> Result<()> {
        let AppSetup { bench, preparation } = self.setup;
        bench.set_subject(Subject::App {
            gives_outputs: self.closures.outputs.is_some(),
            has_metrics: !self.closures.metrics.is_empty(),
            shares_state: matches!(self.closures.call, Call::Shared(_)),
        })?;
        let Mode::MeasuringApp(measure) = &mut bench.mode else { return Ok(()) };
        match preparation.start(self.closures) {
            Ok(mut code) => measure(Ok(code.application())),
            Err(error) => measure(Err(error)),
        }
    }
}
