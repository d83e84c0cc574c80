//! Generates tokens greedily with a decoder, whose KV cache never leaves the device.

use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::job::{BuiltJob, Decoder};
use trtbench_protocol::record::Generation;
use trtbench_protocol::stats::median;
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};

use super::Instance;
use crate::backend::{Binding, Engine};

/// After one untimed generation, at most this many generations are timed.
const MAX_REPEATS: usize = 15;
/// No further generation starts after this time.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// The result of generating all tokens once.
#[derive(Default)]
struct Sequence {
    /// The time of each token, in nanoseconds.
    times: Vec<f64>,
    /// The tokens of the first item of the batch.
    tokens: Vec<i64>,
}

/// Generates the tokens several times, and returns the median time of each token.
pub fn generate(job: &BuiltJob) -> Result<Generation> {
    let Some(decoder) = &job.prepared.decoder else {
        bail!("`{}` cannot generate tokens, because its model is not a decoder", job.spec.id);
    };
    let mut instance = Instance::of_engine(job)?;
    let prompt = job.prepared.inputs.read(0)?;
    let mut encoder = decoder.encoder.as_deref().map(Instance::of_engine).transpose()?;

    let untimed = generate_once(&mut instance, encoder.as_mut(), decoder, &prompt)?;
    let began = Instant::now();
    let mut timed = Vec::new();
    while timed.len() < MAX_REPEATS && (timed.is_empty() || began.elapsed() < TIME_LIMIT) {
        timed.push(generate_once(&mut instance, encoder.as_mut(), decoder, &prompt)?);
    }

    let (_, prompt_ids) = &prompt[decoder.ids];
    let batch = prompt_ids.shape[0];
    let median_time = |token: usize| {
        median(timed.iter().map(|sequence| sequence.times[token])).unwrap_or(0.0).round()
    };
    let token_ns: Vec<f64> = (1..decoder.tokens).map(median_time).collect();
    let total_times = timed.iter().map(|sequence| sequence.times.iter().sum());
    Ok(Generation {
        prompt: prompt_ids.shape[1],
        first_token_ns: median_time(0),
        total_ns: median(total_times).unwrap_or(0.0).round(),
        tokens_per_second: (batch * token_ns.len()) as f64 * 1e9 / token_ns.iter().sum::<f64>(),
        token_ns,
        tokens: untimed.tokens,
        same_tokens: None,
    })
}

/// Runs the encoder, and copies its outputs to the decoder's inputs of the same names.
fn encode(encoder: &mut Instance, decoder: &Instance) -> Result<()> {
    encoder.upload_inputs(0)?;
    encoder.run().infer()?;
    encoder.wait()?;
    for output in encoder.outputs() {
        let Some(input) = decoder.inputs().iter().find(|input| input.name() == output.name())
        else {
            bail!("the decoder has no input `{}`", output.name());
        };
        input.copy_from(output)?;
    }
    Ok(())
}

/// Runs the prompt through the decoder, and then generates one token at a time.
fn generate_once(
    instance: &mut Instance,
    encoder: Option<&mut Instance>,
    decoder: &Decoder,
    prompt: &TensorSet,
) -> Result<Sequence> {
    let mut step_inputs = StepInputs::new(decoder, prompt);
    let mut sequence = Sequence::default();
    let mut token_began = Instant::now();
    let shapes: Vec<Shape> = prompt.iter().map(|(_, tensor)| tensor.shape.clone()).collect();
    instance.reshape(&shapes)?;
    instance.upload_inputs(0)?;
    if let Some(encoder) = encoder {
        // The upload above mostly copied placeholders for the encoder's outputs, so it is not timed.
        instance.wait()?;
        token_began = Instant::now();
        encode(encoder, instance)?;
    }
    for step in 1..=decoder.tokens {
        instance
            .run()
            .infer()
            .context(format_args!("token {step} failed"))
            .or_help("the model's context may be too short; lower --prompt or --tokens")?;
        instance.wait()?;
        let engine =
            instance.engine.as_deref_mut().ok_or_else(|| error!("the decoder has no engine"))?;
        let tokens = likeliest_tokens(engine, decoder)?;
        let next_token_began = Instant::now();
        sequence.times.push(token_began.elapsed().as_nanos() as f64);
        token_began = next_token_began;
        sequence.tokens.push(tokens[0] as i64);
        if step < decoder.tokens {
            step_inputs.bind(engine, tokens, step)?;
        }
    }
    Ok(sequence)
}

/// Computes the decoder's inputs for each step after the prompt.
struct StepInputs<'a> {
    decoder: &'a Decoder,
    prompt: &'a TensorSet,
    /// The attention mask of each batch item, which grows by one in each step.
    mask: Vec<Vec<f64>>,
    /// The position ids of each batch item's prompt.
    prompt_positions: Vec<Vec<f64>>,
}

/// New values that the host writes into one input.
struct InputUpdate {
    index: usize,
    shape: Shape,
    values: Vec<f64>,
}

impl<'a> StepInputs<'a> {
    fn new(decoder: &'a Decoder, prompt: &'a TensorSet) -> Self {
        let mask = rows_of(prompt, decoder.mask);
        let prompt_positions = rows_of(prompt, decoder.positions);
        Self { decoder, prompt, mask, prompt_positions }
    }

    /// Feeds the `tokens` that `step` generated, and its KV cache, back into the engine.
    fn bind(&mut self, engine: &mut dyn Engine, tokens: Vec<f64>, step: usize) -> Result<()> {
        for row in &mut self.mask {
            row.push(1.0);
        }
        let updates = self.updates(tokens, step);
        let mut bindings: Vec<Binding> = self.prompt.iter().map(|_| Binding::Same).collect();
        for &(input, output) in &self.decoder.cache {
            // A merged decoder gives an empty tensor for a part of its KV cache that does not change.
            if engine.outputs()[output].size_in_bytes() > 0 {
                bindings[input] = Binding::Output(output);
            }
        }
        for update in updates.iter().flatten() {
            bindings[update.index] = Binding::Empty(update.shape.clone());
        }
        engine.rebind(&bindings)?;
        for InputUpdate { index, shape, values } in updates.into_iter().flatten() {
            let input = &engine.inputs()[index];
            let tensor = Tensor::from_values(input.dtype(), shape, values.iter().copied())?;
            input.write_bytes(&tensor.data)?;
        }
        Ok(())
    }

    /// The new token ids, mask, position ids and cache flag, for those inputs that the decoder has.
    fn updates(&self, tokens: Vec<f64>, step: usize) -> [Option<InputUpdate>; 4] {
        let batch = tokens.len();
        let ids =
            InputUpdate { index: self.decoder.ids, shape: Shape(vec![batch, 1]), values: tokens };
        let mask = self.decoder.mask.map(|index| {
            let length = self.mask.first().map_or(0, Vec::len);
            InputUpdate { index, shape: Shape(vec![batch, length]), values: self.mask.concat() }
        });
        let positions = self.decoder.positions.map(|index| {
            let next = self.prompt_positions.iter().map(|row| row[row.len() - 1] + step as f64);
            InputUpdate { index, shape: Shape(vec![batch, 1]), values: next.collect() }
        });
        let uses_cache = self.decoder.uses_cache.map(|index| {
            let (_, flag) = &self.prompt[index];
            InputUpdate { index, shape: flag.shape.clone(), values: vec![1.0] }
        });
        [Some(ids), mask, positions, uses_cache]
    }
}

/// Splits one of the prompt's inputs into a row for each batch item. An absent input has no rows.
fn rows_of(prompt: &TensorSet, input: Option<usize>) -> Vec<Vec<f64>> {
    let Some(index) = input else { return Vec::new() };
    let (_, tensor) = &prompt[index];
    tensor.to_f64().chunks(tensor.shape[1].max(1)).map(<[f64]>::to_vec).collect()
}

/// The likeliest next token of each batch item. Only the last position's logits are copied to the
/// host.
fn likeliest_tokens(engine: &dyn Engine, decoder: &Decoder) -> Result<Vec<f64>> {
    let logits = &engine.outputs()[decoder.logits];
    let &[batch @ (1..), .., vocabulary @ (1..)] = logits.shape() else {
        bail!("`logits` has the shape {:?}, and not [batch, tokens, words]", logits.shape());
    };
    let logit_count: usize = logits.shape().iter().product();
    let mut tokens = Vec::with_capacity(batch);
    for item in 0..batch {
        let item_end = (item + 1) * logit_count / batch;
        let scores = logits.read_part(item_end, vocabulary)?;
        // The search counts towards the token's time, and `values` is six times slower than
        // `iter_floats`.
        let token = match scores.dtype {
            DType::Float32 => argmax(scores.iter_floats().map(f64::from)),
            _ => argmax(scores.values()),
        };
        tokens.push(token as f64);
    }
    Ok(tokens)
}

/// The index of the highest score. Of equal scores, the first wins.
fn argmax(scores: impl Iterator<Item = f64>) -> usize {
    let mut best_index = 0;
    let mut best_score = f64::NEG_INFINITY;
    for (index, score) in scores.enumerate() {
        if score > best_score {
            best_index = index;
            best_score = score;
        }
    }
    best_index
}
