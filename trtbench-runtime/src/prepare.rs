//! The step before a build: read the model, settle its shapes and inputs, find its reference, and
//! convert it.

use std::path::{Path, PathBuf};

use crate::cache::Digest;
use crate::error::{Result, bail};
use crate::job::{Artifact, Job, Prepared};
use crate::model::Signature;
use crate::model::inputs::InputSets;
use crate::onnx::Model;
use crate::spec::Source;
use crate::units::Bytes;
use crate::{accuracy, precision};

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
    let mut prepared = Prepared {
        source: graph.clone(),
        graph,
        warnings: inputs.shapes.warnings.clone(),
        not_meaningful: signature.random.then(|| "the model draws random numbers".to_owned()),
        signature,
        inputs,
        reference: None,
        composition: None,
        provenance: None,
        calibration_cache: None,
    };
    prepared.reference = accuracy::reference(job, &mut prepared)?;
    if let Ok(model) = model {
        let converted = precision::convert(&model, job, &prepared)?;
        if let Some(path) = converted.graph {
            let model = Model::read(&path)?;
            prepared.signature.int8_convolution = Signature::of(&model)?.int8_convolution;
            prepared.graph = Artifact::of_model(&model)?;
        }
        prepared.composition = Some(converted.composition);
        prepared.calibration_cache = converted.calibration_cache;
        prepared.not_meaningful = prepared.not_meaningful.or(converted.not_meaningful);
        prepared.warnings.extend(converted.warnings);
    }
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
