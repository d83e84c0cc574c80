//! Provides the reference for the accuracy check: the user's files, or the outputs on the CPU of
//! the original model or of a reference model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Context, Error, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::job::{Job, Prepared, Reference};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder, write_set};
use trtbench_protocol::spec::{AccuracyOptions, Judge, Source, Task};
use trtbench_protocol::tensor::{Shape, TensorSet};

use super::feed_check::cache_error;
use super::noise::RoundingNoise;
use super::tasks::TaskScoring;
use super::{SuppliedReferences, reference_model, tensor_named};
use crate::decoding::Decoding;
use crate::evaluator::{Evaluation, Evaluator, LoadGraph};
use crate::model::data;
use crate::onnx::{Model, ValueInfo};

/// The subfolder of a reference that holds the scores behind outputs such as an argmax.
const SCORES_FOLDER: &str = "scores";

/// The subfolder with the tokens that a decoder chose.
const TOKENS_FOLDER: &str = "tokens";

/// What is learnt while a reference is computed. See [`Reference`] for the fields.
#[derive(Default, Serialize, Deserialize)]
struct Findings {
    sizes_vary: bool,
    noise: BTreeMap<String, f64>,
    cache_error: Option<f64>,
}

/// Finds or computes the reference. Only a prebuilt engine and a skipped check may have none.
pub fn reference(job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Option<Reference>> {
    let settings = &job.spec.settings;
    let options = &settings.accuracy;
    check_options(options, &prepared.signature.outputs, "the model")?;
    if options.skip {
        return Ok(None);
    }
    // Reading the labels here reports a mistake in them before any slow step has run.
    TaskScoring::new(job, prepared)?;

    if !options.references.is_empty() {
        if options.reference_model.is_some() {
            bail!("there are both reference files and a reference model"; "leave one out");
        }
        let supplied = from_files(job, prepared)?;
        if prepared.decoder.is_some() && matches!(settings.source, Some(Source::Model(_))) {
            return with_later_steps(job, prepared, supplied, cpu).map(Some);
        }
        return Ok(Some(supplied));
    }
    if options.reference_model.is_some() || matches!(settings.source, Some(Source::Model(_))) {
        return from_model(job, prepared, cpu).map(Some);
    }
    if needs_reference(options) {
        bail!(
            "a tolerance or metric is set, but a prebuilt engine has no reference";
            "supply the expected outputs with --reference, or its ONNX model with --reference-model"
        );
    }
    Ok(None)
}

fn needs_reference(options: &AccuracyOptions) -> bool {
    !options.tolerances.is_empty()
        || options.labels.is_some()
        || options.task.is_some_and(|task| task != Task::Generation)
        || !options.metrics.is_empty()
}

/// Refuses options that contradict each other, or that name an output which is not in `outputs`.
/// `owner` says in the message whose outputs those are.
fn check_options(options: &AccuracyOptions, outputs: &[String], owner: &str) -> Result<()> {
    let tolerances = options.tolerances.keys().map(|name| ("a tolerance", name));
    let judges = options.judges.keys().map(|name| ("a way of judging", name));
    let task = options.task_output.iter().map(|name| ("the task", name));
    for (setting, name) in tolerances.chain(judges).chain(task) {
        // An empty name stands for all outputs.
        if !name.is_empty() && !outputs.contains(name) {
            bail!(
                "{setting} is set for `{name}`, but {owner} has no such output";
                "its outputs are {}", quoted(outputs)
            );
        }
    }

    let is_ignored = |name: &String| options.judge_of(name) == Some(Judge::Ignore);
    for name in options.tolerances.keys() {
        if !name.is_empty() && is_ignored(name) {
            bail!(
                "a tolerance is set for output `{name}`, but that output is ignored";
                "remove the tolerance, or stop ignoring the output"
            );
        }
    }
    if !options.skip && outputs.iter().all(is_ignored) {
        bail!(
            "every output is ignored, so the accuracy check has nothing to compare";
            "to leave the outputs unchecked, pass --no-accuracy"
        );
    }
    Ok(())
}

fn from_files(job: &Job, prepared: &Prepared) -> Result<Reference> {
    let settings = &job.spec.settings;
    let key = Key::new("references")
        .field("inputs", &prepared.inputs.key)
        .field("files", &data::digests(&settings.accuracy.references)?)
        .field("outputs", &prepared.signature.outputs);
    let entry = key.get_or_create(&settings.name, |folder| {
        let supplied = SuppliedReferences::find(job, prepared)?;
        SuppliedReferences::write(&mut supplied.sets(), prepared.inputs.count, folder)?;
        Ok(supplied.output_names())
    })?;
    check_options(&settings.accuracy, &entry.meta, "the reference")?;
    Ok(SuppliedReferences::reference(&entry.folder))
}

/// The user's files have the outputs of a decoder's first step, and the original model adds the later ones.
fn with_later_steps(
    job: &Job,
    prepared: &Prepared,
    supplied: Reference,
    cpu: LoadGraph,
) -> Result<Reference> {
    let own = from_source(job, prepared, cpu)?;
    let key = Key::new("references").field("joined", &(&supplied.folder, &own.folder));
    let entry = key.get_or_create(&job.spec.settings.name, |folder| {
        for index in 0..prepared.inputs.count {
            let read = |from: &Path| read_set(&set_folder(from, index), TensorRole::Output);
            let mut outputs = read(&supplied.folder)?;
            outputs.extend(read(&own.folder)?.pop());
            write_set(&set_folder(folder, index), TensorRole::Output, &outputs)?;
        }
        Ok(())
    })?;
    Ok(Reference {
        folder: entry.folder,
        tokens: own.tokens,
        cache_error: own.cache_error,
        ..supplied
    })
}

/// Computes the outputs of the reference model, or else of the original model, for the input sets of
/// `prepared`. Those may be any part of a validation set.
pub fn from_model(job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Reference> {
    let Some(path) = &job.spec.settings.accuracy.reference_model else {
        return from_source(job, prepared, cpu);
    };
    let context = format!("cannot use `{}` as the reference model", files::near(path));
    let (model, other) = reference_model::open(path, job, prepared).context(&context)?;
    let Some(other) = other else {
        return Ok(Reference { model: Some(model), ..from_source(job, prepared, cpu)? });
    };
    let adapted = |graph: &Path, evaluation: Evaluation| -> Result<Evaluator> {
        Ok(other.adapt(cpu(graph, evaluation)?))
    };
    let reference = from_source(job, &other.prepared, &adapted).context(&context)?;
    Ok(Reference {
        label: format!("`{}` in ONNX Runtime on the CPU", model.name),
        independent: true,
        model: Some(model),
        ..reference
    })
}

/// Computes the outputs of `prepared.source`, or takes them from the cache.
fn from_source(job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Reference> {
    let settings = &job.spec.settings;
    let plugins: Vec<Digest> =
        settings.build.plugins.iter().map(|path| Digest::of_file(path)).collect::<Result<_>>()?;
    let key = Key::new("references")
        .field("contents", &["outputs", SCORES_FOLDER, "findings of all sets"])
        .field("tokens", &prepared.decoder.as_ref().map(|decoder| decoder.tokens))
        .field("inputs", &prepared.inputs.key)
        .field("model", &(&prepared.source.digest, &prepared.signature.traits))
        .field("outputs", &prepared.signature.outputs)
        .field("plugins", &plugins);
    let entry = key
        .get_or_create(&settings.name, |folder| write_reference(prepared, folder, cpu))
        .context("there is no reference for the accuracy check")
        .map_err(suggest_alternatives)?;
    let Findings { sizes_vary, noise, cache_error } = entry.meta;
    Ok(Reference {
        scores: Some(entry.folder.join(SCORES_FOLDER)),
        tokens: prepared.decoder.is_some().then(|| entry.folder.join(TOKENS_FOLDER)),
        cache_error,
        folder: entry.folder,
        label: "the original model in ONNX Runtime on the CPU".to_owned(),
        sizes_vary,
        noise,
        ..Reference::default()
    })
}

/// Adds to an error's help the ways to go on without a computed reference.
fn suggest_alternatives(error: Error) -> Error {
    let alternatives =
        "supply the outputs with --reference, or leave them unchecked with --no-accuracy";
    let help = match error.help() {
        Some(help) => format!("{help}; or {alternatives}"),
        None => alternatives.to_owned(),
    };
    error.with_help(help)
}

/// Runs the original model on every input set, and writes its outputs into `folder`.
fn write_reference(prepared: &Prepared, folder: &Path, cpu: LoadGraph) -> Result<Findings> {
    let score_names = score_names(prepared);
    let scratch = tempfile::tempdir_in(folder)?;
    let graph = graph_with_scores(prepared, &score_names, scratch.path())?;
    // A quantised model's outputs depend on which nodes are fused, and it was made to be run fused.
    let is_quantised = prepared.signature.traits.values().any(|traits| traits.quantised);
    let evaluation = if is_quantised { Evaluation::Optimised } else { Evaluation::Plain };
    let mut evaluate = cpu(&graph, evaluation)?;

    let mut noise = RoundingNoise::new(prepared);
    let mut first_shapes = None;
    let mut findings = Findings::default();
    for (index, inputs) in prepared.inputs.iter().enumerate() {
        let inputs = inputs?;
        let mut later_steps = None;
        let mut outputs = match Decoding::of(prepared) {
            None => evaluate(&inputs)?,
            Some(decoding) => {
                let generated =
                    decoding.generate(&mut evaluate, &inputs, decoding.decoder.tokens, None)?;
                generated.tokens.write(&folder.join(TOKENS_FOLDER), index)?;
                let error = cache_error(prepared, decoding, &mut evaluate, &inputs, &generated)?;
                findings.cache_error =
                    error.into_iter().chain(findings.cache_error).reduce(f64::max);
                later_steps = Some(generated.logits_of_each_token()?);
                generated.first
            }
        };
        write_scores(&outputs, &score_names, &set_folder(&folder.join(SCORES_FOLDER), index))?;
        outputs.retain(|(name, _)| prepared.signature.outputs.contains(name));

        if let Some(perturbed_inputs) = noise.perturb(index, &inputs, &outputs)
            && let Ok(perturbed_outputs) = evaluate(&perturbed_inputs)
        {
            noise.add(&perturbed_outputs, &outputs);
        }
        let shapes: Vec<Shape> = outputs.iter().map(|(_, tensor)| tensor.shape.clone()).collect();
        match &first_shapes {
            Some(first_shapes) => findings.sizes_vary |= *first_shapes != shapes,
            None => first_shapes = Some(shapes),
        }
        outputs.extend(later_steps);
        write_set(&set_folder(folder, index), TensorRole::Output, &outputs)?;
    }
    Ok(Findings { noise: noise.finish(), ..findings })
}

/// Maps each output that is chosen from scores to the name of the tensor that holds those scores.
type ScoreNames<'a> = BTreeMap<&'a str, &'a str>;

fn score_names(prepared: &Prepared) -> ScoreNames<'_> {
    let mut names = ScoreNames::new();
    for (output, traits) in &prepared.signature.traits {
        if let Some(choice) = &traits.choice {
            names.insert(output, &choice.scores);
        }
    }
    names
}

/// Returns the path of a model that has the score tensors among its outputs. If there are any, that
/// model is a copy in `scratch`.
fn graph_with_scores(prepared: &Prepared, names: &ScoreNames, scratch: &Path) -> Result<PathBuf> {
    if names.is_empty() {
        return Ok(prepared.source.path.clone());
    }
    let mut model = Model::read(&prepared.source.path)?;
    for &name in names.values() {
        if !model.graph.output.iter().any(|output| output.name == name) {
            model.graph.output.push(ValueInfo { name: name.to_owned(), ..ValueInfo::default() });
        }
    }
    let path = scratch.join("scored.onnx");
    model.write(&path, Some("scored.data"))?;
    Ok(path)
}

/// Stores each score tensor under the name of the output that was chosen from it.
fn write_scores(outputs: &TensorSet, names: &ScoreNames, folder: &Path) -> Result<()> {
    let mut scores = TensorSet::new();
    for (&output, &score_name) in names {
        if let Some(tensor) = tensor_named(outputs, score_name) {
            scores.push((output.to_owned(), tensor.clone()));
        }
    }
    if !scores.is_empty() {
        write_set(folder, TensorRole::Output, &scores)?;
    }
    Ok(())
}

/// Reads the reference's scores for one input set. Each is named after the output chosen from it.
pub fn choice_scores(prepared: &Prepared, index: usize) -> Result<TensorSet> {
    match &prepared.reference {
        Some(Reference { scores: Some(folder), .. }) => {
            read_set(&set_folder(folder, index), TensorRole::Output)
        }
        _ => Ok(TensorSet::new()),
    }
}
