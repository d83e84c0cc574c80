//! Writes the input sets of a benchmark into the cache, where every worker reads the same bytes.

use std::path::Path;

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::job::{InputSets, Signature, Usage};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::Spec;
use trtbench_protocol::tensor::TensorSet;

use super::batches::Stream;
pub use super::sources::Sources;
use super::sources::{PART_BYTES, PART_ITEMS};
use super::suggest::Loader;
use super::{data, decoder, sentences};

/// The name and the values of each input whose values decide shapes inside the model.
type ShapeValues = Vec<(String, Vec<f64>)>;

/// Creates the input sets of a benchmark, or finds them in the cache. Of a large validation set,
/// only the first part is written.
///
/// If sizes or values are missing, the error suggests flags that supply them. `load_model` is used
/// to check that the model runs with those flags.
pub fn create(signature: &Signature, spec: &Spec, load_model: Option<Loader>) -> Result<InputSets> {
    let entry = cache_key(signature, spec)?.get_or_create(&spec.settings.name, |folder| {
        let sources = Sources::find(signature, spec)?;
        let mut part = sources.describe(load_model)?;
        part.shape_values = write_part(&part, signature, &mut sources.sets(&part), folder)?;
        Ok(part)
    })?;
    Ok(InputSets { key: Some(entry.key), folder: entry.folder, ..entry.meta })
}

/// Returns a key that covers everything which the input sets depend on.
fn cache_key(signature: &Signature, spec: &Spec) -> Result<Key> {
    let options = &spec.settings.inputs;
    let serving = &spec.settings.serving;
    let file_digests = data::digests(&options.files)?;
    let decoder = decoder::recognise(signature, spec)?;
    let seed = options.seed.unwrap_or(0);
    let mut key = Key::new("inputs")
        .field("parts", &(PART_BYTES, PART_ITEMS))
        .field("signature", &(&signature.inputs, &signature.profiles))
        .field("shapes", &(spec.batch, &spec.dims, &spec.shapes, &spec.settings.profile))
        .field("files", &(file_digests, &options.images))
        .field("listed or generated", &(&options.values, &options.ranges, seed, options.sets))
        .field("follows", &(&options.formulas, serving.largest_batch(), decoder, serving.prompt));
    if serving.largest_batch() > 1 && options.files.iter().any(sentences::holds_tokens) {
        key = key.field("sentences", &"padded for each batch");
    }
    Ok(key)
}

/// Writes the part of a validation set that comes after `previous` into `folder`. The stream
/// `sets` must already be past the sets of `previous`.
pub fn next_part(
    previous: &InputSets,
    signature: &Signature,
    sets: &mut Stream<TensorSet>,
    folder: &Path,
) -> Result<InputSets> {
    let skipped = previous.skipped + previous.count;
    let key = Key::new("inputs").field("after", &previous.key).digest();
    let part = InputSets {
        key: Some(key),
        folder: folder.to_owned(),
        count: previous.count.min(previous.total - skipped),
        skipped,
        item_files: Vec::new(),
        ..previous.clone()
    };
    let shape_values = write_part(&part, signature, sets, folder)?;
    if shape_values != previous.shape_values {
        return Err(differing_shape_values_error());
    }
    Ok(part)
}

/// Writes the next `part.count` sets into `folder`. Returns the values of the inputs that decide
/// shapes, which must be the same in every set.
fn write_part(
    part: &InputSets,
    signature: &Signature,
    sets: &mut Stream<TensorSet>,
    folder: &Path,
) -> Result<ShapeValues> {
    let mut first_values = ShapeValues::new();
    for index in 0..part.count {
        let Some(set) = sets.next().transpose()? else {
            bail!("the input files changed while they were read"; "run the benchmark again");
        };
        let values = shape_values(signature, &set);
        if index == 0 {
            first_values.clone_from(&values);
        }
        if values != first_values {
            return Err(differing_shape_values_error());
        }
        write_set(&set_folder(folder, index), TensorRole::Input, &set)?;
    }
    Ok(first_values)
}

fn shape_values(signature: &Signature, set: &TensorSet) -> ShapeValues {
    let mut values = ShapeValues::new();
    for (input, (name, tensor)) in signature.inputs.iter().zip(set) {
        if input.usage == Usage::Shape {
            values.push((name.clone(), tensor.to_f64()));
        }
    }
    values
}

fn differing_shape_values_error() -> Error {
    error!(
        "the input sets differ in values that decide shapes inside the model";
        "measure such input sets as separate benchmarks"
    )
}
