//! Sets the shapes and values of a decoder's first step, and the range of shapes of all its steps.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Decoder, Dim, Input, Signature};
use trtbench_protocol::spec::{InputOptions, Spec};
use trtbench_protocol::tensor::Shape;

use super::roles::{DEFAULT_TOKENS, constant_inputs, is_for_cross_attention, token_inputs};
use crate::model::columns::Column;
use crate::model::dims::{ShapesByInput, dim_at, dim_name};

/// The inputs that say for how many of the last positions a model computes logits.
const LOGIT_COUNTS: [&str; 2] = ["num_logits_to_keep", "logits_to_keep"];

/// Changes `spec` so that the input sets are the inputs of the first step, and so that the engine's
/// range covers every step. `columns` are the inputs that have files.
pub fn configure_inputs(
    signature: &Signature,
    decoder: &Decoder,
    columns: &BTreeMap<String, Column>,
    spec: &mut Spec,
) -> Result<()> {
    let batch = *spec.batch.get_or_insert(1);
    let ids = &signature.inputs[decoder.ids];
    let [prompt, longest] = prompt_lengths(ids, columns.get(&ids.name), spec)?;
    let steps = StepShapes { signature, decoder, batch, dims: &spec.dims };
    let mut first_shapes = steps.of(prompt, 0)?;
    if signature.profiles.is_empty() {
        let profile = &mut spec.settings.profile;
        profile.min.extend(steps.of(1, 0)?);
        profile.opt.extend(steps.of(1, longest + decoder.tokens / 2)?);
        profile.max.extend(steps.of(longest, longest + decoder.tokens)?);
    }
    first_shapes.retain(|name, _| !columns.contains_key(name));
    spec.shapes.extend(first_shapes);

    let InputOptions { values, ranges, .. } = &mut spec.settings.inputs;
    for position in
        token_inputs(decoder).filter(|&position| Some(position) != decoder.cache_position)
    {
        // The values of one row serve every row of the batch.
        if let Some(row) = values.get_mut(&signature.inputs[position].name)
            && row.len() == prompt
        {
            *row = row.repeat(batch);
        }
    }
    if let Some(input) = decoder.positions.map(|position| &signature.inputs[position])
        && prompt > 1
        && values.get(&input.name).is_some_and(|values| values.len() == 1)
    {
        bail!("one value would give every token of the prompt the same position"; "leave `{}` out, since it follows the mask", input.name);
    }
    let mut set_default = |input: &Input, value: f64| {
        if !columns.contains_key(&input.name) && !ranges.contains_key(&input.name) {
            values.entry(input.name.clone()).or_insert(vec![value]);
        }
    };
    // The positions get their real values once the mask of each set is known.
    let Decoder { positions, cache_position, token_types, uses_cache, .. } = *decoder;
    let zeroed = [positions, cache_position, token_types, uses_cache].into_iter().flatten();
    for position in zeroed.chain(decoder.cache.iter().map(|&(input, _)| input)) {
        set_default(&signature.inputs[position], 0.0);
    }
    if let Some(mask) = decoder.mask {
        set_default(&signature.inputs[mask], 1.0);
    }
    for input in signature.inputs.iter().filter(|input| LOGIT_COUNTS.contains(&&*input.name)) {
        set_default(input, 1.0);
    }
    refuse_unknown_inputs(signature, decoder, columns, spec)
}

/// The number of tokens in the first prompt and in the longest.
fn prompt_lengths(ids: &Input, files: Option<&Column>, spec: &Spec) -> Result<[usize; 2]> {
    let length = |shape: &Shape| shape.last().copied();
    let first = files.and_then(|files| length(files.first_shape.as_ref()?));
    let longest = files.and_then(|files| length(&files.shape_range.as_ref()?[1]));
    let listed = spec.settings.inputs.values.get(&ids.name).map(Vec::len);
    let asked_for = spec.settings.serving.prompt;
    if let (Some(asked_for), Some(first)) = (asked_for, first)
        && [first, longest.unwrap_or(first)] != [asked_for; 2]
    {
        bail!("--prompt is {asked_for}, but the files of `{}` have another length", ids.name; "leave --prompt out");
    }
    let first = asked_for.or(first).or(listed).unwrap_or(DEFAULT_TOKENS);
    if first == 0 {
        bail!("the prompt is empty"; "give `{}` at least one token", ids.name);
    }
    Ok([first, longest.unwrap_or(first)])
}

/// Values that were made up once would be wrong for an input that should change with each token.
fn refuse_unknown_inputs(
    signature: &Signature,
    decoder: &Decoder,
    columns: &BTreeMap<String, Column>,
    spec: &Spec,
) -> Result<()> {
    let options = &spec.settings.inputs;
    let followers = [Some(decoder.ids), decoder.mask].into_iter().flatten();
    let token_dims: Vec<&str> =
        followers.filter_map(|position| dim_name(&signature.inputs[position], 1)).collect();
    for input in constant_inputs(signature, decoder) {
        let name = &input.name;
        let mut dim_names = input.dims.iter().flatten().filter_map(Dim::name);
        if dim_names.any(|dim| token_dims.contains(&dim)) {
            bail!(
                "generation cannot feed `{input}`, which has a value for each token and no known role";
                "export the model so that it computes that input from `input_ids` and `attention_mask`"
            );
        }
        let is_given = columns.contains_key(name)
            || options.values.contains_key(name)
            || options.ranges.contains_key(name);
        if is_given {
            continue;
        }
        if !is_for_cross_attention(name) {
            bail!(
                "generation does not know what to feed `{input}`";
                "if it is the same in every step, give it with `--value {name}=...` or `--input {name}=FILE`"
            );
        }
        let has_encoder = spec.settings.serving.encoder.is_some();
        let has_size = |axis: usize| {
            let dim = dim_at(input, axis);
            axis == input.batch_axis
                || matches!(dim, Some(Dim::Fixed(_)))
                || dim.and_then(Dim::name).is_some_and(|name| spec.dims.contains_key(name))
        };
        let is_sized = spec.shapes.contains_key(name)
            || (0..input.dims.as_ref().map_or(0, Vec::len)).all(has_size);
        if name == "encoder_hidden_states" && !has_encoder && !is_sized {
            bail!("the decoder takes the output of an encoder, in `{input}`"; "name that model with --encoder");
        }
        if has_encoder && !name.contains("mask") {
            bail!(
                "the encoder has no output for `{input}`";
                "name the decoder that computes it, which Optimum calls `decoder_model_merged.onnx`"
            );
        }
    }
    Ok(())
}

/// Works out the shapes of the inputs that change from step to step.
struct StepShapes<'a> {
    signature: &'a Signature,
    decoder: &'a Decoder,
    batch: usize,
    dims: &'a BTreeMap<String, usize>,
}

impl StepShapes<'_> {
    fn of(&self, new_tokens: usize, cached_tokens: usize) -> Result<ShapesByInput> {
        let decoder = self.decoder;
        let mut shapes = ShapesByInput::new();
        for position in token_inputs(decoder) {
            let input = &self.signature.inputs[position];
            let is_mask = Some(position) == decoder.mask;
            let length = if is_mask { cached_tokens + new_tokens } else { new_tokens };
            let sizes = match input.dims.as_deref().unwrap_or_default() {
                [_] => vec![length],
                [_, _] => vec![self.batch, length],
                _ => vec![self.position_axes(input)?, self.batch, length],
            };
            shapes.insert(input.name.clone(), Shape(sizes));
        }
        for (&(position, _), axis) in decoder.cache.iter().zip(&decoder.growing_axes) {
            let input = &self.signature.inputs[position];
            let Some(axis) = *axis else { continue };
            let rank = input.dims.as_ref().map_or(0, Vec::len);
            let mut shape =
                Shape((0..rank).map(|axis| self.size(input, axis).unwrap_or(self.batch)).collect());
            shape.0[axis] = cached_tokens;
            shapes.insert(input.name.clone(), shape);
        }
        Ok(shapes)
    }

    /// The size that the model or the user gives to a dimension.
    fn size(&self, input: &Input, axis: usize) -> Option<usize> {
        match dim_at(input, axis)? {
            Dim::Fixed(size) => Some(*size),
            Dim::Named(name) => self.dims.get(name).copied(),
            Dim::Open => None,
        }
    }

    /// The first size of position ids `[axes, batch, tokens]`. Text has the same position on each axis.
    fn position_axes(&self, positions: &Input) -> Result<usize> {
        let ids = &self.signature.inputs[self.decoder.ids];
        let has_batch_second = self.size(positions, 1) == self.size(ids, 0);
        match self.size(positions, 0) {
            Some(axes) if has_batch_second => Ok(axes),
            _ => bail!(
                "generation cannot feed `{positions}`, since it is not `[axes, batch, tokens]` with a known number of axes";
                "if its first dimension counts the axes, give that a size with --dim"
            ),
        }
    }
}
