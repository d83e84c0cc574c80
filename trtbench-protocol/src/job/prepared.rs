//! The results of preparing a model and of building its engine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::inputs::InputSets;
use super::signature::Signature;
use crate::cache::Digest;
use crate::files::folder_of;
use crate::record::{Composition, EngineInfo, Provenance};
use crate::units::Bytes;
use crate::warning::Warning;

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
    /// The roles of a decoder's inputs and outputs. Only the task `generation` sets them.
    #[serde(default)]
    pub decoder: Option<Decoder>,
    #[serde(flatten, with = "crate::warning::two_lists")]
    pub warnings: Vec<Warning>,
}

/// An ONNX graph or a TensorRT plan on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    pub path: PathBuf,
    /// The files with external weights, relative to the folder of `path`.
    pub side_files: Vec<PathBuf>,
    pub digest: Digest,
    pub bytes: Bytes,
}

/// The outputs that each input set should give.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    /// The folder that holds one `test_data_set_N` folder for each set.
    pub folder: PathBuf,
    /// Where the expected outputs come from, in words.
    pub label: String,
    /// The folder with the scores from which outputs such as an `ArgMax` were chosen.
    pub scores: Option<PathBuf>,
    /// Whether an output's shape differs from one input set to the next.
    pub sizes_vary: bool,
    /// For each output by name, the relative error that rounding alone causes.
    pub noise: BTreeMap<String, f64>,
}

/// An engine that is ready to be loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    pub engine: EngineInfo,
    /// The file that the backend loads.
    pub path: PathBuf,
    /// The files that the engine needs, relative to the folder of `path`.
    pub side_files: Vec<PathBuf>,
    /// Whether the backend computes in FP32, although another precision was asked for.
    pub emulated: bool,
    #[serde(flatten, with = "crate::warning::two_lists")]
    pub warnings: Vec<Warning>,
}

impl Artifact {
    /// The paths of the side files, followed by that of the main file.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let folder = folder_of(&self.path);
        let side_files = self.side_files.iter().map(|file| folder.join(file));
        side_files.chain([self.path.clone()])
    }
}

/// The roles of a decoder's inputs and outputs, which are given by index. The input sets hold the
/// prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decoder {
    /// The input that takes the token ids.
    pub ids: usize,
    /// The input that takes the attention mask.
    pub mask: Option<usize>,
    /// The input that takes the position ids.
    pub positions: Option<usize>,
    /// The input that tells a merged decoder whether the KV cache is filled.
    pub uses_cache: Option<usize>,
    /// Each input of the KV cache, paired with the output that feeds it in the next step.
    pub cache: Vec<(usize, usize)>,
    /// The output with the logits.
    pub logits: usize,
    /// The number of tokens to generate.
    pub tokens: usize,
    /// The encoder, which runs once before the first token. Its outputs feed the decoder's inputs
    /// of the same names.
    pub encoder: Option<Box<super::BuiltJob>>,
}
