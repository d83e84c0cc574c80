//! Recognises a decoder with a KV cache, as Optimum exports it, and sets the shapes of its inputs.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Decoder, Dim, Input, Signature};
use trtbench_protocol::spec::{Spec, Task};
use trtbench_protocol::tensor::Shape;

use super::dims::{ShapesByInput, is_fixed};

/// The default number of tokens in the prompt, and the default number of tokens to generate.
const DEFAULT_TOKENS: usize = 32;
/// The prefixes of the names of the KV cache's inputs.
const CACHE_INPUT_PREFIXES: [&str; 3] = ["past_key_values", "past_key_value", "past"];
/// The prefixes of the names of the KV cache's outputs.
const CACHE_OUTPUT_PREFIXES: [&str; 3] = ["present_key_values", "present_key_value", "present"];
const EXPORT_HELP: &str = "export the model with its KV cache, as \
    `optimum-cli export onnx --task text-generation-with-past` does";

/// Finds the role of each input and output of a decoder. Returns `None` unless the benchmark's task
/// is generation.
pub fn recognise(signature: &Signature, spec: &Spec) -> Result<Option<Decoder>> {
    let serving = &spec.settings.serving;
    if spec.settings.accuracy.task != Some(Task::Generation) {
        if serving.prompt.is_some() || serving.tokens.is_some() {
            bail!("--prompt and --tokens are for a decoder"; "add --task generation");
        }
        return Ok(None);
    }
    let ids = find_matrix_input(signature, &["input_ids", "decoder_input_ids"]);
    let logits = signature.outputs.iter().position(|name| name == "logits");
    let (Some(ids), Some(logits)) = (ids, logits) else {
        bail!(
            "generation needs an input `input_ids[batch, tokens]` and an output `logits`, but the \
             model has the inputs {} and the outputs {}",
            quoted(&signature.inputs), quoted(&signature.outputs);
            "{EXPORT_HELP}"
        );
    };
    Ok(Some(Decoder {
        ids,
        mask: find_matrix_input(signature, &["attention_mask", "decoder_attention_mask"]),
        positions: find_matrix_input(signature, &["position_ids"]),
        uses_cache: find_input(signature, &["use_cache_branch"]),
        cache: pair_cache_tensors(signature)?,
        logits,
        tokens: serving.tokens.unwrap_or(DEFAULT_TOKENS),
        encoder: None,
    }))
}

/// Returns the position of the first input that has one of `names`.
fn find_input(signature: &Signature, names: &[&str]) -> Option<usize> {
    signature.inputs.iter().position(|input| names.contains(&input.name.as_str()))
}

/// Returns the position of the first input that has one of `names`, if that input has two
/// dimensions.
fn find_matrix_input(signature: &Signature, names: &[&str]) -> Option<usize> {
    let position = find_input(signature, names)?;
    let rank = signature.inputs[position].dims.as_ref()?.len();
    (rank == 2).then_some(position)
}

/// Pairs the position of each input of the KV cache with the position of the output that feeds it
/// in the next step. The names of such a pair are equal after their prefixes.
fn pair_cache_tensors(signature: &Signature) -> Result<Vec<(usize, usize)>> {
    let input_names = signature.inputs.iter().map(|input| &input.name);
    let inputs = positions_by_suffix(input_names, CACHE_INPUT_PREFIXES);
    let outputs = positions_by_suffix(signature.outputs.iter(), CACHE_OUTPUT_PREFIXES);
    if inputs.is_empty() {
        bail!(
            "the model has no KV cache, since no input's name starts with `past`";
            "{EXPORT_HELP}"
        );
    }

    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for (suffix, &input) in &inputs {
        match outputs.get(suffix) {
            Some(&output) => pairs.push((input, output)),
            None => unpaired.push(&signature.inputs[input].name),
        }
    }
    for (suffix, &output) in &outputs {
        if !inputs.contains_key(suffix) {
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

/// Changes `spec` so that the input sets are the inputs of the first step, which reads the prompt,
/// and so that the engine's shape range covers every step of the generation.
pub fn configure_inputs(
    signature: &Signature,
    decoder: &Decoder,
    file_shapes: &ShapesByInput,
    spec: &mut Spec,
) -> Result<()> {
    let batch = *spec.batch.get_or_insert(1);
    let prompt = prompt_length(&signature.inputs[decoder.ids], file_shapes, spec);
    let step_shapes = |new_tokens, cached_tokens| {
        shapes_of_step(signature, decoder, batch, new_tokens, cached_tokens)
    };
    spec.shapes.extend(step_shapes(prompt, 0)?);
    if signature.profiles.is_empty() {
        let profile = &mut spec.settings.profile;
        profile.min = step_shapes(1, 0)?;
        profile.opt = step_shapes(1, prompt + decoder.tokens / 2)?;
        profile.max = step_shapes(prompt, prompt + decoder.tokens)?;
    }

    // A prompt that the user gave as a list of values is used for every row of the batch.
    let values = &mut spec.settings.inputs.values;
    if let Some(ids) = values.get_mut(&signature.inputs[decoder.ids].name)
        && ids.len() == prompt
    {
        *ids = ids.repeat(batch);
    }
    let mut set_default = |position: usize, default: Vec<f64>| {
        let name = &signature.inputs[position].name;
        if !file_shapes.contains_key(name) {
            values.entry(name.clone()).or_insert(default);
        }
    };
    if let Some(positions) = decoder.positions {
        let row: Vec<f64> = (0..prompt).map(|position| position as f64).collect();
        set_default(positions, row.repeat(batch));
    }
    if let Some(uses_cache) = decoder.uses_cache {
        set_default(uses_cache, vec![0.0]);
    }
    Ok(())
}

/// Returns the number of tokens in the prompt: from `--prompt`, or else from the file or the values
/// that the user gave for the token ids.
fn prompt_length(ids: &Input, file_shapes: &ShapesByInput, spec: &Spec) -> usize {
    let from_file = file_shapes.get(&ids.name).and_then(|shape| shape.get(1).copied());
    let from_values = spec.settings.inputs.values.get(&ids.name).map(Vec::len);
    spec.settings.serving.prompt.or(from_file).or(from_values).unwrap_or(DEFAULT_TOKENS)
}

/// Returns the shapes of the decoder's inputs for one step of the generation.
fn shapes_of_step(
    signature: &Signature,
    decoder: &Decoder,
    batch: usize,
    new_tokens: usize,
    cached_tokens: usize,
) -> Result<ShapesByInput> {
    let name = |position: usize| signature.inputs[position].name.clone();
    let mut shapes = ShapesByInput::new();
    shapes.insert(name(decoder.ids), Shape(vec![batch, new_tokens]));
    if let Some(positions) = decoder.positions {
        shapes.insert(name(positions), Shape(vec![batch, new_tokens]));
    }
    if let Some(mask) = decoder.mask {
        shapes.insert(name(mask), Shape(vec![batch, cached_tokens + new_tokens]));
    }
    for &(input, _) in &decoder.cache {
        shapes.insert(name(input), cache_shape(&signature.inputs[input], batch, cached_tokens)?);
    }
    Ok(shapes)
}

/// Returns the shape of one input of the KV cache. The input's last open dimension counts the
/// cached tokens. If the input has another open dimension, that dimension is the batch.
fn cache_shape(input: &Input, batch: usize, cached_tokens: usize) -> Result<Shape> {
    let dims = input.dims.as_deref().unwrap_or_default();
    let open_axes: Vec<usize> = (0..dims.len()).filter(|&axis| !is_fixed(input, axis)).collect();
    let token_axis = match open_axes[..] {
        [axis] | [_, axis] => axis,
        _ => bail!(
            "the KV cache input `{input}` must have an open length, and no other open dimension \
             except the batch";
            "{EXPORT_HELP}"
        ),
    };
    let sizes = dims.iter().enumerate().map(|(axis, dim)| match dim {
        Dim::Fixed(size) => *size,
        _ if axis == token_axis => cached_tokens,
        _ => batch,
    });
    Ok(Shape(sizes.collect()))
}
