//! Reads the outputs that a worker has written into a folder.

use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, Traits};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder};
use trtbench_protocol::tensor::TensorSet;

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

    pub(super) fn traits_of(self, output: &str) -> Traits {
        self.model.signature.traits_of(output)
    }
}
