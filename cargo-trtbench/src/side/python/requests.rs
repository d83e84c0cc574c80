//! The requests that only the Python worker knows, each with the type of its answer.
//!
//! The worker has the same types in `request.py`, `answer.py` and `origin.py`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{BuiltJob, InputSets, PreparedJob, Signature};
use trtbench_runtime::client::{Client, Program};

/// A request to the Python worker. It is sent as `{NAME: arguments}`, or as `NAME` alone if it has
/// no arguments.
pub trait Request {
    const NAME: &str;
    type Answer: DeserializeOwned;

    /// The request's only argument, or a tuple of its arguments in the worker's order.
    fn arguments(&self) -> impl Serialize;
}

fn message<R: Request>(request: &R) -> Result<Value> {
    Ok(match serde_json::to_value(request.arguments())? {
        Value::Null => Value::from(R::NAME),
        arguments => Value::from_iter([(R::NAME, arguments)]),
    })
}

/// Starts a worker for one request, and returns the answer. `label` names the worker's log.
pub fn ask<R: Request>(
    client: &Client,
    program: &Program,
    label: &str,
    request: R,
) -> Result<R::Answer> {
    client.ask_python(program, label, &message(&request)?)
}

// Requests about the Hugging Face hub.

/// Asks whether the hub's client is installed.
pub struct HasHub;

impl Request for HasHub {
    const NAME: &str = "has_hub";
    type Answer = bool;

    fn arguments(&self) -> impl Serialize {}
}

/// Lists the paths of a repository's files.
pub struct ListFiles<'a> {
    pub repository: &'a str,
    pub revision: Option<&'a str>,
}

impl Request for ListFiles<'_> {
    const NAME: &'static str = "files";
    type Answer = Vec<String>;

    fn arguments(&self) -> impl Serialize {
        (self.repository, self.revision)
    }
}

/// Downloads one file of a repository. The answer is the file's local path.
pub struct Download<'a> {
    pub repository: &'a str,
    pub revision: Option<&'a str>,
    pub file: &'a str,
}

impl Request for Download<'_> {
    const NAME: &'static str = "download";
    type Answer = PathBuf;

    fn arguments(&self) -> impl Serialize {
        (self.repository, self.revision, self.file)
    }
}

// Requests about a PyTorch or Paddle model.

/// Everything that the worker needs to load a framework's model.
#[derive(Clone, Serialize)]
pub struct Origin {
    pub kind: OriginKind,
    /// The model's file, for the kinds `File` and `Paddle`.
    pub file: Option<PathBuf>,
    /// The function in a Python `file` that makes the model.
    pub factory: Option<String>,
    /// A name such as `timm:resnet18`, for the kind `Name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The model's table in `zoo.toml`, for the kind `Zoo`. The worker reads most of its keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<&'static Value>,
    /// The shape at which each input is exported.
    pub shapes: BTreeMap<String, Vec<usize>>,
    pub opset: Option<u32>,
    pub checkpoint: Option<PathBuf>,
    /// The folder of `--weights`.
    pub weights: Option<PathBuf>,
    pub random_weights: bool,
    pub options: OriginOptions,
    /// The revision in which the model's code runs, or `Some(None)` for the user's own tree. The
    /// key is left out when the model belongs to no side, as in `init`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elsewhere: Option<Option<RevisionPaths>>,
}

/// How the worker finds a model.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OriginKind {
    /// A PyTorch file, or a Python file with a function that makes the model.
    File,
    /// A model of a library, such as `timm:resnet18`.
    Name,
    /// An entry of `zoo.toml`.
    Zoo,
    /// A Paddle inference model.
    Paddle,
}

/// The framework options that affect how a model is loaded.
#[derive(Clone, Serialize)]
pub struct OriginOptions {
    /// The value of the framework option `dtypes`, or an empty string.
    pub dtypes: String,
}

/// Where Python code of the old side runs, so that it imports and opens the old files.
#[derive(Clone, Serialize)]
pub struct RevisionPaths {
    /// The user's current tree.
    pub repository: PathBuf,
    /// The old revision of `repository`.
    pub mirror: PathBuf,
    pub working_dir: PathBuf,
}

/// Loads a model and identifies it.
pub struct Describe<'a> {
    pub origin: &'a Origin,
}

impl Request for Describe<'_> {
    const NAME: &'static str = "describe";
    type Answer = Description;

    fn arguments(&self) -> impl Serialize {
        self.origin
    }
}

/// What the worker finds out by loading a framework's model.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    /// A hash of the model's weights and code.
    pub fingerprint: String,
    pub signature: Signature,
    /// The lowest and the highest valid value, for the inputs where they are known.
    pub ranges: BTreeMap<String, (f64, f64)>,
    /// Where the weights came from, for the report.
    pub weights: String,
    pub weight_bytes: u64,
    /// Whether the weights are random.
    pub random: bool,
    /// The version of each library that loaded the model, by name.
    pub libraries: BTreeMap<String, String>,
}

/// A description as it is stored for the worker's later requests.
#[derive(Serialize)]
pub struct StoredDescription<'a> {
    #[serde(flatten)]
    pub description: &'a Description,
    pub origin: &'a Origin,
}

/// Reads a model's inputs, whose shapes may be unknown.
pub struct ReadSignature<'a> {
    pub origin: &'a Origin,
}

impl Request for ReadSignature<'_> {
    const NAME: &'static str = "signature";
    type Answer = Signature;

    fn arguments(&self) -> impl Serialize {
        self.origin
    }
}

/// Writes a model to `path` as ONNX.
pub struct Export<'a> {
    pub origin: &'a Origin,
    pub signature: &'a Signature,
    pub path: &'a Path,
}

impl Request for Export<'_> {
    const NAME: &'static str = "export";
    type Answer = ();

    fn arguments(&self) -> impl Serialize {
        (self.origin, self.signature, self.path)
    }
}

/// Runs a model on the CPU, and writes its outputs for every input set into `folder`.
pub struct Reference<'a> {
    pub origin: &'a Origin,
    pub inputs: &'a InputSets,
    pub folder: &'a Path,
}

impl Request for Reference<'_> {
    const NAME: &'static str = "reference";
    type Answer = ();

    fn arguments(&self) -> impl Serialize {
        (self.origin, self.inputs, self.folder)
    }
}

// Requests of the backend `tensorrt-py`.

/// Imports a TensorRT package. The answer is `None` if the package is not installed.
pub struct FindBinding<'a> {
    pub package: &'a str,
}

impl Request for FindBinding<'_> {
    const NAME: &'static str = "binding";
    type Answer = Option<FoundBinding>;

    fn arguments(&self) -> impl Serialize {
        self.package
    }
}

/// An installed TensorRT package, with the paths of the core libraries that it loaded.
#[derive(Deserialize)]
pub struct FoundBinding {
    pub version: String,
    pub libraries: Vec<PathBuf>,
}

/// Builds a plan. The answer is `None`, or TensorRT's reasons for refusing the graph.
pub struct BuildPlan<'a> {
    pub job: &'a PreparedJob,
    pub plan_path: &'a Path,
    pub timing_cache_path: &'a Path,
    /// Each open axis that TensorRT must not tie to another, as an input's name and an axis.
    pub unrelated_axes: &'a [(String, usize)],
}

impl Request for BuildPlan<'_> {
    const NAME: &'static str = "build_plan";
    type Answer = Option<String>;

    fn arguments(&self) -> impl Serialize {
        (self.job, self.plan_path, self.timing_cache_path, self.unrelated_axes)
    }
}

/// Loads a TensorRT-RTX plan, and saves the kernels that were compiled for it to `path`.
pub struct CompileKernels<'a> {
    pub job: &'a BuiltJob,
    pub path: &'a Path,
}

impl Request for CompileKernels<'_> {
    const NAME: &'static str = "compile_kernels";
    type Answer = ();

    fn arguments(&self) -> impl Serialize {
        (self.job, self.path)
    }
}

/// Profiles the layers of a plan.
pub struct TimeLayers<'a> {
    pub job: &'a BuiltJob,
}

impl Request for TimeLayers<'_> {
    const NAME: &'static str = "time_layers";
    type Answer = LayerTimes;

    fn arguments(&self) -> impl Serialize {
        self.job
    }
}

/// The layer profile of a TensorRT engine.
#[derive(Deserialize)]
pub struct LayerTimes {
    /// The JSON text of TensorRT's engine inspector.
    pub described: String,
    /// The number of CUDA graph nodes in each layer.
    pub counts: Vec<usize>,
    /// The nanoseconds up to the end of each layer that has nodes.
    pub totals: Vec<f64>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_its_name_with_no_argument_one_argument_or_a_list() {
        assert_eq!(message(&HasHub).unwrap(), json!("has_hub"));
        assert_eq!(
            message(&ListFiles { repository: "a/b", revision: None }).unwrap(),
            json!({"files": ["a/b", null]})
        );
        let download = Download { repository: "a/b", revision: Some("v1"), file: "c.onnx" };
        assert_eq!(message(&download).unwrap(), json!({"download": ["a/b", "v1", "c.onnx"]}));
    }
}
