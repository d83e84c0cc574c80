//! Generates tokens greedily with a decoder, whose cache never leaves the device.

use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::job::{BuiltJob, Decoder};
use trtbench_protocol::record::Generation;
use trtbench_protocol::stats::median;
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};

use super::Instance;
use crate::backend::{Binding, Engine};

/// After one that is not timed, it generates up to so many times, or for this long.
const REPEATS: (usize, Duration) = (15, Duration::from_secs(3));

struct Run {
    /// For each token, and of the first item of the batch.
    times: Vec<f64>,
    tokens: Vec<i64>,
}

pub fn generate(job: &BuiltJob) -> Result<Generation> {
    let decoder = job.prepared.decoder.as_ref().ok_or_else(|| error!("the model is no decoder"))?;
    let (mut instance, prompt) = (Instance::of_engine(job, false)?, job.prepared.inputs.read(0)?);
    let mut encoder =
        decoder.encoder.as_ref().map(|it| Instance::of_engine(it, false)).transpose()?;
    let mut again = || once(&mut instance, encoder.as_mut(), decoder, &prompt);
    let tokens = again()?.tokens;
    let (began, mut runs) = (Instant::now(), Vec::new());
    while runs.len() < REPEATS.0 && (runs.is_empty() || began.elapsed() < REPEATS.1) {
        runs.push(again()?);
    }
    let time = |at: usize| median(runs.iter().map(|run| run.times[at])).unwrap_or(0.0).round();
    let (token_ns, shape): (Vec<f64>, _) =
        ((1..decoder.tokens).map(time).collect(), &prompt[decoder.ids].1.shape);
    let tokens_per_second = (shape[0] * token_ns.len()) as f64 * 1e9 / token_ns.iter().sum::<f64>();
    Ok(Generation {
        prompt: shape[1],
        first_token_ns: time(0),
        total_ns: median(runs.iter().map(|run| run.times.iter().sum())).unwrap_or(0.0).round(),
        tokens_per_second,
        token_ns,
        tokens,
        same_tokens: None,
    })
}

/// Runs the encoder, and hands its outputs to the decoder.
fn encode(encoder: &mut Instance, decoder: &Instance) -> Result<()> {
    encoder.put(0)?;
    encoder.run().infer()?;
    encoder.wait()?;
    for output in encoder.engine.iter().flat_map(|it| it.outputs()) {
        let mut inputs = decoder.engine.iter().flat_map(|it| it.inputs());
        let input = inputs.find(|it| it.name() == output.name());
        input
            .ok_or_else(|| error!("the decoder has no input `{}`", output.name()))?
            .copy_from(output)?;
    }
    Ok(())
}

fn once(
    instance: &mut Instance,
    encoder: Option<&mut Instance>,
    decoder: &Decoder,
    prompt: &TensorSet,
) -> Result<Run> {
    let rows_of = |at: Option<usize>| -> Vec<Vec<f64>> {
        let tensor = at.map(|at| &prompt[at].1);
        tensor
            .map(|it| it.to_f64().chunks(it.shape[1].max(1)).map(<[f64]>::to_vec).collect())
            .unwrap_or_default()
    };
    let (mut mask, positions) = (rows_of(decoder.mask), rows_of(decoder.positions));
    let (mut run, mut began) = (Run { times: Vec::new(), tokens: Vec::new() }, Instant::now());
    instance.reshape(&Vec::from_iter(prompt.iter().map(|it| it.1.shape.clone())))?;
    instance.put(0)?;
    if let Some(encoder) = encoder {
        // So far it has mostly copied stand-ins for the encoder's outputs.
        instance.wait()?;
        began = Instant::now();
        encode(encoder, instance)?;
    }
    for step in 1..=decoder.tokens {
        instance
            .run()
            .infer()
            .context(format_args!("token {step} failed"))
            .or_help("the model's context may be too short; lower --prompt or --tokens")?;
        instance.wait()?;
        let engine = instance.engine.as_deref_mut().ok_or_else(|| error!("it has no engine"))?;
        let next = choose(engine, decoder)?;
        run.times.push(std::mem::replace(&mut began, Instant::now()).elapsed().as_nanos() as f64);
        run.tokens.push(next[0] as i64);
        if step == decoder.tokens {
            break;
        }
        mask.iter_mut().for_each(|row| row.push(1.0));
        let rows = next.len();
        let fed = [
            (Some(decoder.ids), Shape(vec![rows, 1]), next),
            (decoder.mask, Shape(vec![rows, mask.first().map_or(0, Vec::len)]), mask.concat()),
            (
                decoder.positions,
                Shape(vec![rows, 1]),
                positions.iter().map(|row| row[row.len() - 1] + step as f64).collect(),
            ),
            (
                decoder.uses_cache,
                decoder.uses_cache.map(|at| prompt[at].1.shape.clone()).unwrap_or_default(),
                vec![1.0],
            ),
        ];
        let mut bindings = Vec::from_iter(prompt.iter().map(|_| Binding::Same));
        // A merged decoder gives an empty tensor for a part of its cache that does not change.
        for &(input, output) in
            decoder.cache.iter().filter(|it| engine.outputs()[it.1].size_in_bytes() > 0)
        {
            bindings[input] = Binding::Output(output);
        }
        let fed = || fed.iter().filter_map(|(at, shape, values)| Some(((*at)?, shape, values)));
        fed().for_each(|(at, shape, _)| bindings[at] = Binding::Empty(shape.clone()));
        engine.rebind(&bindings)?;
        for (at, shape, values) in fed() {
            let input = &engine.inputs()[at];
            input.write_bytes(
                &Tensor::from_values(input.dtype(), shape.clone(), values.iter().copied())?.data,
            )?;
        }
    }
    Ok(run)
}

/// The likeliest next token of each item. Only the last position's scores are copied.
fn choose(engine: &dyn Engine, decoder: &Decoder) -> Result<Vec<f64>> {
    let logits = &engine.outputs()[decoder.logits];
    let (&[rows @ (1..), .., words @ (1..)], count) =
        (logits.shape(), logits.shape().iter().product::<usize>())
    else {
        bail!("`logits` has the shape {:?}, and not [batch, tokens, words]", logits.shape());
    };
    let best = |row: usize| {
        let scores = logits.read_part((row + 1) * count / rows, words)?;
        // This counts towards the token's time, and `values` takes six times as long.
        Ok(match scores.dtype {
            DType::Float32 => position_of_largest(scores.iter_floats().map(f64::from)),
            _ => position_of_largest(scores.values()),
        } as f64)
    };
    (0..rows).map(best).collect()
}

fn position_of_largest(scores: impl Iterator<Item = f64>) -> usize {
    let larger = |best: (usize, f64), it: (usize, f64)| if it.1 > best.1 { it } else { best };
    scores.enumerate().fold((0, f64::NEG_INFINITY), larger).0
}
