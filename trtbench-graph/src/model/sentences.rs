//! Lays tokenized sentences out as a model's inputs: token ids, mask, token types and positions.
//!
//! The plugin tokenizes, so that a bench binary need not link a tokenizer. No sentence is ever cut.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::job::{Dim, Input, Padding, Signature};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::{DataFile, Spec, Task};
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::dims::{ShapesByInput, by_input_name, dim_at, dim_name, sizes_of_named_dims};

/// The name of a file that holds [`Tokenized`] as JSON.
pub const FILE_NAME: &str = "sentences.tokens";

/// The sentences of a benchmark, with what their tokenizer says about padding and length.
#[derive(Default, Serialize, Deserialize)]
pub struct Tokenized {
    pub sentences: Vec<Sentence>,
    pub pad_id: u32,
    pub pad_type_id: u32,
    pub pads_left: bool,
    /// The most tokens that the model takes, if the tokenizer's configuration says.
    pub max_length: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Sentence {
    /// The line and the file, for messages.
    pub place: String,
    pub ids: Vec<u32>,
    /// The type of each token. The list is empty if all are of type 0.
    pub type_ids: Vec<u32>,
}

/// What an input takes from a sentence.
#[derive(Clone, Copy, Serialize)]
enum Role {
    Ids,
    Mask,
    Types,
    Positions,
}

const ROLES: [(&str, Role); 6] = [
    ("attention_mask", Role::Mask),
    ("input_mask", Role::Mask),
    ("mask", Role::Mask),
    ("token_type_ids", Role::Types),
    ("segment_ids", Role::Types),
    ("position_ids", Role::Positions),
];

/// The lengths at which sentences may be fed.
#[derive(Serialize)]
struct Lengths {
    min: usize,
    max: Option<usize>,
    /// Whether one input set has several sentences, so that all must have one length.
    is_batched: bool,
    /// Whether a decoder continues the sentences, so that any padding must come first.
    are_prompts: bool,
}

/// Replaces the tokenized sentences among a benchmark's input files with input sets. The names of
/// the shapes in `spec` must be resolved.
pub fn as_inputs(signature: &Signature, spec: &Spec) -> Result<Vec<DataFile>> {
    let options = &spec.settings.inputs;
    replace(&options.files, |file, tokenized| {
        let ids = ids_input(signature, file)?;
        let mut inputs = inputs_to_fill(signature, ids);
        let mut lengths = benchmark_lengths(signature, ids, spec);
        if spec.settings.accuracy.task == Some(Task::Generation) {
            // A decoder's positions follow from its mask.
            inputs.retain(|(_, role)| matches!(role, Role::Ids | Role::Mask));
            lengths.are_prompts = true;
            if lengths.is_batched && inputs.len() == 1 {
                require_one_length(tokenized)?;
            }
        }
        inputs.retain(|(input, role)| {
            let has_file = options.files.iter().any(|file| file.name.as_ref() == Some(&input.name));
            matches!(role, Role::Ids) || !(has_file || options.values.contains_key(&input.name))
        });
        write_sets(file, tokenized, &inputs, lengths)
    })
}

/// Says how the tokenizer pads the sentences among a benchmark's input files. Without sentences, the
/// padding is zeros at the end.
pub fn padding(signature: &Signature, given: &[DataFile]) -> Result<Padding> {
    let Some(file) = given.iter().find(|file| holds_tokens(file)) else {
        return Ok(Padding::default());
    };
    let tokenized = Tokenized::read(file)?;
    let inputs = inputs_to_fill(signature, ids_input(signature, file)?).into_iter();
    let values = inputs.map(|(input, role)| (input.name.clone(), tokenized.pad_value(role)));
    Ok(Padding { values: values.collect(), on_left: tokenized.pads_left })
}

/// Whether a file holds [`Tokenized`] sentences.
pub fn holds_tokens(file: &DataFile) -> bool {
    files::name(&file.path) == FILE_NAME
}

/// Replaces the tokenized sentences among calibration files with samples. Each sentence keeps its
/// own length, unless the model fixes another.
pub fn as_samples(signature: &Signature, files: &[DataFile]) -> Result<Vec<DataFile>> {
    replace(files, |file, tokenized| {
        let ids = ids_input(signature, file)?;
        let length = fixed_size(ids, length_axis(ids));
        let is_batched = fixed_size(ids, ids.batch_axis).is_some_and(|rows| rows > 1);
        let lengths =
            Lengths { min: length.unwrap_or(0), max: length, is_batched, are_prompts: false };
        write_sets(file, tokenized, &inputs_to_fill(signature, ids), lengths)
    })
}

fn replace(
    given: &[DataFile],
    lay_out: impl Fn(&DataFile, &Tokenized) -> Result<PathBuf>,
) -> Result<Vec<DataFile>> {
    let mut replaced = given.to_vec();
    for file in replaced.iter_mut().filter(|file| holds_tokens(file)) {
        let tokenized = Tokenized::read(file)?;
        *file = DataFile { name: None, path: lay_out(file, &tokenized)? };
    }
    Ok(replaced)
}

fn role_of(input: &Input) -> Option<Role> {
    ROLES.iter().find(|(name, _)| *name == input.name).map(|&(_, role)| role)
}

fn is_matrix(input: &Input) -> bool {
    input.dims.as_ref().is_none_or(|dims| dims.len() == 2)
}

fn length_axis(input: &Input) -> usize {
    usize::from(input.batch_axis == 0)
}

fn fixed_size(input: &Input, axis: usize) -> Option<usize> {
    if let Some(&Dim::Fixed(size)) = dim_at(input, axis) { Some(size) } else { None }
}

/// Finds the input that takes the token ids: the one that the user named, or `input_ids`, or the only
/// one that can.
fn ids_input<'a>(signature: &'a Signature, file: &DataFile) -> Result<&'a Input> {
    let mut candidates = match &file.name {
        Some(name) => vec![signature.input(name)?],
        None => match signature.input("input_ids") {
            Ok(input) => vec![input],
            Err(_) => signature.inputs.iter().filter(|input| role_of(input).is_none()).collect(),
        },
    };
    candidates.retain(|input| is_matrix(input) && !input.dtype.is_float());
    let [ids] = candidates[..] else {
        bail!(
            "sentences need one input of integers with a batch and a length, but the model has {}",
            quoted(&signature.inputs);
            "name the input for the token ids, as in NAME=sentences.txt"
        );
    };
    Ok(ids)
}

/// Lists the inputs that follow from a sentence, starting with `ids`.
fn inputs_to_fill<'a>(signature: &'a Signature, ids: &'a Input) -> Vec<(&'a Input, Role)> {
    let others = signature.inputs.iter().filter(|input| input.name != ids.name && is_matrix(input));
    let mut inputs = vec![(ids, Role::Ids)];
    inputs.extend(others.filter_map(|input| Some((input, role_of(input)?))));
    inputs
}

/// Fails unless the prompts have one length. A decoder with no mask would take the padding for text.
fn require_one_length(tokenized: &Tokenized) -> Result<()> {
    let mut pairs = tokenized.sentences.array_windows();
    if let Some([first, second]) = pairs.find(|[first, second]| first.ids.len() != second.ids.len())
    {
        bail!(
            "{} has {} tokens, but {} has {}",
            first.place, first.ids.len(), second.place, second.ids.len();
            "the model has no `attention_mask` to pad with, so use batch 1, or prompts of one length"
        );
    }
    Ok(())
}

/// Works out the lengths that the model, the user's shapes and the engine's range allow.
fn benchmark_lengths(signature: &Signature, ids: &Input, spec: &Spec) -> Lengths {
    let mut profile = spec.settings.profile.clone();
    if let Some(ranges) = signature.profiles.first() {
        profile.min = by_input_name(signature, ranges.iter().map(|range| range.min.clone()));
        profile.opt = by_input_name(signature, ranges.iter().map(|range| range.opt.clone()));
        profile.max = by_input_name(signature, ranges.iter().map(|range| range.max.clone()));
    }
    let size_in = |shapes: &ShapesByInput, axis: usize| match shapes.get(&ids.name) {
        Some(shape) => shape.get(axis).copied(),
        None => sizes_of_named_dims(signature, shapes).get(dim_name(ids, axis)?).copied(),
    };
    let set_size = |axis: usize| {
        let from_dim = dim_name(ids, axis).and_then(|name| spec.dims.get(name)).copied();
        fixed_size(ids, axis).or(from_dim).or(size_in(&spec.shapes, axis))
    };

    let axis = ids.batch_axis;
    let rows = set_size(axis).or(size_in(&profile.opt, axis)).or(size_in(&profile.max, axis));
    let batch = fixed_size(ids, axis).or(spec.batch).or(rows).unwrap_or(1);
    let axis = length_axis(ids);
    let tuned_length = size_in(&profile.opt, axis);
    Lengths {
        min: set_size(axis).or(size_in(&profile.min, axis)).or(tuned_length).unwrap_or(0),
        max: set_size(axis).or(size_in(&profile.max, axis)).or(tuned_length),
        is_batched: batch > 1,
        are_prompts: false,
    }
}

/// Writes the sentences into the cache as input sets, and returns their folder.
fn write_sets(
    file: &DataFile,
    tokenized: &Tokenized,
    inputs: &[(&Input, Role)],
    lengths: Lengths,
) -> Result<PathBuf> {
    let sentences = &tokenized.sentences;
    if let Some(max) = lengths.max.or(tokenized.max_length)
        && let Some(first) = sentences.iter().find(|sentence| sentence.ids.len() > max)
    {
        let count = sentences.iter().filter(|sentence| sentence.ids.len() > max).count();
        bail!(
            "{} has {} tokens, but at most {max} fit; {count} of {} sentences are too long",
            first.place, first.ids.len(), sentences.len();
            "shorten or split those lines, or set a greater length if the model takes one"
        );
    }
    let padded_length = |sentence: &Sentence| sentence.ids.len().max(lengths.min);
    let longest = sentences.iter().map(padded_length).max().unwrap_or(0);
    let has_one_length =
        lengths.is_batched || sentences.iter().all(|sentence| padded_length(sentence) == longest);
    let pads_left = tokenized.pads_left || lengths.are_prompts;
    let tokenized = &Tokenized { sentences: Vec::new(), pads_left, ..*tokenized };
    let write = |folder: &Path| -> Result<()> {
        if has_one_length {
            let set = tokenized.tensors(sentences, inputs, longest)?;
            return write_set(&set_folder(folder, 0), TensorRole::Input, &set);
        }
        for (index, sentence) in sentences.iter().enumerate() {
            let set =
                tokenized.tensors(&sentences[index..=index], inputs, padded_length(sentence))?;
            write_set(&set_folder(folder, index), TensorRole::Input, &set)?;
        }
        Ok(())
    };
    let key = Key::new("sentences")
        .field("tokens", &Digest::of_file(&file.path)?)
        .field("layout", &(inputs, &lengths));
    Ok(key.get_or_create("padded sentences", write)?.folder)
}

impl Tokenized {
    fn read(file: &DataFile) -> Result<Self> {
        Ok(serde_json::from_slice(&fs_err::read(&file.path)?)?)
    }

    fn pad_value(&self, role: Role) -> u32 {
        match role {
            Role::Ids => self.pad_id,
            Role::Types => self.pad_type_id,
            Role::Mask | Role::Positions => 0,
        }
    }

    /// Makes one tensor for each input, with a row of `length` tokens for each of `sentences`.
    fn tensors(
        &self,
        sentences: &[Sentence],
        inputs: &[(&Input, Role)],
        length: usize,
    ) -> Result<TensorSet> {
        let mut set = TensorSet::new();
        for &(input, role) in inputs {
            let mut shape = Shape(vec![1, 1]);
            shape.0[length_axis(input)] = length;
            let mut rows = Vec::new();
            for sentence in sentences {
                let values = self.row(sentence, role, length).into_iter().map(f64::from);
                if let Some(value) = values.clone().find(|&value| !input.dtype.holds(value)) {
                    bail!(
                        "`{input}` cannot hold {value}, from {}", sentence.place;
                        "name the model's own tokenizer with --tokenizer"
                    );
                }
                rows.push(Tensor::from_values(input.dtype, shape.clone(), values)?);
            }
            set.push((input.name.clone(), Tensor::joined(&rows, input.batch_axis)?));
        }
        Ok(set)
    }

    fn row(&self, sentence: &Sentence, role: Role, length: usize) -> Vec<u32> {
        let count = sentence.ids.len();
        let mut row = match role {
            Role::Ids => sentence.ids.clone(),
            Role::Mask => vec![1; count],
            Role::Types => sentence.type_ids.clone(),
            Role::Positions => (0..count as u32).collect(),
        };
        row.resize(count, 0);
        row.resize(length, self.pad_value(role));
        if self.pads_left {
            row.rotate_right(length - count);
        }
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_on_the_left_leaves_the_positions_starting_at_zero() {
        let tokenized = Tokenized { pad_id: 9, pads_left: true, ..Tokenized::default() };
        let sentence = Sentence { place: String::new(), ids: vec![5, 6], type_ids: Vec::new() };
        let rows = [Role::Ids, Role::Mask, Role::Types, Role::Positions]
            .map(|role| tokenized.row(&sentence, role, 3));
        assert_eq!(rows, [[9, 5, 6], [0, 1, 1], [0, 0, 0], [0, 0, 1]]);
    }
}
