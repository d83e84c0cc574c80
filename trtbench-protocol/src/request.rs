//! The messages between a client and a worker. Each message is one line of JSON.
//!
//! The channel is a socket that the worker gets as its standard input, because libraries and the
//! user's code print to standard output and standard error.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Info, Located, Versions};
use crate::device::GpuInfo;
use crate::error::{Error, Result};
use crate::job::{Built, BuiltJob, Job, Prepared, PreparedJob, Runnable, Signature};
use crate::library::{VersionForm, VersionFunction};
use crate::record::{self, Accuracy, Layer, Loaded, Samples, Saturated};
use crate::spec::Declared;

/// The version of the protocol. Raise it only if a message must change its meaning, because the
/// bench binaries in stored archives still speak the earlier versions.
pub const PROTOCOL: u32 = 1;

/// The environment variable that starts a binary as a worker.
pub const WORKER_VARIABLE: &str = "TRTBENCH_WORKER";
/// The value that a client gives to [`WORKER_VARIABLE`]. With this value, the client promises to
/// refuse an option that it does not know, and never to drop one.
pub const WORKER_VALUE: &str = "2";

/// A worker lists this among its options if it pads the requests of a batch.
pub const PADS_BATCHES: &str = "padded-batches";

/// A worker's first line. The first two fields stay the same in every version of the protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The version of the protocol that the worker speaks.
    pub protocol: u32,
    /// The release of trtbench that the worker was built with.
    pub version: String,
    /// The backends that the worker has.
    pub backends: Vec<Info>,
    /// The names of the options that the worker knows. The Python worker sends `None`, because it
    /// is part of the plugin and so knows the same options.
    pub options: Option<Vec<String>>,
    /// Whether the worker knows [`CheckFresh`] and [`CheckLoaded`].
    #[serde(default)]
    pub checks_apps: bool,
}

/// Ties a request to the type of its answer, so that the client and the worker agree on that type.
pub trait Ask: Into<Request> {
    type Answer: Serialize + DeserializeOwned;
}

/// Declares a struct for each request, its [`Ask`] implementation and its variant of [`Request`].
///
/// A request is written as `Name(fields) -> Answer;`. With `["feature"]` in front, it exists only
/// under that cargo feature.
macro_rules! requests {
    ($($(#[$doc:meta])* $([$feature:literal])? $name:ident $(($($part:ty),+))? $({$($field:ident: $type:ty),+})? -> $answer:ty;)*) => {
        /// Any request, in the form in which it is sent.
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request {
            List,
            Memory,
            $($(#[cfg(feature = $feature)])? $name(Box<$name>),)*
        }

        $(
            $(#[$doc])*
            $(#[cfg(feature = $feature)])?
            #[derive(Debug, Serialize, Deserialize)]
            pub struct $name $(($(pub $part),+);)? $({$(pub $field: $type),+})?

            $(#[cfg(feature = $feature)])?
            impl Ask for $name {
                type Answer = $answer;
            }

            $(#[cfg(feature = $feature)])?
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(Box::new(request))
                }
            }
        )*
    };
}

requests! {
    /// Runs the body of the named bench function, to learn which options it sets.
    Declare(String) -> Declared;
    /// Describes the GPU with this index among the visible ones.
    Probe(usize) -> GpuInfo;
    /// Finds a backend's libraries.
    Locate { backend: Backend, gpu: Option<GpuInfo> } -> Located;
    /// Opens a backend's libraries, and returns their versions.
    Open { backend: Backend, gpu: Option<GpuInfo> } -> Versions;
    /// Calls the function that gives a library's version.
    LibraryVersion(VersionFunction, VersionForm) -> String;
    /// Reads the inputs and outputs of a TensorRT plan, or of a framework's model.
    Inspect(Job) -> Signature;
    /// Makes a job's inputs and reference outputs, and converts its graph. For a source that is not
    /// an ONNX file, the signature is the answer to [`Inspect`].
    Prepare(Job, Option<Signature>) -> Prepared;
    /// Runs the original model on the input sets of the job.
    Reference(PreparedJob) -> crate::job::Reference;
    /// Builds a job's engine, or finds it in the cache.
    Build(PreparedJob) -> Built;
    /// Compares the output sets in a folder with the reference.
    Check(PreparedJob, PathBuf) -> Accuracy;
    /// Finds the nodes that cause the drift of a converted graph.
    ["graphs"] Diagnose(PreparedJob, crate::study::StudyRequest) -> crate::study::Findings;
    /// Finds the conversion to a lower precision that saves the most and still keeps the accuracy.
    ["graphs"] Select(PreparedJob, crate::study::StudyRequest) -> crate::study::PinSelection;
    /// Runs a converted graph as an application would, to find the session options that it needs.
    ["graphs"] TrySession(PreparedJob, crate::study::Budget) -> crate::study::SessionNeeds;
    /// Counts the arithmetic of a job's model, and gives each of its layers its arithmetic and its bytes.
    ["graphs"] CountWork(PreparedJob, Vec<Layer>) -> (record::ModelWork, Vec<Layer>);
    /// Loads a model in a plain session of ONNX Runtime, and times its calls.
    ["graphs"] RunSession(crate::plain_session::SessionPlan) -> crate::plain_session::SessionTimes;
    /// Writes the calibration samples of the named bench function into a folder, and returns its path.
    Spool(String) -> PathBuf;
    /// Computes the metrics that the bench function defines, on the output sets in a folder.
    Score(PreparedJob, PathBuf) -> BTreeMap<String, f64>;
    /// Times each layer of an engine.
    Profile(BuiltJob) -> Vec<Layer>;
    /// Measures throughput and energy with the GPU kept full from this many streams.
    Saturate(BuiltJob, usize) -> Saturated;
    /// Times a generation with the decoder that is loaded, on this job's prompts.
    ["graphs"] Generate(BuiltJob) -> record::Generation;
    /// Loads a benchmark once for each stream, ready for batches of up to `max_batch` requests.
    /// Afterwards the worker accepts only [`Serve`].
    StartServing { subject: Runnable, streams: usize, max_batch: usize } -> Option<crate::spec::Launch>;
    /// Serves one load run.
    Serve(crate::serving::LoadRun) -> crate::serving::Served;
    /// Loads a benchmark to measure it. Afterwards the worker accepts only [`Memory`], [`Sample`],
    /// [`Overheads`], [`Record`], [`Stages`], [`Outputs`], `Generate`, the checks of its results and the watches of its memory.
    Load(Runnable) -> Loaded;
    /// Times up to `count` runs, and stops early once `limit` has passed.
    ///
    /// `sets` names the input set of each run, and without it the worker takes its sets in turn. A
    /// set beyond those that the worker holds is read from their folder before its run.
    Sample { count: usize, limit: Duration, sets: Option<Vec<usize>> } -> Samples;
    /// Times the copies, the end-to-end latency and the clock's floor, up to `count` times each.
    Overheads { count: usize, limit: Duration } -> record::Overheads;
    /// Records what the GPU does in an application's calls. Recording slows the host down, so wall
    /// times that are taken afterwards in the same process are not valid. The inputs are taken in turn,
    /// and a further request goes on where the last one stopped.
    Record { count: usize, limit: Duration } -> record::Recording;
    /// Splits an application's calls into its `tracing` spans, in whole passes over the inputs, for about
    /// this long. The answer is `None` if the application has a global subscriber of its own.
    Stages(Duration) -> Option<Vec<record::Stage>>;
    /// Repeats the loaded call for up to this long, to see what it keeps of the memory.
    WatchGrowth(Duration) -> record::WatchedGrowth;
    /// Repeats the loaded call for up to this long, and sums up its allocations on the GPU. The answer is
    /// `None` without CUPTI. As after [`Record`], later times are not valid.
    WatchAllocations(Duration) -> Option<record::Kept>;
    /// Writes the outputs for every input set into a folder.
    Outputs(PathBuf) -> ();
    /// Sets an application up and checks its results, with no other call before.
    CheckFresh(Runnable, record::AppCheck) -> record::Checked;
    /// Checks the results of the application that is loaded.
    CheckLoaded(record::AppCheck) -> record::Checked;
    /// Checks the results of a shared state while this many threads call it.
    CheckAtOnce(record::AppCheck, usize) -> record::CheckedAtOnce;
    /// Like [`WatchGrowth`], while this many threads call a shared state.
    WatchGrowthAtOnce(Duration, usize) -> record::Kept;
}

/// Lists the declarations as the `#[trt_bench]` attributes give them, without running any body.
pub struct List;

impl Ask for List {
    type Answer = Vec<Declared>;
}

impl From<List> for Request {
    fn from(_: List) -> Self {
        Self::List
    }
}

/// Reads the GPU memory of the loaded instance.
pub struct Memory;

impl Ask for Memory {
    type Answer = Option<record::Memory>;
}

impl From<Memory> for Request {
    fn from(_: Memory) -> Self {
        Self::Memory
    }
}

/// One line that a worker sends in response to a request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    /// The request succeeded with this answer.
    Done(T),
    /// The request failed with this error.
    Failed(Error),
    /// A progress report. Any number of them may come before the final reply.
    Progress(String),
}

/// Writes a message as one line of JSON.
pub fn send(mut channel: impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(channel.write_all(&line)?)
}
