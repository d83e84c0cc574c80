//! What a client and a worker say to each other: JSON, one message a line.
//!
//! The channel is a socket that the worker gets as its standard input, since libraries and users'
//! code print to the other two streams.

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
use crate::record::{self, Accuracy, Layer, Loaded, Samples, Saturated};
use crate::spec::Declared;

/// Raise it only if a message must change its meaning. Stored archives speak every earlier one.
pub const PROTOCOL: u32 = 1;

/// The variable that makes a binary a worker.
pub const WORKER_VARIABLE: &str = "TRTBENCH_WORKER";
/// The value that a client gives that variable. It promises that the client refuses an option that
/// it does not know, and never drops one.
pub const WORKER_VALUE: &str = "2";

/// A worker's first line. The first two fields stay the same in every version of the protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    pub backends: Vec<Info>,
    /// The options that it knows. `None` from the Python worker, which is part of the plugin.
    pub options: Option<Vec<String>>,
}

/// A request with the type of its answer, which binds the client and the worker alike.
pub trait Ask: Into<Request> {
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($(#[$doc:meta])* $([$feature:literal])? $name:ident $(($($part:ty),+))? $({$($field:ident: $type:ty),+})? -> $answer:ty;)*) => {
        /// Any request, as it is sent.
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
    /// Runs the body of this function, to learn what it sets.
    Declare(String) -> Declared;
    /// Describes this visible GPU.
    Probe(usize) -> GpuInfo;
    /// Finds a backend's libraries.
    Locate { backend: Backend, gpu: Option<GpuInfo> } -> Located;
    /// Opens them.
    Open { backend: Backend, gpu: Option<GpuInfo> } -> Versions;
    /// Reads the signature of a plan, or of a framework's model.
    Inspect(Job) -> Signature;
    /// The signature is the answer to [`Inspect`], for a source that is no ONNX file.
    Prepare(Job, Option<Signature>) -> Prepared;
    /// Runs the original model on the input sets of the job.
    Reference(PreparedJob) -> crate::job::Reference;
    Build(PreparedJob) -> Built;
    /// Judges the output sets in a folder.
    Check(PreparedJob, PathBuf) -> Accuracy;
    /// Finds the nodes that cause the drift of a converted graph.
    ["graphs"] Diagnose(PreparedJob, crate::study::StudyRequest) -> crate::study::Findings;
    /// Finds a conversion that saves most, and keeps the accuracy.
    ["graphs"] Select(PreparedJob, crate::study::StudyRequest) -> crate::study::PinSelection;
    /// Writes this function's calibration samples into a folder.
    Spool(String) -> PathBuf;
    /// Computes the body's own metrics of the output sets in a folder.
    Score(PreparedJob, PathBuf) -> BTreeMap<String, f64>;
    Profile(BuiltJob) -> Vec<Layer>;
    /// Keeps the GPU full from this many streams.
    Saturate(BuiltJob, usize) -> Saturated;
    /// Generates tokens with a decoder.
    ["graphs"] Generate(BuiltJob) -> record::Generation;
    /// Loads it for so many streams and so large a batch. From then on, the worker takes only [`Serve`].
    StartServing { subject: Runnable, streams: usize, max_batch: usize } -> Option<crate::spec::Launch>;
    Serve(crate::serving::LoadRun) -> crate::serving::Served;
    /// From then on, the worker takes only [`Memory`] and the requests below.
    Load(Runnable) -> Loaded;
    Sample { count: usize, limit: Duration } -> Samples;
    Overheads { count: usize, limit: Duration } -> record::Overheads;
    /// Records what the GPU does in an application's calls. No true wall time can follow it.
    Record { count: usize, limit: Duration } -> record::Recording;
    /// Writes the outputs for every input set into a folder.
    Outputs(PathBuf) -> ();
}

/// Lists the declarations, from the attributes alone.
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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Done(T),
    Failed(Error),
    /// Any number of these may come first.
    Progress(String),
}

pub fn send(mut channel: impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(channel.write_all(&line)?)
}
