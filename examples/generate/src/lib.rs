//! Generates greedily with `model.onnx` and `step.onnx`, which `tune --task generation` writes. It takes one
//! prompt, and a decoder whose caches are `[1, heads, tokens, head size]`, as Optimum exports them.

use std::borrow::Cow;

use ort::session::{Session, SessionInputValue};
use ort::value::{Tensor, TensorRef};
use ort::{Error, Result};

const CACHE_PREFIX: &str = "past_key_values";

/// The keys or the values of one layer.
struct Cache {
    /// What follows the prefix in its names, such as `.0.key`.
    suffix: String,
    shape: [usize; 4],
    values: Vec<f32>,
}

impl Cache {
    /// An empty cache for each such input of the step's model.
    fn all_of(step: &Session) -> Vec<Self> {
        let of_input = |input: &ort::value::Outlet| {
            let suffix = input.name().strip_prefix(CACHE_PREFIX)?.to_owned();
            let shape = <[i64; 4]>::try_from(&input.dtype().tensor_shape()?[..])
                .ok()?
                .map(|size| size as usize);
            Some(Self { suffix, shape, values: vec![0.0; shape.iter().product()] })
        };
        step.inputs().iter().filter_map(of_input).collect()
    }

    fn input_name(&self) -> String {
        format!("{CACHE_PREFIX}{}", self.suffix)
    }

    fn view(&self) -> Result<TensorRef<'_, f32>> {
        TensorRef::from_array_view((self.shape, &self.values[..]))
    }

    /// Stores `[1, heads, tokens, head size]` from `place` on.
    fn write(&mut self, place: usize, new: &[f32]) {
        let [_, heads, places, head_size] = self.shape;
        let rows = self.values.chunks_mut(places * head_size);
        for (row, new) in rows.zip(new.chunks(new.len() / heads)) {
            row[place * head_size..][..new.len()].copy_from_slice(new);
        }
    }
}

type Inputs<'a> = Vec<(Cow<'a, str>, SessionInputValue<'a>)>;

/// The inputs for `ids`, of which the first has the position `first`.
fn token_inputs<'a>(ids: &[i64], mask: Vec<i64>, first: usize) -> Result<Inputs<'a>> {
    let row = |values: Vec<i64>| Tensor::from_array(([1, values.len()], values));
    let positions = (first as i64..).take(ids.len()).collect();
    Ok(ort::inputs![
        "input_ids" => row(ids.to_vec())?,
        "attention_mask" => row(mask)?,
        "position_ids" => row(positions)?,
    ])
}

/// Runs the prompt, fills the caches, and returns the likeliest next token.
fn read_prompt(model: &mut Session, prompt: &[i64], caches: &mut [Cache]) -> Result<i64> {
    let mut inputs = token_inputs(prompt, vec![1; prompt.len()], 0)?;
    for cache in &*caches {
        let [batch, heads, _, head_size] = cache.shape;
        let empty = Tensor::<f32>::new(&Default::default(), [batch, heads, 0, head_size])?;
        inputs.push((cache.input_name().into(), empty.into()));
    }
    let outputs = model.run(inputs)?;
    for cache in caches {
        let (_, present) = outputs[format!("present{}", cache.suffix)].try_extract_tensor()?;
        cache.write(0, present);
    }
    let (shape, logits) = outputs["logits"].try_extract_tensor::<f32>()?;
    let last = &logits[logits.len() - shape[shape.len() - 1] as usize..];
    let best = (0..).zip(last).max_by(|left, right| left.1.total_cmp(right.1));
    Ok(best.map_or(0, |(token, _)| token))
}

/// The `count` tokens that follow `prompt`.
pub fn generate(
    model: &mut Session,
    step: &mut Session,
    prompt: &[i64],
    count: usize,
) -> Result<Vec<i64>> {
    let mut caches = Cache::all_of(step);
    let size = caches.first().map_or(0, |cache| cache.shape[2] + 1);
    if prompt.is_empty() || count == 0 || prompt.len() + count > size {
        return Err(Error::new(format!("the prompt and its tokens must fit a cache of {size}")));
    }
    let first_token = read_prompt(model, prompt, &mut caches)?;

    let mut tokens = vec![first_token];
    for place in prompt.len()..prompt.len() + count - 1 {
        // The mask shows the places in use, and the last one, where the model puts the new token.
        let mask = Vec::from_iter((0..size).map(|at| i64::from(at < place || at == size - 1)));
        let mut inputs = token_inputs(&tokens[tokens.len() - 1..], mask, place)?;
        for cache in &caches {
            inputs.push((cache.input_name().into(), cache.view()?.into()));
        }
        let outputs = step.run(inputs)?;
        tokens.push(outputs["next_token"].try_extract_tensor::<i64>()?.1[0]);
        for cache in &mut caches {
            let (_, new) = outputs[format!("new{}", cache.suffix)].try_extract_tensor()?;
            cache.write(place, new);
        }
    }
    Ok(tokens)
}
