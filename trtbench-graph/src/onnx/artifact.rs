//! Describes a model's files for the jobs that use them.

use std::path::{Path, PathBuf};

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::Artifact;
use trtbench_protocol::units::Bytes;

use super::model::Model;

pub fn artifact(path: &Path, side_files: Vec<PathBuf>, digest: Digest) -> Result<Artifact> {
    let mut artifact = Artifact { path: path.to_owned(), side_files, digest, bytes: Bytes(0) };
    let mut total_bytes = 0;
    for file in artifact.files() {
        total_bytes += fs_err::metadata(file)?.len();
    }
    artifact.bytes = Bytes(total_bytes);
    Ok(artifact)
}

pub fn model_artifact(model: &Model) -> Result<Artifact> {
    let side_files = model.side_files().into_iter().map(PathBuf::from).collect();
    artifact(&model.path, side_files, model.digest()?)
}
