//! Applies the rewrites that a job asks for, and keeps the rewritten model in the cache.

use std::path::PathBuf;

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::spec::ConversionOptions;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::fold::fold;
use super::passes;
use super::smooth::{measure_channel_maxima, smooth, smoothable};
use crate::decoding::Decoding;
use crate::evaluator::LoadGraph;
use crate::model::Samples;
use crate::onnx::Model;
use crate::precision::calibrate::Calibration;
use crate::precision::conversion::given_samples;
use crate::precision::pins::Pins;
use crate::precision::{CONVERTER, GRAPH_FILE, tidy};

pub struct Rewritten {
    pub path: PathBuf,
    /// Names the rewrites that changed nothing, if there are any.
    pub warning: Option<Warning>,
}

/// Returns `None` if the job asks for no rewrite.
pub fn rewritten(
    model: &Model,
    job: &Job,
    prepared: &Prepared,
    cpu: LoadGraph,
) -> Result<Option<Rewritten>> {
    let options = &job.spec.settings.conversion;
    let label = &job.spec.settings.name;
    let named_nodes = [&options.fold[..], &options.unquantised, &options.keep_fp32].concat();
    check_recipe_nodes(model, options, &named_nodes)?;
    if options.fold.is_empty() && options.rewrites.is_empty() && options.smooth.is_none() {
        return Ok(None);
    }

    let samples =
        if options.smooth.is_some() { Some(calibration_samples(job, prepared)?) } else { None };
    let key_for = |kind| {
        Key::new(kind)
            .field("model", &prepared.source.digest)
            .field("converter", &CONVERTER)
            .field("data", &samples.as_ref().map(|samples| &samples.digest))
            .field("tokens", &prepared.decoder.as_ref().map(|decoder| decoder.tokens))
    };
    // The passes leave pinned nodes alone, so the names of those nodes belong in the cache key.
    let pass_options = (!options.rewrites.is_empty()).then_some((&options.rewrites, &named_nodes));
    let key = key_for("rewrites").field("how", &(&options.fold, options.smooth, pass_options));

    let entry = key.get_or_create(label, |folder| {
        let needed_side_file = !model.suits_one_file();
        let mut model = model.clone();
        tidy::tidy(&mut model)?;
        if let (Some(strength), Some(samples)) = (options.smooth, &samples) {
            let maxima = measure_channel_maxima(&Calibration {
                model: &model,
                names: smoothable(&model),
                samples,
                decoding: Decoding::of(prepared),
                key: key_for("calibrations"),
                label,
                cpu,
            })?;
            smooth(&mut model, &maxima, strength)?;
        }
        let unused = run_passes_and_folds(&mut model, options)?;
        let side_file = (needed_side_file || !model.suits_one_file()).then_some("model.data");
        model.write(&folder.join(GRAPH_FILE), side_file)?;
        Ok(unused)
    })?;
    let warning = (!entry.meta.is_empty()).then(|| warn_of_unused(&entry.meta));
    Ok(Some(Rewritten { path: entry.folder.join(GRAPH_FILE), warning }))
}

fn warn_of_unused(rewrites: &[String]) -> Warning {
    WarningCode::UnusedOption.says(format!(
        "the recipe has rewrites that fit no node of this model: {}; if the model has changed, \
         make the recipe again with `cargo trtbench tune`",
        quoted(rewrites)
    ))
}

/// Fails if the options come from a recipe that names nodes which the model does not have.
fn check_recipe_nodes(model: &Model, options: &ConversionOptions, nodes: &[String]) -> Result<()> {
    let Some(recipe) = &options.recipe else { return Ok(()) };
    let missing = Pins(nodes).unmatched(model);
    if !missing.is_empty() {
        bail!(
            "the recipe `{}` is for another graph, because it names nodes that this model does not \
             have: {}", recipe.display(), quoted(missing);
            "make the recipe again with `cargo trtbench tune`"
        );
    }
    Ok(())
}

/// Returns the job's calibration data, or the benchmark's own inputs if the job has none.
fn calibration_samples(job: &Job, prepared: &Prepared) -> Result<Samples> {
    match given_samples(job, prepared)? {
        Some(samples) => Ok(samples),
        None => Samples::of_inputs(&prepared.signature, &prepared.inputs, &job.spec),
    }
}

/// Runs the passes and folds that `options` name, and removes what they leave unused. Returns the
/// names of the passes that changed nothing.
fn run_passes_and_folds(model: &mut Model, options: &ConversionOptions) -> Result<Vec<String>> {
    let is_chosen = |name: &str| options.rewrites.iter().any(|chosen| chosen == name);
    let applied = passes::run(model, options, is_chosen)?;
    fold(model, &options.fold)?;
    tidy::drop_unread_identities(&mut model.graph);
    tidy::sweep(&mut model.graph);
    Ok(options.rewrites.iter().filter(|name| !applied.contains(&name.as_str())).cloned().collect())
}
