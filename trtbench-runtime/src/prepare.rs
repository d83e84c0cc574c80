//! The step before a build: read the model, settle its shapes and inputs, and find its reference.

use std::path::{Path, PathBuf};

use crate::accuracy;
use crate::cache::Digest;
use crate::error::{Result, bail};
use crate::job::{Artifact, Job, Prepared};
use crate::model::Signature;
use crate::model::inputs::InputSets;
use crate::onnx::Model;
use crate::spec::{Precision, Source};
use crate::units::Bytes;

/// `inspected` is what the backend read from a prebuilt plan.
pub fn prepare(job: &Job, inspected: Option<Signature>) -> Result<Prepared> {
    let (model, signature) = match (&job.spec.settings.source, inspected) {
        (Some(Source::Model(path)), _) => {
            let model = Model::read(path)?;
            let signature = Signature::of(&model)?;
            (Ok(model), signature)
        }
        (Some(Source::Engine(path)), Some(signature)) => (Err(path), signature),
        _ => bail!("`{}` has no model to prepare", job.spec.id),
    };
    let inputs = InputSets::create(&signature, &job.spec)?;
    let graph = match &model {
        Ok(model) => Artifact::of_model(model)?,
        Err(plan) => Artifact::new(plan, Vec::new(), Digest::of_file(plan)?)?,
    };
    if job.precision() > Precision::Tf32 {
        bail!("{} is not available", job.precision(); "export the model in that precision, and run it as `native`");
    }
    let warnings = inputs.shapes.warnings.clone();
    let mut prepared =
        Prepared { source: graph.clone(), graph, signature, inputs, reference: None, warnings };
    prepared.reference = accuracy::reference(job, &mut prepared)?;
    Ok(prepared)
}

impl Artifact {
    fn new(path: &Path, side_files: Vec<PathBuf>, digest: Digest) -> Result<Self> {
        let this = Self { path: path.to_owned(), side_files, digest, bytes: Bytes(0) };
        let bytes =
            this.files().map(|file| Ok(fs_err::metadata(file)?.len())).sum::<Result<u64>>()?;
        Ok(Self { bytes: Bytes(bytes), ..this })
    }

    fn of_model(model: &Model) -> Result<Self> {
        Self::new(
            &model.path,
            model.side_files().into_iter().map(PathBuf::from).collect(),
            model.digest()?,
        )
    }
}
