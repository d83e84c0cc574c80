//! Task metrics: what the errors of a model's first output do to its answers.

mod classify;
mod coco;
mod detect;
mod labels;

use std::collections::BTreeMap;

use crate::error::{Result, bail};
use crate::files;
use crate::job::{Job, Prepared};
use crate::spec::Task;
use crate::tensor::Tensor;

pub type Metrics = BTreeMap<String, f64>;

/// Takes one item at a time: the engine's output for it, and the reference's.
pub trait Scorer {
    fn add(&mut self, found: &Tensor, expected: &Tensor) -> Result<()>;

    fn metrics(&self) -> Metrics;
}

/// The different items in the input sets. Rows that only fill the last batch are not among them.
pub fn items(prepared: &Prepared) -> usize {
    let inputs = &prepared.inputs;
    inputs.file_rows.unwrap_or(inputs.count * inputs.shapes.batch.unwrap_or(1))
}

/// Reads the labels, if there are any, and so checks that they fit the inputs.
pub fn scorer(job: &Job, prepared: &Prepared) -> Result<Option<Box<dyn Scorer>>> {
    let options = &job.spec.settings.accuracy;
    let labels = options.labels.as_deref();
    if labels.is_some() && job.spec.settings.inputs.files.is_empty() {
        bail!("there are labels, but the inputs are generated"; "supply the labelled inputs with --input");
    }
    let implied = labels.map(|path| {
        if files::extension(path) == "json" { Task::Detection } else { Task::Classification }
    });
    Ok(match options.task.or(implied) {
        None => None,
        Some(Task::Classification) => Some(Box::new(classify::Classes::new(
            labels.map(|path| labels::classes(path, prepared)).transpose()?,
        ))),
        Some(Task::Detection) => Some(Box::new(detect::Boxes::new(
            labels.map(|path| labels::boxes(path, job, prepared)).transpose()?,
        ))),
    })
}
