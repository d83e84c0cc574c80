//! Refuses a generation that cannot fit its cache, the model's context or the memory, before anything runs.

use serde::Deserialize;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Decoder, InputSets, Job, Signature, Usage};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::{files, system};

use crate::onnx::Model;

const SHORTEN: &str = "shorten the prompt, or lower --tokens";

/// The part of the `config.json` of `transformers` that gives the context, under any of its names.
#[derive(Deserialize)]
struct Config {
    max_target_positions: Option<usize>,
    max_position_embeddings: Option<usize>,
    n_positions: Option<usize>,
}

/// `model` is `None` for a prebuilt engine.
pub fn check_fit(
    job: &Job,
    model: Option<&Model>,
    signature: &Signature,
    decoder: &Decoder,
    inputs: &InputSets,
) -> Result<()> {
    let shapes = &inputs.shapes;
    let longest = if inputs.varies && model.is_some() {
        &shapes.ranges[decoder.ids].max
    } else {
        &shapes.run[decoder.ids]
    };
    let prompt = longest[1];
    let tokens = decoder.tokens;
    let request = format!("a prompt of {prompt} tokens and {tokens} more");
    let cache_size = job.spec.settings.serving.cache_size;
    if let Some(size) = cache_size
        && prompt + tokens > size
    {
        bail!("{request} do not fit a cache of {size}"; "pass `--cache-size {}`, or {SHORTEN}", prompt + tokens);
    }
    // The last token is not fed back.
    if let Some((context, origin)) = context(model, signature, decoder)
        && prompt + tokens - 1 > context
    {
        bail!("{request} do not fit the model's context of {context}, from {origin}"; "{SHORTEN}");
    }
    if model.is_none() && !inputs.varies {
        for (&(input, _), axis) in decoder.cache.iter().zip(&decoder.growing_axes) {
            if let Some(most) = axis.map(|axis| shapes.ranges[input].max[axis])
                && prompt + tokens - 2 > most
            {
                bail!("{request} do not fit the engine, which takes a cache of at most {most}"; "{SHORTEN}");
            }
        }
    }

    let needed = least_bytes(model, signature, decoder, inputs, prompt, cache_size.unwrap_or(0));
    let (whose, available) = match &job.gpu {
        Some(gpu) => ("GPU", Some(gpu.memory_bytes.0)),
        None => ("machine", system::total_memory()),
    };
    if let Some(available) = available
        && needed > available as f64
    {
        bail!(
            "{request} need at least {}, but the {whose} has {}", Bytes(needed as u64), Bytes(available);
            "shorten the prompt, or lower --tokens, --batch or --cache-size"
        );
    }
    Ok(())
}

/// The most tokens that the model takes, with where that figure comes from.
fn context(
    model: Option<&Model>,
    signature: &Signature,
    decoder: &Decoder,
) -> Option<(usize, String)> {
    if let Some(Usage::Index(rows)) = decoder.positions.map(|input| signature.inputs[input].usage) {
        return Some((rows, "its table of positions".to_owned()));
    }
    let path = model?.path.with_file_name("config.json");
    let config: Config =
        serde_json::from_str(&files::read_text(&path, "the configuration").ok()?).ok()?;
    let context =
        config.max_target_positions.or(config.max_position_embeddings).or(config.n_positions)?;
    Some((context, format!("`{}`", files::near(&path))))
}

/// The larger of what the prompt's step and the last step must hold, besides the weights.
fn least_bytes(
    model: Option<&Model>,
    signature: &Signature,
    decoder: &Decoder,
    inputs: &InputSets,
    prompt: usize,
    cache_size: usize,
) -> f64 {
    let mut bytes_per_token = 0.0;
    let mut heads = 0.0_f64;
    for (&(input, _), axis) in decoder.cache.iter().zip(&decoder.growing_axes) {
        let Some(axis) = *axis else { continue };
        let shape = &inputs.shapes.run[input];
        let product = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
        let element = signature.inputs[input].dtype.size() as f64;
        bytes_per_token += product(&shape[..axis]) * product(&shape[axis + 1..]) * element;
        heads = heads.max(product(&shape[..axis]));
    }
    // A fused attention operator does not hold the score of every pair of tokens.
    let has_softmax =
        model.is_some_and(|model| model.nodes().iter().any(|node| node.op() == "Softmax"));
    let attention = if has_softmax { 4.0 * heads * (prompt as f64).powi(2) } else { 0.0 };
    let prompt_step = attention + bytes_per_token * prompt as f64;
    // A step has the cache both as an input and as an output.
    let last_step = 2.0 * bytes_per_token * (prompt + decoder.tokens).max(cache_size) as f64;
    prompt_step.max(last_step)
}
