//! [`Application`], the interface between an application's closures and the code that measures them.

use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::record::AppInputs;
use trtbench_protocol::tensor::TensorSet;

use super::growth::CallLog;

/// Makes one call on the input with this index, from any thread, and returns the call's time. The
/// input is cloned before the clock starts.
pub type SharedCall<'a> = Box<dyn Fn(usize) -> Result<Duration> + Sync + 'a>;

/// Takes the index of an input, and what was made of its call's value.
pub type Inspect<'a> = &'a mut dyn FnMut(usize, Inspection) -> Result<()>;

/// The user's closures with their state and inputs, whatever their types. An input is an index.
pub trait AppCode {
    /// Clones an input for the next call.
    fn stage(&mut self, input: usize);
    /// Calls with the staged input, and drops the value.
    fn call_staged(&mut self) -> Result<()>;
    /// Calls with an input, and turns the value into outputs and scores.
    fn inspect(&mut self, input: usize) -> Result<Inspection>;
    /// Makes so many `calls` from so many threads, on the inputs in turn, and inspects each value.
    fn inspect_at_once(&mut self, callers: usize, calls: usize, each: Inspect) -> Result<()>;
    /// The call for many threads, if the user gave `call_shared`.
    fn shared(&self) -> Option<SharedCall<'_>>;
}

/// What the user's closures make of one call's value.
#[derive(Default)]
pub struct Inspection {
    pub outputs: TensorSet,
    /// The name and the score of each metric.
    pub scores: Vec<(String, f64)>,
}

/// An application that has been set up.
pub struct Application<'a> {
    code: &'a mut dyn AppCode,
    /// The number of inputs, which is at least 1, and their items.
    pub inputs: AppInputs,
    pub setup_time: Duration,
    /// The input that was staged last.
    staged: usize,
    /// The calls that have been staged so far.
    pub(super) log: CallLog,
}

impl<'a> Application<'a> {
    pub fn new(code: &'a mut dyn AppCode, inputs: AppInputs, setup_time: Duration) -> Self {
        Self { code, inputs, setup_time, staged: 0, log: CallLog::default() }
    }

    /// The number of calls so far, without those of [`inspect`](Self::inspect) and of other threads.
    pub fn calls(&self) -> usize {
        self.log.count as usize
    }

    /// Makes one call on an input, and returns its time on the host. The input is cloned before the
    /// clock starts.
    pub fn time_call(&mut self, input: usize) -> Result<Duration> {
        self.stage(input);
        self.time_staged_call()
    }

    /// Clones an input for the next call.
    pub fn stage(&mut self, input: usize) {
        self.staged = input;
        self.log.count += 1;
        self.log.note_input(input);
        self.code.stage(input);
    }

    /// Calls with the staged input, and returns the call's time on the host.
    pub fn time_staged_call(&mut self) -> Result<Duration> {
        let began = Instant::now();
        let outcome = self.code.call_staged();
        let time = began.elapsed();
        naming_input(outcome, self.staged, self.inputs.count)?;
        Ok(time)
    }

    /// Makes one untimed call on an input, and returns its outputs and scores.
    pub fn inspect(&mut self, input: usize) -> Result<Inspection> {
        naming_input(self.code.inspect(input), input, self.inputs.count)
    }

    /// Like [`inspect`](Self::inspect), for so many `calls` from threads that share the one state.
    pub fn inspect_at_once(&mut self, callers: usize, calls: usize, each: Inspect) -> Result<()> {
        self.code.inspect_at_once(callers, calls, each)
    }

    /// The call for many threads that share the one state, if the user gave `call_shared`.
    pub fn shared(&self) -> Option<SharedCall<'_>> {
        self.code.shared()
    }
}

/// Names the input in an error, if it is one of several.
pub fn naming_input<T>(outcome: Result<T>, input: usize, input_count: usize) -> Result<T> {
    if input_count > 1 { outcome.context(format_args!("on input {input}")) } else { outcome }
}
