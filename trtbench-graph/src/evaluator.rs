//! Lets this crate run a graph. The crate has no backend, so its caller supplies these functions.

use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::TensorSet;

/// Says whether the backend may optimise a graph before it runs it.
#[derive(Clone, Copy, PartialEq)]
pub enum Evaluation {
    /// Runs each node as the graph defines it.
    Plain,
    /// Fuses nodes, as the backend would for an application.
    Optimised,
    /// Fuses nodes, with these keys and values as further entries of the session's configuration.
    Configured(&'static [(&'static str, &'static str)]),
}

/// A loaded graph, which computes its outputs from one set of inputs.
pub type Evaluator = Box<dyn FnMut(&TensorSet) -> Result<TensorSet>>;

/// Loads a graph on the CPU to learn what it computes, in strict FP32 and with no regard for speed.
pub type LoadGraph<'a> = &'a dyn Fn(&Path, Evaluation) -> Result<Evaluator>;
