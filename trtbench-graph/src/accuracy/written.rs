//! Reads the outputs that a worker has written into a folder.

use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, Traits};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder};
use trtbench_protocol::spec::MASK_INPUT;
use trtbench_protocol::tensor::{Tensor, TensorSet};

/// A folder with a benchmark's outputs for each of its input sets.
#[derive(Clone, Copy)]
pub struct WrittenOutputs<'a> {
    /// The model that computed the outputs.
    pub model: &'a Prepared,
    pub folder: &'a Path,
}

impl WrittenOutputs<'_> {
    pub(super) fn set_count(self) -> usize {
        self.model.inputs.count
    }

    pub(super) fn read(self, index: usize) -> Result<TensorSet> {
        read_set(&set_folder(self.folder, index), TensorRole::Output)
    }

    /// The attention mask of an input set, if the model takes one.
    pub(super) fn mask(self, index: usize) -> Result<Option<Tensor>> {
        if self.model.signature.inputs.iter().all(|input| input.name != MASK_INPUT) {
            return Ok(None);
        }
        let mut inputs = self.model.inputs.read(index)?.into_iter();
        Ok(inputs.find(|(name, _)| name == MASK_INPUT).map(|(_, mask)| mask))
    }

    pub(super) fn traits_of(self, output: &str) -> Traits {
        self.model.signature.traits_of(output)
    }
}
