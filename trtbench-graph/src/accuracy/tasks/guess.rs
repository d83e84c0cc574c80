//! Guesses whether a model is a detector, when the user has named no task.

use std::collections::BTreeMap;

use trtbench_protocol::job::{Job, Prepared, Traits};
use trtbench_protocol::record::Content;
use trtbench_protocol::spec::Judge;
use trtbench_protocol::tensor::TensorSet;

/// The traits of the outputs that the user has not left unchecked.
pub struct Guess(BTreeMap<String, Traits>);

impl Guess {
    pub fn new(job: &Job, prepared: &Prepared) -> Self {
        let signature = &prepared.signature;
        let options = &job.spec.settings.accuracy;
        let checked =
            signature.outputs.iter().filter(|name| options.judge_of(name) != Some(Judge::Ignore));
        Self(checked.map(|name| (name.clone(), signature.traits_of(name))).collect())
    }

    /// Whether some output may hold boxes. The values must still fit a layout.
    pub fn fits(&self, outputs: &TensorSet) -> bool {
        outputs.iter().any(|(name, tensor)| {
            let Some(traits) = self.0.get(name) else { return false };
            let has_shape_of_boxes = match tensor.shape[..] {
                [_, _, 4] => self.0.len() > 1,
                // Unless the rows were selected by their scores, these could be the scores of a few classes.
                [.., _, 4..=6] => traits.ranked,
                _ => false,
            };
            has_shape_of_boxes
                || traits.content == Some(Content::Anchors)
                || name.to_lowercase().contains("box")
        })
    }
}
