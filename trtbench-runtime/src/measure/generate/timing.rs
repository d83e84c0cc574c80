//! Repeats a generation, and sums its times up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Generation;
use trtbench_protocol::stats::median;
use trtbench_protocol::tensor::TensorSet;

use super::sequence::{Sequence, Watch};
use crate::gpu::{Stream, Timer};

/// Of more prompts than this, the longest and an even sample of the others are timed.
const MOST_PROMPTS: usize = 16;
/// After one untimed round over the prompts, the host's clock gets at most this many rounds.
const MOST_ROUNDS: usize = 15;
/// The GPU's times hardly vary.
const MOST_GPU_ROUNDS: usize = 3;
/// No further round of either kind starts after this time.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// Generates from one input set.
type Generate<'a> = &'a mut dyn FnMut(usize, &TensorSet, Watch) -> Result<Sequence>;

/// `stream` is that of the steps after the prompt's.
pub fn measure(
    job: &BuiltJob,
    stream: Option<Rc<Stream>>,
    generate: Generate,
) -> Result<Generation> {
    let ids = job.prepared.decoder.as_ref().map_or(0, |decoder| decoder.ids);
    let prompts = timed_prompts(job, ids)?;
    let mut repeat = |watch: Watch, most: usize| {
        let began = Instant::now();
        let mut rounds = Vec::new();
        while rounds.len() < most && (rounds.is_empty() || began.elapsed() < TIME_LIMIT) {
            let round = prompts.iter().map(|(set, prompt)| generate(*set, prompt, watch));
            rounds.push(round.collect::<Result<Vec<Sequence>>>()?);
        }
        Result::<Vec<_>>::Ok(rounds)
    };
    let tokens = repeat(Watch::Host, 1)?.remove(0).remove(0).tokens;
    let rounds = repeat(Watch::Host, MOST_ROUNDS)?;
    let token_ns =
        Vec::from_iter((1..tokens.len()).map(|token| typical(&rounds, |run| run.times[token])));

    let mut gpu_token_ns = Vec::new();
    if let Some(stream) = stream {
        let rounds = repeat(Watch::Gpu(&Timer::new(stream)?), MOST_GPU_ROUNDS)?;
        if rounds.iter().flatten().all(|run| run.gpu_times.len() == token_ns.len()) {
            gpu_token_ns.extend(
                (0..token_ns.len()).map(|token| typical(&rounds, |run| run.gpu_times[token])),
            );
        }
    }

    let shapes = Vec::from_iter(prompts.iter().map(|(_, prompt)| &prompt[ids].1.shape));
    let batch = shapes[0][0];
    Ok(Generation {
        prompt: shapes.iter().map(|shape| shape[1]).sum::<usize>().div_ceil(shapes.len()),
        prompts: (shapes.len() > 1).then_some(shapes.len()),
        first_token_ns: typical(&rounds, |run| run.times[0]),
        total_ns: typical(&rounds, |run| run.times.iter().sum()),
        tokens_per_second: (batch * token_ns.len()) as f64 * 1e9 / token_ns.iter().sum::<f64>(),
        token_ns,
        gpu_token_ns,
        tokens,
        ..Generation::default()
    })
}

/// The input sets to time with their numbers, starting with the first set.
fn timed_prompts(job: &BuiltJob, ids: usize) -> Result<Vec<(usize, TensorSet)>> {
    let inputs = &job.prepared.inputs;
    let count = inputs.count.min(MOST_PROMPTS);
    let mut sets = Vec::from_iter((0..count).map(|place| place * inputs.count / count));
    if inputs.varies && count < inputs.count {
        let length = |set: &usize| inputs.read(*set).map_or(0, |prompt| prompt[ids].1.shape[1]);
        let longest = (0..inputs.count).max_by_key(length).unwrap_or(0);
        if !sets.contains(&longest) {
            sets[count - 1] = longest;
        }
    }
    sets.into_iter().map(|set| Ok((set, inputs.read(set)?))).collect()
}

/// The mean over the prompts of a figure's median over the rounds.
fn typical(rounds: &[Vec<Sequence>], figure: impl Fn(&Sequence) -> f64) -> f64 {
    let prompts = rounds[0].len();
    let of_prompt = |prompt: usize| median(rounds.iter().map(|round| figure(&round[prompt])));
    ((0..prompts).filter_map(of_prompt).sum::<f64>() / prompts as f64).round()
}
