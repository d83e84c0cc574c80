//! The files that preparing and building produce: graphs, reference outputs and engines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::signature::Head;
use crate::cache::Digest;
use crate::files::folder_of;
use crate::record::EngineInfo;
use crate::spec::Precision;
use crate::units::Bytes;
use crate::warning::Warning;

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
    /// Whether the expected outputs come from files or another model, and not from the benchmark's
    /// own model.
    pub independent: bool,
    /// The model of the option `reference-model`.
    pub model: Option<NamedModel>,
    /// The folder with the scores from which outputs such as an `ArgMax` were chosen.
    pub scores: Option<PathBuf>,
    /// Whether an output's shape differs from one input set to the next.
    pub sizes_vary: bool,
    /// For each output by name, the relative error that rounding alone causes.
    pub noise: BTreeMap<String, f64>,
    /// For a decoder, the folder with the tokens that the reference chose after each prompt.
    pub tokens: Option<PathBuf>,
    /// For a decoder, how far its cached steps are from the whole sequence run at once, as the least
    /// tolerance that allows it. `None` if the model cannot run a whole sequence.
    pub cache_error: Option<f64>,
}

/// A model that the user named as the reference.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamedModel {
    /// The name of the model's file.
    pub name: String,
    /// The precisions that this file and the benchmark's own are stored in, if the two differ.
    pub precisions: BTreeSet<Precision>,
    /// The last layers of this model, by the benchmark's names for its outputs.
    #[serde(default)]
    pub heads: BTreeMap<String, Head>,
}

/// An engine that is ready to be loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    pub engine: EngineInfo,
    /// The file that the backend loads.
    pub path: PathBuf,
    /// The files that the engine needs, relative to the folder of `path`.
    pub side_files: Vec<PathBuf>,
    /// An ONNX file with the compiled engine inside, if the backend's provider wrote one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_model: Option<PathBuf>,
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
