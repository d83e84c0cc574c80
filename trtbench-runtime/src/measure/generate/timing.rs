//! Repeats a generation, and sums its times up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{BuiltJob, Decoder};
use trtbench_protocol::record::{Generation, PromptTimes};
use trtbench_protocol::stats::median;
use trtbench_protocol::tensor::TensorSet;

use super::sequence::{Sequence, Watch};
use crate::gpu::{Stream, Timer};

/// After one untimed generation, the host's clock gets at most this many rounds over the prompts.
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
    decoder: &Decoder,
    stream: Option<Rc<Stream>>,
    generate: Generate,
) -> Result<Generation> {
    let ids = decoder.ids;
    let steps = decoder.tokens - 1;
    let prompts: Vec<TensorSet> = job.prepared.inputs.iter().collect::<Result<_>>()?;
    let tokens = generate(0, &prompts[0], Watch::Host)?.tokens;
    let mut repeat = |watch: Watch, most: usize| {
        let began = Instant::now();
        let mut rounds = Vec::new();
        while rounds.len() < most && (rounds.is_empty() || began.elapsed() < TIME_LIMIT) {
            let mut round = Vec::new();
            for (set, prompt) in prompts.iter().enumerate() {
                let run = generate(set, prompt, watch)?;
                if matches!(watch, Watch::Gpu(_)) && run.gpu_times.len() < steps {
                    // A step has blocked behind the gate, and each further try would wait for the watchdog.
                    return Ok(Vec::new());
                }
                round.push(run);
            }
            rounds.push(round);
        }
        Result::<Vec<_>>::Ok(rounds)
    };

    let rounds = repeat(Watch::Host, MOST_ROUNDS)?;
    let token_ns =
        Vec::from_iter((1..tokens.len()).map(|token| typical(&rounds, |run| run.times[token])));

    let mut gpu_token_ns = Vec::new();
    if let Some(stream) = stream {
        let rounds = repeat(Watch::Gpu(&Timer::new(stream)?), MOST_GPU_ROUNDS)?;
        if !rounds.is_empty() {
            gpu_token_ns.extend(
                (0..token_ns.len()).map(|token| typical(&rounds, |run| run.gpu_times[token])),
            );
        }
    }

    let shapes = Vec::from_iter(prompts.iter().map(|prompt| &prompt[ids].1.shape));
    let batch = shapes[0][0];
    Ok(Generation {
        prompt: shapes.iter().map(|shape| shape[1]).sum::<usize>().div_ceil(shapes.len()),
        prompts: if prompts.len() > 1 { times_of_prompts(&rounds) } else { Vec::new() },
        first_token_ns: typical(&rounds, |run| run.times[0]),
        total_ns: typical(&rounds, |run| run.times.iter().sum()),
        tokens_per_second: (batch * token_ns.len()) as f64 * 1e9 / token_ns.iter().sum::<f64>(),
        token_ns,
        gpu_token_ns,
        tokens,
        ..Generation::default()
    })
}

fn times_of_prompts(rounds: &[Vec<Sequence>]) -> Vec<PromptTimes> {
    let of_run = |run: &Sequence| PromptTimes {
        first_token_ns: run.times[0],
        later_tokens_ns: run.times[1..].iter().sum(),
    };
    let of_prompt = |prompt: usize| {
        rounds.iter().map(|round| of_run(&round[prompt])).reduce(PromptTimes::fastest)
    };
    (0..rounds[0].len()).filter_map(of_prompt).collect()
}

/// The mean over the prompts of a figure's median over the rounds.
fn typical(rounds: &[Vec<Sequence>], figure: impl Fn(&Sequence) -> f64) -> f64 {
    let prompts = rounds[0].len();
    let of_prompt = |prompt: usize| median(rounds.iter().map(|round| figure(&round[prompt])));
    ((0..prompts).filter_map(of_prompt).sum::<f64>() / prompts as f64).round()
}
