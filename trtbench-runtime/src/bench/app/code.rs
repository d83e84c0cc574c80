//! Holds an application's closures, state and inputs, and hides their types from the code that measures.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{RwLock, mpsc};
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::record::AppInputs;
use trtbench_protocol::tensor::TensorSet;

use crate::measure::{
    AppCode, Application, Inspect, Inspection, SharedCall, naming_input, spawn_caller,
};

type Make<'b, T> = Box<dyn FnOnce() -> Result<T> + 'b>;
type ExclusiveCall<'b, State, Input, Value> =
    Box<dyn FnMut(&mut State, Input) -> Result<Value> + 'b>;
type CountItems<'b, Input> = Box<dyn FnMut(&Input) -> usize + 'b>;
type Convert<'b, Value> = Box<dyn FnMut(Value) -> Result<TensorSet> + 'b>;
type Score<'b, Input, Value> = Box<dyn FnMut(&Input, &Value) -> Result<f64> + 'b>;

/// The closures that run once in each process, before any call.
pub struct Preparation<'b, State, Input> {
    pub setup: Make<'b, State>,
    pub inputs: Make<'b, Vec<Input>>,
}

/// The closures that run for each input.
pub struct Closures<'b, State, Input, Value> {
    pub call: Call<'b, State, Input, Value>,
    pub items: Option<CountItems<'b, Input>>,
    pub outputs: Option<Convert<'b, Value>>,
    pub metrics: Vec<(String, Score<'b, Input, Value>)>,
}

impl<'b, State, Input, Value> Closures<'b, State, Input, Value> {
    pub fn new(call: Call<'b, State, Input, Value>) -> Self {
        Self { call, items: None, outputs: None, metrics: Vec::new() }
    }
}

/// The timed closure.
pub enum Call<'b, State, Input, Value> {
    Exclusive(ExclusiveCall<'b, State, Input, Value>),
    Shared(Box<dyn Shareable<State, Input, Value> + 'b>),
}

/// A closure that many threads may call. The trait remembers that the state and the inputs are `Sync`
/// and the value is `Send`, which only `call_shared` demands.
pub trait Shareable<State, Input, Value> {
    fn call_once_with(&self, state: &State, input: Input) -> Result<Value>;
    fn share<'s>(&'s self, state: &'s State, inputs: &'s [Input]) -> SharedCall<'s>;
    /// Makes so many `calls` from so many threads, and hands each value to `take` on this thread.
    fn call_at_once(
        &self,
        state: &State,
        inputs: &[Input],
        callers: usize,
        calls: usize,
        take: &mut dyn FnMut(usize, Value) -> Result<()>,
    ) -> Result<()>;
}

impl<State, Input, Value, F> Shareable<State, Input, Value> for F
where
    State: Sync,
    Input: Clone + Sync,
    Value: Send,
    F: Fn(&State, Input) -> Result<Value> + Sync,
{
    fn call_once_with(&self, state: &State, input: Input) -> Result<Value> {
        self(state, input)
    }

    fn share<'s>(&'s self, state: &'s State, inputs: &'s [Input]) -> SharedCall<'s> {
        Box::new(move |index| {
            let input = inputs[index].clone();
            let began = Instant::now();
            let value = self(black_box(state), black_box(input));
            drop(black_box(naming_input(value, index, inputs.len())?));
            Ok(began.elapsed())
        })
    }

    fn call_at_once(
        &self,
        state: &State,
        inputs: &[Input],
        callers: usize,
        calls: usize,
        take: &mut dyn FnMut(usize, Value) -> Result<()>,
    ) -> Result<()> {
        let next_call = &AtomicUsize::new(0);
        // The callers wait for this lock until all of them have started.
        let start = &RwLock::new(());
        std::thread::scope(|scope| {
            let starting = start.write();
            let (sender, values) = mpsc::channel();
            for _ in 0..callers {
                let sender = sender.clone();
                spawn_caller(scope, move || {
                    drop(start.read());
                    loop {
                        let call = next_call.fetch_add(1, Ordering::Relaxed);
                        let input = call % inputs.len();
                        if call >= calls
                            || sender.send((input, self(state, inputs[input].clone()))).is_err()
                        {
                            return;
                        }
                    }
                })?;
            }
            drop((sender, starting));
            for (input, value) in values {
                naming_input(value.and_then(|value| take(input, value)), input, inputs.len())?;
            }
            Ok(())
        })
    }
}

impl<State, Input> Preparation<'_, State, Input> {
    /// Makes the inputs and the state. The inputs come first, so that a fault in them shows before a
    /// slow set-up.
    pub fn start<Value>(
        self,
        closures: Closures<'_, State, Input, Value>,
    ) -> Result<StartedCode<'_, State, Input, Value>> {
        let inputs = (self.inputs)()?;
        let began = Instant::now();
        let state = (self.setup)().context("the set-up failed")?;
        crate::panics::watch();
        Ok(StartedCode { setup_time: began.elapsed(), staged: None, state, inputs, closures })
    }
}

/// An application that has been set up.
pub struct StartedCode<'b, State, Input, Value> {
    setup_time: Duration,
    /// The input of the next call.
    staged: Option<Input>,
    state: State,
    inputs: Vec<Input>,
    closures: Closures<'b, State, Input, Value>,
}

impl<State, Input: Clone, Value> StartedCode<'_, State, Input, Value> {
    pub fn application(&mut self) -> Application<'_> {
        let items = match &mut self.closures.items {
            Some(count) => self.inputs.iter().map(count).collect(),
            None => Vec::new(),
        };
        let inputs = AppInputs { count: self.inputs.len(), items };
        let setup_time = self.setup_time;
        Application::new(self, inputs, setup_time)
    }

    fn call_with(&mut self, input: Input) -> Result<Value> {
        let state = black_box(&mut self.state);
        match &mut self.closures.call {
            Call::Exclusive(call) => call(state, input),
            Call::Shared(call) => call.call_once_with(state, input),
        }
    }
}

impl<State, Input: Clone, Value> AppCode for StartedCode<'_, State, Input, Value> {
    fn stage(&mut self, input: usize) {
        self.staged = Some(self.inputs[input].clone());
    }

    fn call_staged(&mut self) -> Result<()> {
        let Some(input) = self.staged.take() else { bail!("no input is ready for the call") };
        drop(black_box(self.call_with(input)?));
        Ok(())
    }

    fn inspect(&mut self, input: usize) -> Result<Inspection> {
        let value = self.call_with(self.inputs[input].clone())?;
        let Closures { metrics, outputs, .. } = &mut self.closures;
        inspect_value(metrics, outputs, &self.inputs[input], value)
    }

    fn inspect_at_once(&mut self, callers: usize, calls: usize, each: Inspect) -> Result<()> {
        let Closures { call: Call::Shared(call), metrics, outputs, .. } = &mut self.closures else {
            bail!("the application does not share its state")
        };
        call.call_at_once(&self.state, &self.inputs, callers, calls, &mut |input, value| {
            each(input, inspect_value(metrics, outputs, &self.inputs[input], value)?)
        })
    }

    fn shared(&self) -> Option<SharedCall<'_>> {
        match &self.closures.call {
            Call::Exclusive(_) => None,
            Call::Shared(call) => Some(call.share(&self.state, &self.inputs)),
        }
    }
}

/// Scores the value of a call on `input`, and turns it into outputs.
fn inspect_value<Input, Value>(
    metrics: &mut [(String, Score<Input, Value>)],
    outputs: &mut Option<Convert<Value>>,
    input: &Input,
    value: Value,
) -> Result<Inspection> {
    let mut inspection = Inspection::default();
    for (name, score) in metrics {
        let score = score(input, &value).context(format_args!("the metric `{name}` failed"))?;
        if !score.is_finite() {
            bail!("the metric `{name}` is {score}"; "return a finite number for every input");
        }
        inspection.scores.push((name.clone(), score));
    }
    if let Some(convert) = outputs {
        inspection.outputs =
            convert(value).context("cannot convert the application's result into tensors")?;
    }
    Ok(inspection)
}
