//! [`Inference`]: one input set with its outputs, as the checks and the user's metrics see it.

use std::path::Path;

use super::stages::Prepared;
use crate::error::{Result, bail, quoted};
use crate::sets::{TensorRole, read_set, set_folder};
use crate::tensor::{Tensor, TensorSet};

/// One input set, with the engine's outputs for it and the reference outputs.
pub struct Inference {
    index: usize,
    inputs: TensorSet,
    #[doc(hidden)]
    pub outputs: TensorSet,
    #[doc(hidden)]
    pub references: TensorSet,
}

impl Inference {
    /// Reads the inference of each input set in turn. `folder` holds the engine's outputs.
    #[doc(hidden)]
    pub fn all(prepared: &Prepared, folder: &Path) -> Result<impl Iterator<Item = Result<Self>>> {
        let Some(reference) = &prepared.reference else {
            bail!("there are no reference outputs to compare the outputs with");
        };
        Ok((0..prepared.inputs.count).map(move |index| {
            Ok(Self {
                index: prepared.inputs.skipped + index,
                inputs: prepared.inputs.read(index)?,
                outputs: read_outputs(folder, index)?,
                references: read_outputs(&reference.folder, index)?,
            })
        }))
    }

    /// The position of this input set among all of them, counted from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The input of this name, as the engine was given it.
    pub fn input(&self, name: &str) -> Result<&Tensor> {
        find(&self.inputs, "input", name)
    }

    /// The engine's output of this name.
    pub fn output(&self, name: &str) -> Result<&Tensor> {
        find(&self.outputs, "output", name)
    }

    /// The expected output of this name, from the original model or from a supplied reference.
    pub fn reference(&self, name: &str) -> Result<&Tensor> {
        find(&self.references, "reference", name)
    }
}

fn read_outputs(folder: &Path, index: usize) -> Result<TensorSet> {
    read_set(&set_folder(folder, index), TensorRole::Output)
}

/// The tensor of this name, or an error that lists the names in the set.
fn find<'a>(set: &'a TensorSet, kind: &str, name: &str) -> Result<&'a Tensor> {
    if let Some((_, tensor)) = set.iter().find(|(known, _)| known == name) {
        return Ok(tensor);
    }
    let names = quoted(set.iter().map(|(known, _)| known));
    bail!("there is no {kind} `{name}`"; "the {kind}s are {names}")
}
