//! The inputs of an application, and the untimed calls that check its results.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The inputs that an application's bench function gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppInputs {
    /// The number of inputs, which is at least 1.
    pub count: usize,
    /// The number of items in each input. Empty if the bench function does not count them.
    pub items: Vec<usize>,
}

/// Asks for one call on each input in order, whose outputs are written as sets and whose metrics are
/// averaged. A process can do this only once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppCheck {
    /// The number of calls to make beforehand, on the inputs in order.
    pub calls_before: usize,
    pub folder: PathBuf,
    /// For each input, the digest of outputs that the client has already, and that are not written.
    pub known: Vec<u64>,
}

/// The answer to an [`AppCheck`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    /// The number of calls that the process had made before the first checked one.
    pub earlier_calls: usize,
    /// The digest of each input's outputs.
    pub digests: Vec<u64>,
    /// The mean of each metric over the inputs.
    pub metrics: BTreeMap<String, f64>,
}

/// What the callers of a shared state got when they all called at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckedAtOnce {
    /// The input of each set that was written. A set holds outputs that were not known before.
    pub inputs: Vec<usize>,
    /// The mean of each metric over all calls.
    pub metrics: BTreeMap<String, f64>,
}

/// A part of a call: a `tracing` span of an application, or an NVTX range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Stage {
    /// The names of the enclosing stages and of this one, joined by ` > `. Empty for the time outside all.
    pub name: String,
    /// The mean time in one call, without that of the stages inside it, in nanoseconds.
    pub time_ns: f64,
}
