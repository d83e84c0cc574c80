//! Reads the expected outputs that the user supplies with `--reference`, and matches them to the
//! input sets.

use std::collections::BTreeMap;
use std::path::Path;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{InputSets, Job, Prepared, Reference};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use crate::model::columns;
use crate::model::columns::{Column, Stream};
use crate::model::data::{FileTensor, Kind};

/// The user's reference files, by the name of their output.
pub struct SuppliedReferences(BTreeMap<String, OutputFiles>);

/// The reference files of one output.
struct OutputFiles {
    files: Column,
    /// The axis of the batch.
    axis: usize,
    /// The batch size to regroup the files' rows into. `None` means that each file is one set.
    batch: Option<usize>,
}

impl SuppliedReferences {
    /// Finds the files of each output, and checks that they give one tensor for each input set.
    pub fn find(job: &Job, prepared: &Prepared) -> Result<Self> {
        let names: Vec<&str> = prepared.signature.outputs.iter().map(String::as_str).collect();
        let references = &job.spec.settings.accuracy.references;
        let mut outputs = BTreeMap::new();
        for (name, files) in columns::find_columns(references, &names, TensorRole::Output)? {
            let axis = prepared.signature.batch_axis_of(&name);
            let files = OutputFiles::match_to_inputs(&name, files, axis, &prepared.inputs)?;
            outputs.insert(name, files);
        }
        Ok(Self(outputs))
    }

    pub fn output_names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// Yields the expected outputs for each input set of the whole validation set, in order.
    pub fn sets(&self) -> Stream<'_, TensorSet> {
        let mut outputs: Vec<(&String, Stream<Tensor>)> =
            self.0.iter().map(|(name, files)| (name, files.tensors())).collect();
        Box::new(std::iter::from_fn(move || {
            let mut set = TensorSet::new();
            for (name, tensors) in &mut outputs {
                match tensors.next()? {
                    Ok(tensor) => set.push((name.to_string(), tensor)),
                    Err(error) => return Some(Err(error)),
                }
            }
            Some(Ok(set))
        }))
    }

    /// Writes the next `count` sets into `folder`.
    pub fn write(sets: &mut Stream<TensorSet>, count: usize, folder: &Path) -> Result<Reference> {
        for index in 0..count {
            let Some(set) = sets.next() else {
                bail!(
                    "the reference files changed while they were read";
                    "run the benchmark again once nothing is writing to them"
                );
            };
            write_set(&set_folder(folder, index), TensorRole::Output, &set?)?;
        }
        Ok(Self::reference(folder))
    }

    /// Describes a folder that [`Self::write`] has filled.
    pub fn reference(folder: &Path) -> Reference {
        Reference {
            folder: folder.to_owned(),
            label: "the supplied outputs".to_owned(),
            independent: true,
            ..Reference::default()
        }
    }
}

impl OutputFiles {
    fn match_to_inputs(name: &str, files: Column, axis: usize, inputs: &InputSets) -> Result<Self> {
        let mut row_count = 0;
        for file in files.found((axis == 0).then_some(1)) {
            row_count += typed_tensor(file)?.shape.get(axis).copied().unwrap_or(0);
        }
        let file_count = files.tensor_count;

        // If the inputs' rows were repeated or split to fit the batch, the outputs' rows are too.
        let regroup = inputs.file_rows == Some(row_count)
            || (file_count != inputs.total && inputs.items() == row_count);
        let batch = match inputs.shapes.batch {
            Some(batch) if regroup && batch > 0 => Some(batch),
            _ => None,
        };
        let set_count = batch.map_or(file_count, |batch| row_count.div_ceil(batch));
        if set_count != inputs.total {
            bail!(
                "there are {set_count} references for `{name}`, with {row_count} rows in all, but {} input sets with {} items",
                inputs.total, inputs.items();
                "supply one reference for each set of inputs"
            );
        }
        Ok(Self { files, axis, batch })
    }

    /// Yields the expected tensor for each input set.
    fn tensors(&self) -> Stream<'_, Tensor> {
        let rows_per_piece = if self.axis == 0 { self.batch } else { None };
        let tensors = self.files.found(rows_per_piece).map(typed_tensor);
        match self.batch {
            Some(batch) => columns::batches(tensors, self.axis, batch),
            None => Box::new(tensors),
        }
    }
}

/// Takes the tensor of a reference file, and refuses a file that stores no type and shape.
fn typed_tensor(file: Result<FileTensor>) -> Result<Tensor> {
    let file = file?;
    if file.kind != Kind::Typed {
        bail!(
            "the reference file `{}` gives no type or shape", file.origin.display();
            "save the reference as .npy"
        );
    }
    Ok(file.tensor)
}
