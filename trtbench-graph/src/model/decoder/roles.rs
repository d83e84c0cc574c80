//! Finds the role of each input and output of a decoder, by the names that exporters give them.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Decoder, Dim, Input, Signature};
use trtbench_protocol::spec::{LOGITS, Spec, Task};

use crate::model::dims::{dim_name, is_fixed};

/// The default number of tokens in the prompt, and the default number of tokens to generate.
pub const DEFAULT_TOKENS: usize = 32;
/// The names of the input that takes the tokens. A model that has both takes them in the first.
pub const IDS_NAMES: [&str; 2] = ["decoder_input_ids", "input_ids"];
/// The prefixes of the names of the KV cache's inputs.
const CACHE_INPUT_PREFIXES: [&str; 3] = ["past_key_values", "past_key_value", "past"];
/// The prefixes of the names of the KV cache's outputs.
const CACHE_OUTPUT_PREFIXES: [&str; 3] = ["present_key_values", "present_key_value", "present"];
const EXPORT_HELP: &str = "export the model with its KV cache, as \
    `optimum-cli export onnx --task text-generation-with-past` does";

/// Returns `None` unless the benchmark's task is generation.
pub fn recognise(signature: &Signature, spec: &Spec) -> Result<Option<Decoder>> {
    let serving = &spec.settings.serving;
    if spec.settings.accuracy.task != Some(Task::Generation) {
        let sizes = [serving.prompt, serving.tokens, serving.cache_size];
        if sizes.iter().any(Option::is_some) || serving.encoder.is_some() {
            bail!("--prompt, --tokens, --cache-size and --encoder are for a decoder"; "add --task generation");
        }
        return Ok(None);
    }
    let logits = signature.outputs.iter().position(|name| name == LOGITS);
    let (Some(ids), Some(logits)) = (find_input(signature, &IDS_NAMES, &[2])?, logits) else {
        bail!(
            "generation needs an input `input_ids[batch, tokens]` and an output `logits`, but the \
             model has the inputs {} and the outputs {}",
            quoted(&signature.inputs), quoted(&signature.outputs);
            "{EXPORT_HELP}"
        );
    };
    let mut decoder = Decoder {
        ids,
        mask: find_input(signature, &["decoder_attention_mask", "attention_mask"], &[2])?,
        positions: find_input(signature, &["decoder_position_ids", "position_ids"], &[2, 3])?,
        has_given_positions: false,
        cache_position: find_input(signature, &["cache_position"], &[1])?,
        token_types: find_input(signature, &["token_type_ids"], &[2])?,
        uses_cache: find_input(signature, &["use_cache_branch"], &[0, 1])?,
        cache: pair_cache_tensors(signature)?,
        growing_axes: Vec::new(),
        logits,
        tokens: serving.tokens.unwrap_or(DEFAULT_TOKENS),
        encoder: None,
        fixed_cache: None,
    };
    for &(input, _) in &decoder.cache {
        let axis = growing_axis(&signature.inputs[input], signature, &decoder, spec)?;
        decoder.growing_axes.push(axis);
    }
    Ok(Some(decoder))
}

/// The position of the input that has the earliest of `names`. Fails unless it has one of `ranks`.
fn find_input(signature: &Signature, names: &[&str], ranks: &[usize]) -> Result<Option<usize>> {
    let named = |name: &&str| signature.inputs.iter().position(|input| input.name == *name);
    let Some(position) = names.iter().find_map(named) else { return Ok(None) };
    let input = &signature.inputs[position];
    if !input.dims.as_ref().is_some_and(|dims| ranks.contains(&dims.len())) {
        bail!(
            "generation cannot feed `{input}`, which must have {} dimensions", ranks[0];
            "{EXPORT_HELP}"
        );
    }
    Ok(Some(position))
}

/// The inputs that follow the tokens from step to step.
pub fn token_inputs(decoder: &Decoder) -> impl Iterator<Item = usize> {
    let Decoder { ids, mask, positions, cache_position, token_types, .. } = *decoder;
    [Some(ids), mask, positions, cache_position, token_types].into_iter().flatten()
}

/// The inputs that keep their values in every step.
pub fn constant_inputs<'a>(
    signature: &'a Signature,
    decoder: &'a Decoder,
) -> impl Iterator<Item = &'a Input> {
    let has_role = |position: usize| {
        token_inputs(decoder).chain(decoder.uses_cache).any(|own| own == position)
            || decoder.cache.iter().any(|&(input, _)| input == position)
    };
    let inputs = signature.inputs.iter().enumerate();
    inputs.filter(move |&(position, _)| !has_role(position)).map(|(_, input)| input)
}

/// Whether an input belongs to the attention to an encoder's output.
pub fn is_for_cross_attention(name: &str) -> bool {
    name.contains("encoder") || name.contains("cross")
}

/// Pairs the position of each input of the KV cache with the position of the output that feeds it
/// in the next step. The names of such a pair are equal after their prefixes.
fn pair_cache_tensors(signature: &Signature) -> Result<Vec<(usize, usize)>> {
    let input_names = signature.inputs.iter().map(|input| &input.name);
    let inputs = positions_by_suffix(input_names, CACHE_INPUT_PREFIXES);
    let outputs = positions_by_suffix(signature.outputs.iter(), CACHE_OUTPUT_PREFIXES);
    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for (suffix, &input) in &inputs {
        match outputs.get(suffix) {
            Some(&output) => pairs.push((input, output)),
            None if is_for_cross_attention(suffix) => {}
            None => unpaired.push(&signature.inputs[input].name),
        }
    }
    for (suffix, &output) in &outputs {
        if !inputs.is_empty() && !inputs.contains_key(suffix) {
            unpaired.push(&signature.outputs[output]);
        }
    }
    if !unpaired.is_empty() {
        bail!(
            "the KV cache's inputs and outputs do not pair up: there is no counterpart for {}",
            quoted(unpaired.iter().take(4));
            "{EXPORT_HELP}"
        );
    }
    if pairs.is_empty() {
        bail!(
            "the model has no KV cache, since no input `past...` has an output `present...`";
            "{EXPORT_HELP}; of an encoder's decoders, name `decoder_model_merged.onnx`"
        );
    }
    Ok(pairs)
}

/// Finds the names that start with one of `prefixes`, and maps the rest of each to its position.
fn positions_by_suffix<'a>(
    names: impl Iterator<Item = &'a String>,
    prefixes: [&str; 3],
) -> BTreeMap<&'a str, usize> {
    let mut positions = BTreeMap::new();
    for (position, name) in names.enumerate() {
        if let Some(suffix) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) {
            positions.insert(suffix, position);
        }
    }
    positions
}

/// The axis of a cache that counts the tokens: the open one that nothing else gives a size.
fn growing_axis(
    input: &Input,
    signature: &Signature,
    decoder: &Decoder,
    spec: &Spec,
) -> Result<Option<usize>> {
    let Some(dims) = &input.dims else {
        bail!("the KV cache input `{input}` declares no dimensions"; "{EXPORT_HELP}");
    };
    let says_length = |axis: usize| {
        let name = dim_name(input, axis).unwrap_or_default().to_lowercase();
        ["past", "seq", "len"].iter().any(|word| name.contains(word))
    };
    let has_size = |axis: usize| {
        let Some(name) = dim_name(input, axis) else { return false };
        let mut shared =
            constant_inputs(signature, decoder).flat_map(|other| other.dims.iter().flatten());
        let is_own_length = says_length(axis) && !is_for_cross_attention(&input.name);
        !is_own_length
            && (spec.dims.contains_key(name) || shared.any(|dim| dim.name() == Some(name)))
    };
    let is_batch = |axis: usize| axis == input.batch_axis && !says_length(axis);
    let open: Vec<usize> = (0..dims.len())
        .filter(|&axis| !is_fixed(input, axis) && !is_batch(axis) && !has_size(axis))
        .collect();
    match open[..] {
        [] => Ok(None),
        [axis] => Ok(Some(axis)),
        // A stack of keys and values has its batch second.
        [batch, axis] if dims[batch] == Dim::Open && is_fixed(input, 0) => Ok(Some(axis)),
        _ => {
            let other = open.iter().rev().find(|&&axis| !says_length(axis));
            match other.and_then(|&axis| dim_name(input, axis)) {
                Some(name) => bail!(
                    "the dimension `{name}` of the KV cache input `{input}` has no size";
                    "give it the model's size, as in `--dim {name}=64`"
                ),
                None => bail!(
                    "the KV cache input `{input}` must have only one open dimension besides the batch";
                    "{EXPORT_HELP}"
                ),
            }
        }
    }
}
