//! Computes task metrics, such as top-1 accuracy and mAP, which show what the errors in one output
//! do to the model's answers.

mod average_precision;
mod categories;
mod classify;
mod coco_file;
mod detect;
mod embed;
mod guess;
mod labels;
mod layout;
mod scorer;
mod table;

use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{Inference, Job, Prepared};
use trtbench_protocol::spec::Task;
use trtbench_protocol::tensor::Tensor;

use self::classify::ClassificationScorer;
use self::detect::DetectionScorer;
use self::embed::EmbeddingScorer;
use self::guess::Guess;
pub use self::scorer::TaskResult;
use self::scorer::{Item, Scorer};

const NAME_ANOTHER_OUTPUT: &str = "name another output with --task-output";

/// A detector's boxes and scores may be in several outputs. Every other task reads one.
enum TaskScorer {
    OneOutput(Box<dyn Scorer>),
    Detection(Box<DetectionScorer>),
}

/// Splits the outputs' batches into items, and hands them to the task's scorer.
pub struct TaskScoring {
    /// The name of the output that is scored, by a task that reads one.
    output: String,
    scorer: TaskScorer,
    batch: usize,
    /// The name of the input that marks padding tokens.
    mask_input: Option<String>,
    /// Whether the task pools each item over its tokens, so that their number need not match.
    pools_tokens: bool,
    /// The axes of the batch in the output and in the mask.
    output_axis: usize,
    mask_axis: usize,
    /// The number of items still to be scored. Rows that only pad the last batch are not counted.
    remaining_items: usize,
    /// Set if the user asked for no task. Outputs that do not fit it are then no error.
    guess: Option<Guess>,
}

/// The task that a label file is for, judging by its extension.
pub fn implied_by(labels: &Path) -> Task {
    if files::extension(labels) == "json" { Task::Detection } else { Task::Classification }
}

impl TaskScoring {
    /// Returns `None` if the job has no task to score. Reads the labels, if there are any, and
    /// checks that they fit the inputs.
    pub fn new(job: &Job, prepared: &Prepared) -> Result<Option<Self>> {
        Ok(create_scorer(job, prepared)?.map(|scorer| Self::with_scorer(job, prepared, scorer)))
    }

    /// Scores detections that the user did not ask for. It has no metrics unless the outputs turn out to
    /// be a detector's.
    pub fn guess_detection(job: &Job, prepared: &Prepared) -> Result<Self> {
        let scorer = TaskScorer::Detection(Box::new(DetectionScorer::new(job, prepared)?));
        Ok(Self {
            guess: Some(Guess::new(job, prepared)),
            ..Self::with_scorer(job, prepared, scorer)
        })
    }

    fn with_scorer(job: &Job, prepared: &Prepared, scorer: TaskScorer) -> Self {
        let signature = &prepared.signature;
        let named_output = job.spec.settings.accuracy.task_output.as_ref();
        let output = named_output.or(signature.outputs.first());
        let mask = signature.inputs.iter().find(|input| input.name.to_lowercase().contains("mask"));
        Self {
            output: output.cloned().unwrap_or_default(),
            scorer,
            batch: prepared.inputs.shapes.batch.unwrap_or(1),
            mask_input: mask.map(|input| input.name.clone()),
            pools_tokens: job.spec.settings.accuracy.task == Some(Task::Embedding),
            output_axis: output.map_or(0, |name| signature.batch_axis_of(name)),
            mask_axis: mask.map_or(0, |input| input.batch_axis),
            remaining_items: prepared.inputs.items(),
            guess: None,
        }
    }

    /// Whether the metrics depend on this output.
    pub fn reads(&self, output: &str) -> bool {
        match &self.scorer {
            TaskScorer::OneOutput(_) => self.output == output,
            TaskScorer::Detection(scorer) => scorer.outputs().iter().any(|name| name == output),
        }
    }

    /// Scores one batch. Returns false if an output's shape does not fit the reference's, in which
    /// case the task has no metrics.
    pub fn add(&mut self, inference: &Inference) -> Result<bool> {
        self.add_masked(inference, None)
    }

    /// The mask among the input set at `index` of another model, if both models have one.
    pub fn mask_of(&self, other: &Prepared, index: usize) -> Result<Option<Tensor>> {
        let Some(mask_input) = &self.mask_input else { return Ok(None) };
        let mut inputs = other.inputs.read(index)?.into_iter();
        Ok(inputs.find(|(name, _)| name == mask_input).map(|(_, mask)| mask))
    }

    /// Like [`Self::add`], for a reference that may have run on other tokens, with its own mask.
    pub fn add_masked(
        &mut self,
        inference: &Inference,
        reference_mask: Option<&Tensor>,
    ) -> Result<bool> {
        let item_count = self.batch.min(self.remaining_items);
        self.remaining_items -= item_count;
        let scorer = match &mut self.scorer {
            TaskScorer::OneOutput(scorer) => scorer,
            TaskScorer::Detection(scorer) => {
                let mut add = || scorer.add_batch(inference, self.batch, item_count);
                return match &self.guess {
                    Some(guess) => Ok(guess.fits(&inference.references) && add().unwrap_or(false)),
                    None => add().context("cannot score the detections"),
                };
            }
        };
        let context = format!("cannot score output `{}`", self.output);
        let found = inference.output(&self.output)?;
        let expected = inference
            .reference(&self.output)
            .context(&context)
            .or_help("supply a reference for that output")?;
        let axis = self.output_axis;
        let pools_alike = self.pools_tokens
            && reference_mask.is_some()
            && axis == 0
            && matches!((&found.shape[..], &expected.shape[..]),
                ([rows, _, width], [other_rows, _, other_width]) if rows == other_rows && width == other_width);
        if found.shape != expected.shape && !pools_alike {
            return Ok(false);
        }
        let has_batch_axis = found.shape.len() > 1 && found.shape.get(axis) == Some(&self.batch);
        if !has_batch_axis && self.batch > 1 {
            bail!(
                "{context}: its shape {} does not start with the batch size", found.shape;
                "{NAME_ANOTHER_OUTPUT}"
            );
        }

        let mask = self.mask_input.as_ref().and_then(|name| inference.input(name).ok());
        for row in 0..item_count {
            let [mask, expected_mask] =
                [mask, reference_mask.or(mask)].map(|mask| mask?.item(self.mask_axis, row).ok());
            let item = if has_batch_axis {
                Item {
                    found: found.item(axis, row)?,
                    expected: expected.item(axis, row)?,
                    mask,
                    expected_mask,
                }
            } else {
                Item { found: found.clone(), expected: expected.clone(), mask, expected_mask }
            };
            scorer.add(&item).context(&context).or_help(NAME_ANOTHER_OUTPUT)?;
        }
        Ok(true)
    }

    /// Passes over one batch, so that the later items still meet their own labels.
    pub fn skip_batch(&mut self) {
        for _ in 0..self.batch.min(self.remaining_items) {
            match &mut self.scorer {
                TaskScorer::OneOutput(scorer) => scorer.drop_next_label(),
                TaskScorer::Detection(scorer) => scorer.drop_next_label(),
            }
            self.remaining_items -= 1;
        }
    }

    pub fn finish(self) -> TaskResult {
        match self.scorer {
            TaskScorer::OneOutput(mut scorer) => scorer.finish(),
            TaskScorer::Detection(mut scorer) => scorer.finish(),
        }
    }
}

fn create_scorer(job: &Job, prepared: &Prepared) -> Result<Option<TaskScorer>> {
    let options = &job.spec.settings.accuracy;
    let label_file = options.labels.as_deref();
    if label_file.is_some() && job.spec.settings.inputs.files.is_empty() {
        bail!(
            "there are labels, but the inputs are generated";
            "supply the labelled inputs with --input"
        );
    }
    let scorer: Box<dyn Scorer> = match options.task.or(label_file.map(implied_by)) {
        None if options.task_output.is_some() => {
            bail!("an output is named for the task, but there is no task"; "set a task with --task")
        }
        None | Some(Task::Generation) => return Ok(None),
        Some(Task::Classification) => {
            let labels = label_file.map(|path| labels::read_classes(path, prepared)).transpose()?;
            Box::new(ClassificationScorer::new(labels))
        }
        Some(Task::Detection) => {
            let scorer = DetectionScorer::new(job, prepared)?;
            return Ok(Some(TaskScorer::Detection(Box::new(scorer))));
        }
        Some(Task::Embedding) if label_file.is_some() => {
            bail!("the task `embedding` takes no labels"; "remove --labels")
        }
        Some(Task::Embedding) => Box::new(EmbeddingScorer::default()),
        Some(other) => bail!("the task {other:?} has no metrics"),
    };
    Ok(Some(TaskScorer::OneOutput(scorer)))
}
