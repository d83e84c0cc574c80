//! Exact rewrites, which change how a graph computes and not what. A recipe asks for them, and
//! they come before the conversion.

mod edit;
mod fold;
mod merge;
mod passes;
mod pictures;
mod products;
mod smooth;
mod trim;
mod widen;
mod window;

use std::path::PathBuf;

pub use fold::{fold, foldable};
pub(crate) use passes::check_names;
pub use passes::{fits, names};
pub use smooth::{smooth, smoothable};
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Job, Prepared};

use crate::evaluator::LoadGraph;
use crate::model::Samples;
use crate::onnx::Model;
use crate::precision::calibrate::Calibration;
use crate::precision::conversion::given_samples;
use crate::precision::pins::Pins;
use crate::precision::{CONVERTER, GRAPH_FILE, tidy};

/// The file of the rewritten model; `None` where no rewrite is asked for.
pub fn rewritten(
    model: &Model,
    job: &Job,
    prepared: &Prepared,
    cpu: LoadGraph,
) -> Result<Option<PathBuf>> {
    let (options, label) = (&job.spec.settings.conversion, &job.spec.settings.name);
    let named = [&options.fold[..], &options.unquantised, &options.keep_fp32].concat();
    if let Some(recipe) = &options.recipe
        && let gone @ [_, ..] = &Pins(&named).unmatched(model)[..]
    {
        bail!("the recipe `{}` is for another graph, since these nodes are gone: {}", recipe.display(), quoted(gone); "make it again with `cargo trtbench tune`");
    }
    if options.fold.is_empty() && options.rewrites.is_empty() && options.smooth.is_none() {
        return Ok(None);
    }
    let samples = || {
        given_samples(job, prepared)?.map_or_else(
            || Samples::of_inputs(&prepared.signature, &prepared.inputs, &job.spec),
            Ok,
        )
    };
    let samples = options.smooth.map(|_| samples()).transpose()?;
    let key = |kind| {
        Key::new(kind)
            .field("model", &prepared.source.digest)
            .field("converter", &CONVERTER)
            .field("data", &samples.as_ref().map(|it| &it.digest))
    };
    // What the passes change depends on the pins.
    let passes = (!options.rewrites.is_empty()).then_some((&options.rewrites, &named));
    let entry = key("rewrites")
        .field("how", &(&options.fold, options.smooth, passes))
        .get_or_create(label, |folder| {
            let (has_side_file, mut model) = (!model.suits_one_file(), model.clone());
            tidy::tidy(&mut model)?;
            if let Some((share, samples)) = options.smooth.zip(samples.as_ref()) {
                let calibration = Calibration {
                    model: &model,
                    names: smoothable(&model),
                    samples,
                    key: key("calibrations"),
                    label,
                    cpu,
                };
                let largest = smooth::largest_by_channel(&calibration)?;
                smooth(&mut model, &largest, share)?;
            }
            passes::run(&mut model, options, |name| options.rewrites.iter().any(|it| it == name))?;
            fold(&mut model, &options.fold)?;
            tidy::drop_unread_identities(&mut model.graph);
            tidy::sweep(&mut model.graph);
            let side_file = (has_side_file || !model.suits_one_file()).then_some("model.data");
            model.write(&folder.join(GRAPH_FILE), side_file)
        })?;
    Ok(Some(entry.folder.join(GRAPH_FILE)))
}
