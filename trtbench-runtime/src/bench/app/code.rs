//! Holds an application's closures, state and inputs, and hides their types from the code that measures.

use std::hint::black_box;
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::record::AppInputs;
use trtbench_protocol::tensor::TensorSet;

use crate::measure::{AppCode, Application, Inspection, SharedCall, naming_input};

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

/// A closure that many threads may call. The trait remembers that the state and the inputs are `Sync`,
/// which only `call_shared` demands.
pub trait Shareable<State, Input, Value> {
    fn call_once_with(&self, state: &State, input: Input) -> Result<Value>;
    fn share<'s>(&'s self, state: &'s State, inputs: &'s [Input]) -> SharedCall<'s>;
}

impl<State, Input, Value, F> Shareable<State, Input, Value> for F
where
    State: Sync,
    Input: Clone + Sync,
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
        let mut inspection = Inspection::default();
        for (name, score) in &mut self.closures.metrics {
            let score = score(&self.inputs[input], &value)
                .context(format_args!("the metric `{name}` failed"))?;
            if !score.is_finite() {
                bail!("the metric `{name}` is {score}"; "return a finite number for every input");
            }
            inspection.scores.push((name.clone(), score));
        }
        if let Some(convert) = &mut self.closures.outputs {
            inspection.outputs =
                convert(value).context("cannot convert the application's result into tensors")?;
        }
        Ok(inspection)
    }

    fn shared(&self) -> Option<SharedCall<'_>> {
        match &self.closures.call {
            Call::Exclusive(_) => None,
            Call::Shared(call) => Some(call.share(&self.state, &self.inputs)),
        }
    }
}
