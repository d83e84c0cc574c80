//! The step before a build: reads the model, settles its shapes and inputs, computes its reference
//! outputs, and converts the model to the job's precision.

use std::path::Path;

use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Artifact, InputSets, Job, Prepared, Signature};
use trtbench_protocol::spec::Source;

use crate::evaluator::{Evaluation, LoadGraph};
use crate::model::{decoder, inputs, signature};
use crate::onnx::{Model, artifact, model_artifact};
use crate::recipe::Recipe;
use crate::{accuracy, context_model, fixed_cache, precision, rewrite};

/// Prepares a job for its build. If the job's source is not an ONNX file, `inspected` must be the
/// signature that the backend read from the source.
pub fn prepare(job: &Job, inspected: Option<Signature>, cpu: LoadGraph) -> Result<Prepared> {
    match (&job.spec.settings.source, inspected) {
        (Some(Source::Model(path)), _) => prepare_onnx(job, path, cpu),
        (Some(Source::Engine(path) | Source::Described(path)), Some(signature)) => {
            let inputs = inputs::create(&signature, &job.spec, None)?;
            let source = artifact(path, Vec::new(), Digest::of_file(path)?)?;
            if job.spec.settings.serving.cache_size.is_some() {
                bail!("--cache-size needs an ONNX model to make the step from"; "name one with --model");
            }
            with_reference(job, None, source, signature, inputs, cpu)
        }
        _ => bail!("the benchmark `{}` has no model to prepare", job.spec.id),
    }
}

fn prepare_onnx(job: &Job, path: &Path, cpu: LoadGraph) -> Result<Prepared> {
    let model = Model::read(path)?;
    let signature = signature::of(&model)?;
    if let Some(provider) = &signature.compiled_for {
        context_model::refuse_other_uses(job, path, provider)?;
    }
    let load = || cpu(&model.path, Evaluation::Plain);
    let inputs = inputs::create(&signature, &job.spec, Some(&load))?;
    let mut prepared =
        with_reference(job, Some(&model), model_artifact(&model)?, signature, inputs, cpu)?;

    let model = apply_rewrites(model, job, &mut prepared, cpu)?;
    let fixed_cache = fixed_cache::prepare(&model, job, &prepared, cpu)?;
    let converted = precision::convert(&model, job, &prepared, cpu)?;
    if let Some(path) = converted.graph {
        let converted_model = Model::read(&path)?;
        prepared.signature.int8_convolution = signature::of(&converted_model)?.int8_convolution;
        prepared.graph = model_artifact(&converted_model)?;
    }
    // A job that is timed by the wall clock runs on the CPU, where lower precisions are emulated.
    if job.clock == Clock::Wall
        && let Some(path) = precision::emulated(&prepared.graph, job.precision(), &job.spec.id.0)?
    {
        let emulation = model_artifact(&Model::read(&path)?)?;
        prepared.emulates = Some(prepared.graph);
        prepared.graph = emulation;
    }
    if let Some(decoder) = &mut prepared.decoder {
        decoder.fixed_cache = fixed_cache;
    }
    prepared.composition = Some(converted.composition);
    prepared.calibration_cache = converted.calibration_cache;
    prepared.not_meaningful = converted.not_meaningful;
    prepared.warnings.extend(converted.warnings);
    prepared.warnings.extend(Recipe::flaw_warning(&job.spec)?);
    Ok(prepared)
}

/// Prepares a job to run `source` unchanged, and computes its reference outputs.
fn with_reference(
    job: &Job,
    model: Option<&Model>,
    source: Artifact,
    signature: Signature,
    inputs: InputSets,
    cpu: LoadGraph,
) -> Result<Prepared> {
    let mut decoder = decoder::recognise(&signature, &job.spec)?;
    if let Some(decoder) = &mut decoder {
        decoder.has_given_positions = inputs.has_given_positions;
        decoder::check_fit(job, model, &signature, decoder, &inputs)?;
    }
    let mut prepared = Prepared {
        graph: source.clone(),
        source,
        warnings: inputs.shapes.warnings.clone(),
        not_meaningful: None,
        emulates: None,
        decoder,
        signature,
        inputs,
        reference: None,
        composition: None,
        provenance: None,
        calibration_cache: None,
        without_tf32: false,
    };
    prepared.reference = accuracy::reference(job, &prepared, cpu)?;
    prepared.warnings.extend(accuracy::unproven_feed(&prepared));
    accuracy::settle_contents(&mut prepared)?;
    accuracy::measure_randomness(job, &mut prepared, cpu);
    accuracy::measure_noise_of_embeddings(job, &mut prepared, cpu);
    if prepared.signature.data_dependent.is_none() {
        prepared.signature.data_dependent = cause_of_varying_output_sizes(&prepared);
    }
    Ok(prepared)
}

/// Applies a recipe's rewrites to the source model. Returns the resulting model, and makes it
/// `prepared.graph`.
pub(crate) fn apply_rewrites(
    source: Model,
    job: &Job,
    prepared: &mut Prepared,
    cpu: LoadGraph,
) -> Result<Model> {
    let Some(rewritten) = rewrite::rewritten(&source, job, prepared, cpu)? else {
        prepared.graph = prepared.source.clone();
        return Ok(source);
    };
    let model = Model::read(&rewritten.path)?;
    prepared.graph = model_artifact(&model)?;
    prepared.warnings.extend(rewritten.warning);
    Ok(model)
}

/// Names what makes the sizes of the outputs differ between input sets, if they may differ. An engine
/// reuses its output buffers unless they do.
///
/// The reference outputs show such a difference, whatever operator causes it. Without a reference,
/// the graph shows only where the sizes might differ.
fn cause_of_varying_output_sizes(prepared: &Prepared) -> Option<String> {
    let suspect = prepared.signature.may_size_outputs();
    match prepared
        .reference
        .as_ref()
        .filter(|reference| reference.scores.is_some() && !reference.independent)
    {
        Some(_) if prepared.inputs.varies => suspect,
        Some(reference) if reference.sizes_vary => Some(suspect.unwrap_or("a node".to_owned())),
        None if prepared.inputs.count > 1 => suspect,
        _ => None,
    }
}
