//! The inputs that follow the tokens: the mask, the positions and the token types.

use std::iter::repeat;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Decoder;
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

/// Fits the mask, the positions and the token types of a first step to its tokens.
pub fn complete_prompt(decoder: &Decoder, prompt: &mut TensorSet) -> Result<()> {
    let ids_shape = prompt[decoder.ids].1.shape.clone();
    let length = ids_shape[1];
    for (input, value) in [(decoder.mask, 1.0), (decoder.token_types, 0.0)] {
        if let Some((_, tensor)) = input.map(|input| &mut prompt[input])
            && tensor.shape != ids_shape
        {
            *tensor = Tensor::from_values(tensor.dtype, ids_shape.clone(), repeat(value))?;
        }
    }

    let mask = match decoder.mask {
        Some(input) => prompt[input].1.to_f64(),
        None => vec![1.0; ids_shape.iter().product()],
    };
    let mut positions = Vec::new();
    for row in mask.chunks(length.max(1)) {
        if row.last() == Some(&0.0) {
            bail!(
                "the mask hides the last token of a prompt, so the decoder would continue the padding";
                "pad the prompts on the left"
            );
        }
        let mut shown = 0.0;
        for &is_shown in row {
            positions.push(shown);
            shown += f64::from(is_shown != 0.0);
        }
    }
    if let Some((_, tensor)) = decoder.positions.map(|input| &mut prompt[input]) {
        let leading = &tensor.shape[..tensor.shape.len().saturating_sub(2)];
        let shape = Shape([leading, &ids_shape].concat());
        if !decoder.has_given_positions || tensor.shape != shape {
            *tensor = Tensor::from_values(tensor.dtype, shape, positions.into_iter().cycle())?;
        }
    }
    if let Some((_, tensor)) = decoder.cache_position.map(|input| &mut prompt[input]) {
        let places = (0..length).map(|place| place as f64);
        *tensor = Tensor::from_values(tensor.dtype, Shape(vec![length]), places)?;
    }
    Ok(())
}

/// The inputs, other than the KV cache, that change for the step which reads the `count`-th generated
/// token of each row. They are given by their positions.
pub fn step_inputs(
    decoder: &Decoder,
    prompt: &TensorSet,
    count: usize,
    tokens: &[i64],
) -> Result<Vec<(usize, Tensor)>> {
    let mut inputs = Vec::new();
    let mut replace = |input: Option<usize>, row: &dyn Fn(usize, &[f64]) -> Vec<f64>| {
        if let Some(input) = input {
            inputs.push((input, map_rows(&prompt[input].1, row)?));
        }
        Result::<()>::Ok(())
    };
    let last = |values: &[f64]| values[values.len() - 1];
    replace(Some(decoder.ids), &|row, _| vec![tokens[row] as f64])?;
    replace(decoder.mask, &|_, values| [values, &vec![1.0; count]].concat())?;
    for input in [decoder.positions, decoder.cache_position] {
        replace(input, &|_, values| vec![last(values) + count as f64])?;
    }
    replace(decoder.token_types, &|_, values| vec![last(values)])?;
    if let Some(input) = decoder.uses_cache {
        let (_, flag) = &prompt[input];
        inputs.push((input, Tensor::from_values(flag.dtype, flag.shape.clone(), repeat(1.0))?));
    }
    Ok(inputs)
}

/// The prompt followed by the tokens of some steps, as a first step.
pub(super) fn lengthened(
    decoder: &Decoder,
    prompt: &TensorSet,
    steps: &[Vec<i64>],
) -> Result<TensorSet> {
    let mut longer = prompt.clone();
    let mut append = |input: Option<usize>, value: &dyn Fn(usize, usize, f64) -> f64| {
        if let Some(input) = input {
            longer[input].1 = map_rows(&prompt[input].1, &|row, values| {
                let more = (0..steps.len()).map(|step| value(row, step, values[values.len() - 1]));
                values.iter().copied().chain(more).collect()
            })?;
        }
        Result::<()>::Ok(())
    };
    append(Some(decoder.ids), &|row, step, _| steps[step][row] as f64)?;
    append(decoder.mask, &|_, _, _| 1.0)?;
    append(decoder.token_types, &|_, _, last| last)?;
    if decoder.has_given_positions {
        append(decoder.positions, &|_, step, last| last + 1.0 + step as f64)?;
    }
    complete_prompt(decoder, &mut longer)?;
    Ok(longer)
}

/// Replaces each row along a tensor's last axis. `replacement` is given the row's index and its values.
pub(super) fn map_rows(
    tensor: &Tensor,
    replacement: &dyn Fn(usize, &[f64]) -> Vec<f64>,
) -> Result<Tensor> {
    let mut shape = tensor.shape.clone();
    let Some(width @ 1..) = shape.0.pop() else { bail!("the prompt is empty") };
    let values = tensor.to_f64();
    let rows: Vec<Vec<f64>> =
        values.chunks(width).enumerate().map(|(index, row)| replacement(index, row)).collect();
    shape.0.push(rows.first().map_or(0, Vec::len));
    Tensor::from_values(tensor.dtype, shape, rows.concat())
}

/// The name of the decoder's input that an output of its encoder feeds.
pub fn encoder_output_feeds(output: &str) -> &str {
    match output {
        "last_hidden_state" | "encoder_last_hidden_state" | "hidden_states" => {
            "encoder_hidden_states"
        }
        same => same,
    }
}
