//! Scores the new side of a comparison by its task, with the old side's outputs as the reference.

use std::collections::BTreeMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Inference, PreparedJob, Reference};

use super::WrittenOutputs;
use super::names::match_by_name;
use super::tasks::{self, TaskScoring};

/// Computes the task metrics that need no labels, such as `cosine`, between two sides.
pub struct AgreementScoring {
    /// `None` once an input set could not be scored, since the rest would not speak for it.
    scoring: Option<TaskScoring>,
}

impl AgreementScoring {
    /// Returns `None` if the new side's `job` has no task, or has a reference that does not come
    /// from its own model.
    pub fn new(job: &PreparedJob) -> Option<Self> {
        if job.prepared.reference.as_ref()?.independent {
            return None;
        }
        let mut unlabelled = job.job.clone();
        let options = &mut unlabelled.spec.settings.accuracy;
        if let Some(labels) = options.labels.take() {
            options.task.get_or_insert(tasks::implied_by(&labels));
        }
        let scoring = TaskScoring::new(&unlabelled, &job.prepared).ok()??;
        Some(Self { scoring: Some(scoring) })
    }

    /// Adds the outputs that both sides computed for the next part of the input sets.
    pub fn add(&mut self, [old, new]: [WrittenOutputs; 2]) {
        if let Some(scoring) = &mut self.scoring
            && !score(scoring, old, new).is_ok_and(|has_metrics| has_metrics)
        {
            self.give_up();
        }
    }

    /// Records that a part of the input sets cannot be scored.
    pub fn give_up(&mut self) {
        self.scoring = None;
    }

    /// The metrics over all input sets. There are none if any set could not be scored.
    pub fn finish(self) -> BTreeMap<String, f64> {
        self.scoring.map(|scoring| scoring.finish().metrics).unwrap_or_default()
    }
}

fn score(scoring: &mut TaskScoring, old: WrittenOutputs, new: WrittenOutputs) -> Result<bool> {
    let mut part = new.model.clone();
    part.reference = Some(Reference { folder: old.folder.to_owned(), ..Reference::default() });
    let new_names: Vec<String> = new.read(0)?.into_iter().map(|(name, _)| name).collect();
    for (index, inference) in Inference::all(&part, new.folder)?.enumerate() {
        let mut inference = inference?;
        let old_names: Vec<String> =
            inference.references.iter().map(|(name, _)| name.clone()).collect();
        let counterparts = match_by_name(&old_names, &new_names, |name| name);
        for ((name, _), counterpart) in inference.references.iter_mut().zip(counterparts) {
            if let Some((_, new_name)) = counterpart {
                name.clone_from(new_name);
            }
        }
        let old_mask = scoring.mask_of(old.model, index)?;
        if !scoring.add_masked(&inference, old_mask.as_ref())? {
            return Ok(false);
        }
    }
    Ok(true)
}
