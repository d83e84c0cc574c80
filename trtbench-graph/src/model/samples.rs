//! Streams inputs for calibration and for measuring value ranges, reading one file at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::job::{Input, InputSets, Signature, Usage};
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::{DataFile, ImageOptions, Spec};
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::batches::batches;
use super::data::{self, FileTensor};
use super::dims::is_fixed;
use super::fit::{fit, with_file_sizes};
use super::inputs;

/// Lists of files, keyed by the input that the user named for them. The lists have equal lengths,
/// and the files at one index are read together.
type FileLists = BTreeMap<Option<String>, Vec<PathBuf>>;

/// The samples that a model is calibrated on. Each sample has one tensor for every input.
pub struct Samples {
    /// A hash of everything that the samples depend on, for cache keys.
    pub digest: Digest,
    inputs: Vec<Input>,
    /// The shape of each input in one sample. A file may set other sizes for open dimensions.
    shapes: Vec<Shape>,
    /// The benchmark's values for the inputs that decide shapes. Every sample uses these values, so
    /// the calibration data does not need to contain them.
    shape_inputs: TensorSet,
    images: ImageOptions,
    files: FileLists,
}

impl Samples {
    /// Uses the benchmark's own input sets as the samples.
    pub fn of_inputs(signature: &Signature, input_sets: &InputSets, spec: &Spec) -> Result<Self> {
        // Benchmarks that run one dynamic engine at different shapes must all get the same
        // converted graph. So they all calibrate at the shape that the engine is tuned for.
        if !input_sets.shapes.is_static() {
            let shared_spec = Spec {
                batch: None,
                dims: BTreeMap::new(),
                shapes: BTreeMap::new(),
                ..spec.clone()
            };
            if let Ok(shared_sets) = inputs::create(signature, &shared_spec, None) {
                return Self::of_cached_sets(signature, &shared_sets, &shared_spec);
            }
        }
        Self::of_cached_sets(signature, input_sets, spec)
    }

    fn of_cached_sets(signature: &Signature, input_sets: &InputSets, spec: &Spec) -> Result<Self> {
        let files = [DataFile { name: None, path: input_sets.folder.clone() }];
        let key = Key::new("samples").field("inputs", &input_sets.key);
        Self::new(&files, key, signature, input_sets, spec)
    }

    /// Uses the user's calibration files as the samples. The benchmark's `input_sets` supply the
    /// shapes, and the values of the inputs that decide shapes.
    pub fn of_files(
        files: &[DataFile],
        signature: &Signature,
        input_sets: &InputSets,
        spec: &Spec,
    ) -> Result<Self> {
        let digests = data::digests(files).context("cannot read the calibration data")?;
        let key = Key::new("samples").field("files", &digests);
        Self::new(files, key, signature, input_sets, spec)
            .context("cannot use the calibration data")
    }

    fn new(
        files: &[DataFile],
        key: Key,
        signature: &Signature,
        input_sets: &InputSets,
        spec: &Spec,
    ) -> Result<Self> {
        let inputs = signature.inputs.clone();
        let images = spec.settings.inputs.images.clone();
        let shapes = sample_shapes(&inputs, input_sets, spec.batch);
        let shape_inputs = read_shape_inputs(input_sets)?;
        let files = if inputs.is_empty() { FileLists::new() } else { list_files(files)? };
        let key =
            key.field("shapes", &(&shapes, &input_sets.shape_values)).field("images", &images);
        Ok(Self { digest: key.digest(), inputs, shapes, shape_inputs, images, files })
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<TensorSet>> + '_ {
        let file_count = self.files.values().next().map_or(1, Vec::len);
        (0..file_count).flat_map(|index| match self.read(index) {
            Ok(samples) => samples.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Reads the file at `index` of each list, and returns the samples in those files.
    fn read(&self, index: usize) -> Result<Vec<TensorSet>> {
        let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        let mut tensors = BTreeMap::new();
        for (name, paths) in &self.files {
            tensors.extend(data::read_file(
                &paths[index],
                name.as_deref(),
                &names,
                TensorRole::Input,
            )?);
        }

        let mut batches_by_input = Vec::new();
        for (input, shape) in self.inputs.iter().zip(&self.shapes) {
            let shape_input = self.shape_inputs.iter().find(|(name, _)| *name == input.name);
            if let Some((_, tensor)) = shape_input {
                batches_by_input.push(vec![tensor.clone()]);
            } else if let Some(found) = tensors.remove(&input.name) {
                batches_by_input.push(self.split_into_batches(input, shape, found)?);
            } else {
                bail!(
                    "the calibration data lacks the input `{}`", input.name;
                    "supply each of {}", quoted(&names)
                );
            }
        }
        combine_into_samples(&names, &batches_by_input)
    }

    fn split_into_batches(
        &self,
        input: &Input,
        shape: &Shape,
        found: FileTensor,
    ) -> Result<Vec<Tensor>> {
        let file_shape = with_file_sizes(input, shape, &found);
        let tensor = fit(input, &file_shape, found, &self.images, &mut Vec::new())?;
        let rows = shape.first().copied().unwrap_or(1);
        batches(std::iter::once(Ok(tensor)), rows).collect()
    }
}

/// Returns the shape of each input in a sample, with an open batch axis set to 1. One item at a
/// time needs little memory, and gives the same quantisation scales for every batch size.
fn sample_shapes(inputs: &[Input], input_sets: &InputSets, batch: Option<usize>) -> Vec<Shape> {
    let mut shapes = input_sets.shapes.run.clone();
    let Some(batch) = batch else { return shapes };
    for (input, shape) in inputs.iter().zip(&mut shapes) {
        if !is_fixed(input, 0) && input.usage != Usage::Shape && shape.first() == Some(&batch) {
            shape.0[0] = 1;
        }
    }
    shapes
}

/// Reads the inputs that decide shapes from the benchmark's first input set.
fn read_shape_inputs(input_sets: &InputSets) -> Result<TensorSet> {
    let shape_values = &input_sets.shape_values;
    if shape_values.is_empty() {
        return Ok(TensorSet::new());
    }
    let mut set = input_sets.read(0)?;
    set.retain(|(name, _)| shape_values.iter().any(|(shape_input, _)| shape_input == name));
    Ok(set)
}

fn list_files(files: &[DataFile]) -> Result<FileLists> {
    let mut lists = FileLists::new();
    for file in files {
        lists.entry(file.name.clone()).or_default().extend(data::list_files(&file.path)?);
    }
    let lengths = lists.values().map(Vec::len);
    if lengths.clone().min() != lengths.max() {
        bail!(
            "the inputs have different numbers of files";
            "give each input the same number of files, or use .npz files"
        );
    }
    Ok(lists)
}

/// Makes each sample from one batch of every input. An input with a single batch repeats it.
fn combine_into_samples(
    names: &[&str],
    batches_by_input: &[Vec<Tensor>],
) -> Result<Vec<TensorSet>> {
    let count = batches_by_input.iter().map(Vec::len).max().unwrap_or(1);
    if batches_by_input.iter().any(|batches| batches.len() != count && batches.len() != 1) {
        bail!(
            "the inputs of the calibration data have different numbers of rows";
            "give each input the same number of rows"
        );
    }
    let mut samples = vec![TensorSet::new(); count];
    for (&name, batches) in names.iter().zip(batches_by_input) {
        for (sample, batch) in samples.iter_mut().zip(batches.iter().cycle()) {
            sample.push((name.to_owned(), batch.clone()));
        }
    }
    Ok(samples)
}
