//! The stages of a job: [`Job`], then [`PreparedJob`], then [`BuiltJob`].
//!
//! Each step makes a new type, so no step has to ask whether the one before it has happened. A
//! stage is not changed once it is made. To run with other inputs or options, derive a new one.
//!
//! The types are recursive, because a prepared decoder holds the built jobs of its encoder and its step.

use std::ops::Deref;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::artifacts::{Artifact, Built, Reference};
use super::inputs::InputSets;
use super::signature::Signature;
use crate::cache::Digest;
use crate::device::{Clock, GpuInfo};
use crate::error::{Error, Result, error};
use crate::record::{Composition, Provenance};
use crate::spec::{Precision, Spec};
use crate::warning::Warning;

/// A benchmark with the device that it runs on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Message", into = "Message")]
pub struct Job {
    pub spec: Spec,
    pub clock: Clock,
    /// `None` on the CPU, and for a build on a machine with no GPU. An application may leave its
    /// GPU idle.
    pub gpu: Option<GpuInfo>,
    /// A hash of the variables that only this side of a comparison has. They may affect the engine.
    pub variables: Option<Digest>,
}

/// A job with its inputs, its reference outputs and its converted graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Message", into = "Message")]
pub struct PreparedJob {
    pub job: Job,
    pub prepared: Prepared,
}

/// A prepared job with its engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Message", into = "Message")]
pub struct BuiltJob {
    pub job: PreparedJob,
    pub built: Built,
}

/// A job at its last stage, which a worker can load and time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Message", into = "Message")]
pub enum Runnable {
    /// An application, or a closure that names no model. There is nothing to prepare or build.
    WithoutModel(Box<Job>),
    /// An engine, bare or inside a closure.
    WithEngine(Box<BuiltJob>),
}

/// A model in the precision that was asked for, with its inputs and expected outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    /// The graph or plan that the backend loads.
    pub graph: Artifact,
    /// The graph in the lower precision, if `graph` only emulates that precision.
    #[serde(default)]
    pub emulates: Option<Artifact>,
    /// The user's original model.
    pub source: Artifact,
    pub signature: Signature,
    pub inputs: InputSets,
    /// The expected outputs, if the outputs are checked.
    pub reference: Option<Reference>,
    /// The mix of precisions in the graph, or `None` for a prebuilt engine.
    pub composition: Option<Composition>,
    /// The file with the scales of an INT8 or FP8 graph, in TensorRT's format.
    pub calibration_cache: Option<PathBuf>,
    /// Why the accuracy figures say nothing about the real model.
    pub not_meaningful: Option<String>,
    pub provenance: Option<Provenance>,
    /// Whether this FP32 job stands in for a `native` one whose engine did not repeat itself.
    #[serde(default)]
    pub without_tf32: bool,
    /// The roles of a decoder's inputs and outputs. Only the task `generation` sets them.
    #[serde(default)]
    pub decoder: Option<Decoder>,
    #[serde(flatten, with = "crate::warning::two_lists")]
    pub warnings: Vec<Warning>,
}

/// How a decoder generates. Inputs and outputs are given by index, and the input sets hold the prompts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decoder {
    /// The input that takes the token ids.
    pub ids: usize,
    /// The input that takes the attention mask.
    pub mask: Option<usize>,
    /// The input that takes the position ids, which count the tokens that the mask shows.
    pub positions: Option<usize>,
    /// Whether the user gave the prompts' position ids.
    #[serde(default)]
    pub has_given_positions: bool,
    /// The input that takes each token's place in the KV cache.
    #[serde(default)]
    pub cache_position: Option<usize>,
    /// The input that takes each token's type.
    #[serde(default)]
    pub token_types: Option<usize>,
    /// The input that tells a merged decoder whether the KV cache is filled.
    pub uses_cache: Option<usize>,
    /// Each input of the KV cache, paired with the output that feeds it in the next step.
    pub cache: Vec<(usize, usize)>,
    /// For each pair of `cache`, the axis that grows with each token. A state of fixed size has none.
    #[serde(default)]
    pub growing_axes: Vec<Option<usize>>,
    /// The output with the logits.
    pub logits: usize,
    /// The number of tokens to generate.
    pub tokens: usize,
    /// The encoder, which runs once before the first token, on its own input set of the same number.
    pub encoder: Option<Box<BuiltJob>>,
    #[serde(default)]
    pub fixed_cache: Option<FixedCache>,
}

/// The model that makes each token after the first, on a KV cache of fixed size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FixedCache {
    /// The number of tokens that fit.
    pub size: usize,
    /// The ONNX file of one step, in the original's precision.
    pub model: PathBuf,
    /// A folder of input sets for that model, from real steps.
    pub samples: PathBuf,
    /// The step's engine, once it is built.
    pub step: Option<Box<BuiltJob>>,
}

impl Decoder {
    /// The engines that a generation needs besides the decoder's own, each with its name.
    pub fn further_engines(&self) -> Vec<(&'static str, &BuiltJob)> {
        let step = self.fixed_cache.as_ref().and_then(|fixed| fixed.step.as_deref());
        let engines = [("encoder", self.encoder.as_deref()), ("step", step)];
        engines.into_iter().filter_map(|(name, job)| Some((name, job?))).collect()
    }
}

impl Job {
    pub fn precision(&self) -> Precision {
        self.spec.precision.unwrap_or(Precision::Native)
    }
}

impl PreparedJob {
    /// The precision that the user asked for, which decides the default tolerance.
    pub fn promised_precision(&self) -> Precision {
        if self.prepared.without_tf32 { Precision::Native } else { self.precision() }
    }

    /// A job with the same prepared model and other options.
    #[must_use]
    pub fn with_spec(&self, spec: Spec) -> Self {
        Self { job: Job { spec, ..self.job.clone() }, prepared: self.prepared.clone() }
    }

    /// A job with the same options and other inputs, reference or graph.
    #[must_use]
    pub fn with_prepared(&self, prepared: Prepared) -> Self {
        Self { job: self.job.clone(), prepared }
    }
}

impl BuiltJob {
    /// A job with the same engine and other options.
    #[must_use]
    pub fn with_spec(&self, spec: Spec) -> Self {
        Self { job: self.job.with_spec(spec), built: self.built.clone() }
    }

    /// A job with the same engine and other inputs or reference.
    #[must_use]
    pub fn with_prepared(&self, prepared: Prepared) -> Self {
        Self { job: self.job.with_prepared(prepared), built: self.built.clone() }
    }

    /// The warnings from preparing and building.
    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.prepared.warnings.iter().chain(&self.built.warnings)
    }
}

impl Runnable {
    pub fn engine(&self) -> Option<&BuiltJob> {
        match self {
            Self::WithoutModel(_) => None,
            Self::WithEngine(job) => Some(job),
        }
    }

    /// A job with the same engine, if it has one, and other options.
    #[must_use]
    pub fn with_spec(&self, spec: Spec) -> Self {
        match self {
            Self::WithoutModel(job) => {
                Self::WithoutModel(Box::new(Job { spec, ..(**job).clone() }))
            }
            Self::WithEngine(job) => Self::WithEngine(Box::new(job.with_spec(spec))),
        }
    }
}

impl Deref for PreparedJob {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Deref for BuiltJob {
    type Target = PreparedJob;

    fn deref(&self) -> &PreparedJob {
        &self.job
    }
}

impl Deref for Runnable {
    type Target = Job;

    fn deref(&self) -> &Job {
        match self {
            Self::WithoutModel(job) => job,
            Self::WithEngine(job) => job,
        }
    }
}

/// The one form in which a job of any stage is sent. Version 1 of the protocol fixes it.
#[derive(Serialize, Deserialize)]
struct Message {
    spec: Spec,
    clock: Clock,
    gpu: Option<GpuInfo>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variables: Option<Digest>,
    prepared: Option<Prepared>,
    built: Option<Built>,
}

impl From<Job> for Message {
    fn from(Job { spec, clock, gpu, variables }: Job) -> Self {
        Self { spec, clock, gpu, variables, prepared: None, built: None }
    }
}

impl From<PreparedJob> for Message {
    fn from(PreparedJob { job, prepared }: PreparedJob) -> Self {
        Self { prepared: Some(prepared), ..job.into() }
    }
}

impl From<BuiltJob> for Message {
    fn from(BuiltJob { job, built }: BuiltJob) -> Self {
        Self { built: Some(built), ..job.into() }
    }
}

impl From<Runnable> for Message {
    fn from(runnable: Runnable) -> Self {
        match runnable {
            Runnable::WithoutModel(job) => (*job).into(),
            Runnable::WithEngine(job) => (*job).into(),
        }
    }
}

impl From<Message> for Job {
    fn from(Message { spec, clock, gpu, variables, .. }: Message) -> Self {
        Self { spec, clock, gpu, variables }
    }
}

impl TryFrom<Message> for PreparedJob {
    type Error = Error;

    fn try_from(mut message: Message) -> Result<Self> {
        let prepared = message
            .prepared
            .take()
            .ok_or_else(|| error!("`{}` has no prepared model", message.spec.id))?;
        Ok(Self { job: message.into(), prepared })
    }
}

impl TryFrom<Message> for BuiltJob {
    type Error = Error;

    fn try_from(mut message: Message) -> Result<Self> {
        let built = message
            .built
            .take()
            .ok_or_else(|| error!("`{}` has no engine yet", message.spec.id))?;
        Ok(Self { job: message.try_into()?, built })
    }
}

impl TryFrom<Message> for Runnable {
    type Error = Error;

    fn try_from(message: Message) -> Result<Self> {
        Ok(match message.spec.backend {
            Some(_) => Self::WithEngine(Box::new(message.try_into()?)),
            None => Self::WithoutModel(Box::new(message.into())),
        })
    }
}
