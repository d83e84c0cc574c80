//! Decides where each input's values come from, and streams the resulting input sets.
//!
//! An input is read from files, given as a list of values, or generated from a seed.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::{Decoder, Input, InputSets, Padding, Range, Shapes, Signature};
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::{InputOptions, Spec};
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_protocol::{files, limits};

use super::batches::{Stream, batches};
use super::columns::{self, Column};
use super::data::FileTensor;
use super::dims::ShapesByInput;
use super::generate::generate;
use super::suggest::{self, Loader};
use super::{batch_axis, decoder, false_batch, fit, names, sentences, varying};
use crate::decoding::complete_prompt;

/// The most bytes of a validation set that one process holds, unless a single input set is larger.
pub const PART_BYTES: usize = 128 << 20;
/// The most items of a validation set that one process holds, unless a single batch has more.
pub const PART_ITEMS: usize = 1024;
/// Each input set is stored in files of its own, so even a tiny set counts as this many bytes.
const MIN_SET_BYTES: usize = 4096;

/// The source of the values of each input of one benchmark.
pub struct Sources {
    /// The model's signature, in which first dimensions that are not a batch have been fixed at the
    /// sizes of their files.
    signature: Signature,
    /// The benchmark's settings, plus the shapes and values that follow from its files and task.
    spec: Spec,
    /// The files of each input that is read from files, keyed by the input's name.
    columns: BTreeMap<String, Column>,
    /// The shape of each input's first file, with a batch axis.
    file_shapes: ShapesByInput,
    /// Whether the files differ in shape, so that each input set runs at the shape of its files.
    shapes_vary: bool,
    /// How to pad the sets, if they differ in shape and are joined into batches.
    padding: Option<Padding>,
    decoder: Option<Decoder>,
}

impl Sources {
    /// Matches the benchmark's files to the model's inputs.
    pub fn find(signature: &Signature, spec: &Spec) -> Result<Self> {
        let mut spec = spec.clone();
        names::resolve_shapes(signature, &mut spec)?;
        let laid_out = sentences::as_inputs(signature, &spec)?;
        let given_files = std::mem::replace(&mut spec.settings.inputs.files, laid_out);
        let options = &mut spec.settings.inputs;
        let files = names::resolve_files(signature, &options.files, |name| {
            options.values.contains_key(name) || options.ranges.contains_key(name)
        })?;
        let names: Vec<&str> = signature.inputs.iter().map(|input| input.name.as_str()).collect();
        let columns = columns::find_columns(&files, &names, TensorRole::Input)?;
        names::resolve_values(signature, options, |name| columns.contains_key(name))?;
        if let Some(name) = options.values.keys().find(|&name| columns.contains_key(name)) {
            bail!(
                "input `{name}` has both a file and values";
                "give either the file or the values"
            );
        }

        let mut file_shapes = ShapesByInput::new();
        for input in &signature.inputs {
            let Some(column) = columns.get(&input.name) else { continue };
            let Some(shape) = &column.first_shape else { continue };
            if input.is_list_of_sizes() {
                spec.shapes.entry(input.name.clone()).or_insert(shape.clone());
            }
            file_shapes.insert(input.name.clone(), fit::with_batch_axis(input, shape.clone()));
        }

        let mut decoder = decoder::recognise(signature, &spec)?;
        if let Some(decoder) = &mut decoder {
            decoder.has_given_positions = decoder.positions.is_some_and(|position| {
                let name = &signature.inputs[position].name;
                columns.contains_key(name) || spec.settings.inputs.values.contains_key(name)
            });
            decoder::configure_inputs(signature, decoder, &columns, &mut spec)?;
        }
        let has_scalar_for_each_file = signature.inputs.iter().any(|input| {
            let is_scalar = input.dims.as_ref().is_some_and(Vec::is_empty);
            is_scalar && columns.get(&input.name).is_some_and(|column| column.tensor_count > 1)
        });
        let size_in_files =
            batch_axis::size_in_files(signature, &spec, &file_shapes, has_scalar_for_each_file);
        spec.batch = spec.batch.or(size_in_files);
        let signature = false_batch::fix_first_dims(signature, &spec, &file_shapes);
        let shapes_vary = varying::extend_range_for_files(&signature, &columns, &mut spec)?;
        let mut padding = None;
        if shapes_vary && spec.settings.serving.largest_batch() > 1 {
            padding = Some(sentences::padding(&signature, &given_files)?);
        }
        Ok(Self { signature, spec, columns, file_shapes, shapes_vary, padding, decoder })
    }

    /// Works out the shapes and the number of the input sets, without writing any set. Every tensor
    /// file is read once here, so that a wrong file is reported early.
    pub(super) fn describe(&self, load_model: Option<Loader>) -> Result<InputSets> {
        let shapes = self.resolve_shapes(load_model)?;
        let run_shapes = shapes.run.clone();
        let mut sets = InputSets {
            shapes,
            varies: self.shapes_vary,
            padding: self.padding.clone(),
            has_given_positions: self
                .decoder
                .as_ref()
                .is_some_and(|decoder| decoder.has_given_positions),
            ..InputSets::default()
        };
        let mut batch_counts = Vec::new();
        for (input, shape) in self.signature.inputs.iter().zip(&run_shapes) {
            if let Some(column) = self.columns.get(&input.name) {
                batch_counts.push((input, self.count_batches(input, shape, column, &mut sets)?));
            } else if self.options().values.contains_key(&input.name) {
                sets.listed.push(input.name.clone());
            } else {
                sets.generated.push(input.name.clone());
            }
        }

        let sets_in_files = common_batch_count(&batch_counts)?;
        let set_bytes = self.set_bytes(&run_shapes)?;
        if let Some(total) = sets_in_files {
            let items_in_set = sets.shapes.batch.unwrap_or(1).max(1);
            let sets_in_part = (PART_BYTES / set_bytes).min(PART_ITEMS / items_in_set).max(1);
            sets.total = total;
            sets.count = total.min(sets_in_part);
        } else {
            sets.total = self.options().sets.unwrap_or(1).max(1);
            sets.count = sets.total;
        }
        if set_bytes.saturating_mul(sets.count) as u64 > limits::TENSOR.0 {
            bail!(
                "{} input sets are over the limit of {}", sets.count, limits::TENSOR;
                "use fewer input sets"
            );
        }
        Ok(sets)
    }

    fn resolve_shapes(&self, load_model: Option<Loader>) -> Result<Shapes> {
        let inputs_with_files: Vec<&str> = self.columns.keys().map(String::as_str).collect();
        let mut shapes = suggest::resolve_or_suggest(
            &self.signature,
            &self.spec,
            &self.file_shapes,
            &inputs_with_files,
            load_model,
        )?;
        let max_requests = self.spec.settings.serving.largest_batch();
        varying::extend_range_for_batching(&self.signature, &mut shapes, max_requests)?;
        if self.padding.is_some() {
            varying::require_mask(&self.signature, &shapes)?;
        }
        if self.shapes_vary {
            let text =
                "each input set runs at its own shape, so the times describe that mix of shapes";
            shapes.warnings.push(WarningCode::VaryingShapes.says(text));
        }
        Ok(shapes)
    }

    /// Returns how many bytes one input set counts as.
    fn set_bytes(&self, shapes: &[Shape]) -> Result<usize> {
        let mut bytes = 0;
        for (input, shape) in self.signature.inputs.iter().zip(shapes) {
            bytes += shape.bytes(input.dtype)?;
        }
        Ok(bytes.max(MIN_SET_BYTES))
    }

    /// Returns how many batches the files of one input fill, and records in `sets` what they hold.
    fn count_batches(
        &self,
        input: &Input,
        shape: &Shape,
        column: &Column,
        sets: &mut InputSets,
    ) -> Result<usize> {
        let row_counts = self.row_counts(input, shape, column, &mut sets.shapes.warnings)?;
        let batch_rows = shape.get(input.batch_axis).copied();
        let rows: usize = row_counts.iter().map(|size| size.unwrap_or(1)).sum();

        sets.has_pictures |= column.only_images;
        let one_row_each = row_counts.len() == column.paths().len()
            && row_counts.iter().all(|&size| size == Some(1));
        let several_files = column.paths().len() > 1 && column.paths().all(|path| path.is_file());
        let one_file_per_item = column.only_images || (several_files && one_row_each);
        if one_file_per_item && sets.item_files.is_empty() {
            sets.item_files = column.paths().map(|path| files::name(path)).collect();
        }
        let is_rebatched = row_counts.iter().any(|&size| size != batch_rows);
        if is_rebatched {
            sets.file_rows = sets.file_rows.max(Some(rows));
        }

        if batch_rows == Some(0) {
            return Ok(column.tensor_count);
        }
        Ok(rows.div_ceil(batch_rows.unwrap_or(1)))
    }

    /// Returns the size of the batch axis of each tensor in an input's files, or `None` for a
    /// scalar. An image is always one row, so images are not decoded here.
    fn row_counts(
        &self,
        input: &Input,
        shape: &Shape,
        column: &Column,
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<Option<usize>>> {
        if column.only_images {
            return Ok(vec![Some(1); column.paths().len()]);
        }
        let mut sizes = Vec::new();
        for found in column.found(rows_per_piece(input, shape, column)) {
            let tensor = self.fit(input, shape, found?, warnings)?;
            sizes.push(tensor.shape.get(input.batch_axis).copied());
        }
        Ok(sizes)
    }

    /// Gives a file's tensor the type and rank of `input`.
    fn fit(
        &self,
        input: &Input,
        shape: &Shape,
        found: FileTensor,
        warnings: &mut Vec<Warning>,
    ) -> Result<Tensor> {
        let shape = if self.shapes_vary {
            fit::with_file_sizes(input, shape, &found)
        } else {
            shape.clone()
        };
        fit::fit(input, &shape, found, &self.options().images, warnings)
    }

    fn options(&self) -> &InputOptions {
        &self.spec.settings.inputs
    }

    /// Streams all `described.total` input sets, starting with the first set of the first part.
    pub fn sets(&self, described: &InputSets) -> Stream<'_, TensorSet> {
        let mut streams = Vec::new();
        for (input, shape) in self.signature.inputs.iter().zip(&described.shapes.run) {
            streams.push(self.tensors(input, shape.clone()));
        }
        let ranges = described.shapes.ranges.clone();
        let indices = 0..described.total;
        Box::new(
            indices.map_while(move |index| self.next_set(&mut streams, &ranges, index).transpose()),
        )
    }

    /// Takes one tensor from the stream of each input. Returns `None` if a stream has ended.
    fn next_set(
        &self,
        streams: &mut [Stream<Tensor>],
        ranges: &[Range],
        index: usize,
    ) -> Result<Option<TensorSet>> {
        let mut set = TensorSet::new();
        for (input, stream) in self.signature.inputs.iter().zip(streams) {
            let Some(tensor) = stream.next() else { return Ok(None) };
            set.push((input.name.clone(), tensor?));
        }
        if self.shapes_vary {
            self.match_file_shapes(&mut set, ranges, index)?;
        }
        if let Some(decoder) = &self.decoder {
            complete_prompt(decoder, &mut set).context(format_args!("input set {index}"))?;
        }
        Ok(Some(set))
    }

    /// Generates the inputs that have no files again, at shapes that match the files of this set.
    /// Fails if any shape in the set is outside the engine's range.
    fn match_file_shapes(&self, set: &mut TensorSet, ranges: &[Range], index: usize) -> Result<()> {
        let from_files: TensorSet =
            set.iter().filter(|(name, _)| self.columns.contains_key(name)).cloned().collect();
        for ((input, range), (name, tensor)) in self.signature.inputs.iter().zip(ranges).zip(set) {
            if !self.columns.contains_key(name) {
                let shape =
                    varying::matching_shape(&self.signature, &from_files, input, &tensor.shape);
                *tensor = generate(input, &shape, self.options(), index)?;
            }
            if !range.holds(&tensor.shape) {
                bail!(
                    "input set {index} gives `{name}` the shape {}, which is outside the engine's \
                     range, {} to {}", tensor.shape, range.min, range.max;
                    "leave such files out, or build the engine for a wider range"
                );
            }
        }
        Ok(())
    }

    /// Streams the tensor that one input has in each set.
    fn tensors<'a>(&'a self, input: &'a Input, shape: Shape) -> Stream<'a, Tensor> {
        let Some(column) = self.columns.get(&input.name) else {
            return Box::new(
                (0..).map(move |index| generate(input, &shape, self.options(), index)),
            );
        };
        let batch_rows = shape.get(input.batch_axis).copied().unwrap_or(1);
        let pieces = column.found(rows_per_piece(input, &shape, column));
        // `describe` has already collected the warnings about these files.
        let fitted = pieces.map(move |found| self.fit(input, &shape, found?, &mut Vec::new()));
        repeat_if_single(batches(fitted, input.batch_axis, batch_rows))
    }
}

/// Repeats the batch of a stream that has exactly one, so that the batch serves every input set.
/// A stream of several batches is passed on unchanged.
fn repeat_if_single(batches: Stream<Tensor>) -> Stream<Tensor> {
    let mut batches = batches.enumerate();
    let mut single_batch = None;
    Box::new(std::iter::from_fn(move || {
        let Some((index, batch)) = batches.next() else { return single_batch.clone() };
        single_batch = if index == 0 { Some(batch.clone()) } else { None };
        Some(batch)
    }))
}

/// Returns the number of batches that the inputs' files agree on, or `None` if no input has more
/// than one batch. An input with a single batch fits any number, because that batch is repeated.
fn common_batch_count(batch_counts: &[(&Input, usize)]) -> Result<Option<usize>> {
    let largest = batch_counts.iter().map(|&(_, count)| count).max().unwrap_or(0);
    if largest <= 1 {
        return Ok(None);
    }
    for &(input, count) in batch_counts {
        if count > 1 && count != largest {
            bail!(
                "input `{}` has {count} sets, but another input has {largest}", input.name;
                "give each input the same number of rows, or a single batch to use in every set; \
                 if the first dimensions are not a batch, do not set a batch size"
            );
        }
    }
    Ok(Some(largest))
}

/// Returns the number of rows that the pieces of a large file must be a multiple of. Returns `None`
/// if a file's first axis is not the batch, because such a file cannot be read in pieces.
fn rows_per_piece(input: &Input, shape: &Shape, column: &Column) -> Option<usize> {
    let has_batch_axis = column.first_shape.as_ref()?.len() == shape.len();
    if has_batch_axis && input.batch_axis == 0 { shape.first().copied() } else { None }
}
