//! The record of one generation.

use std::time::Instant;

use trtbench_graph::decoding::{Tokens, last_logits, likeliest_token};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use crate::gpu::{Buffer, Timer};

/// What a generation is run for. Each would disturb the others.
#[derive(Clone, Copy)]
pub enum Watch<'a> {
    /// The time of each token as the host sees it.
    Host,
    /// The GPU's time for each token.
    Gpu(&'a Timer),
    /// The logits of each step, where the steps read these tokens.
    Logits(&'a Tokens),
}

pub struct Sequence {
    /// The host's time for each token, in nanoseconds.
    pub times: Vec<f64>,
    /// The GPU's time for each token after the first. It ends early if a step made the host wait.
    pub gpu_times: Vec<f64>,
    /// The tokens of the batch's first row.
    pub tokens: Vec<i64>,
    pub first_outputs: TensorSet,
    /// The logits of each step, as `[batch, 1, words]`.
    pub logits: Vec<Tensor>,
    token_began: Instant,
}

impl Sequence {
    /// Starts the clock of the first token.
    pub fn start() -> Self {
        Self {
            times: Vec::new(),
            gpu_times: Vec::new(),
            tokens: Vec::new(),
            first_outputs: TensorSet::new(),
            logits: Vec::new(),
            token_began: Instant::now(),
        }
    }

    /// Notes that the host has the next token.
    pub fn add_token(&mut self, token: i64) {
        let now = Instant::now();
        self.times.push((now - self.token_began).as_nanos() as f64);
        self.token_began = now;
        self.tokens.push(token);
    }

    /// Chooses the next token of each row from the logits of a step that has finished.
    pub fn choose(&mut self, logits: &Buffer, watch: Watch) -> Result<Vec<i64>> {
        let tokens = match watch {
            Watch::Logits(fed) => {
                self.logits.push(last_logits(&logits.read_now()?)?);
                fed.0[self.tokens.len()].clone()
            }
            Watch::Host | Watch::Gpu(_) => likeliest_tokens(logits)?,
        };
        self.add_token(tokens[0]);
        Ok(tokens)
    }

    /// Times a step behind the gate. Returns false if the step made the host wait, since the events have
    /// then timed the host too.
    pub fn time_on_gpu(
        &mut self,
        timer: &Timer,
        step: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let timing = timer.time(true, step)?;
        if timing.gated {
            self.gpu_times.push(timing.gpu.as_nanos() as f64);
        }
        Ok(timing.gated)
    }
}

/// Only the last position's logits are copied to the host.
fn likeliest_tokens(logits: &Buffer) -> Result<Vec<i64>> {
    let &[batch @ (1..), .., words @ (1..)] = logits.shape() else {
        bail!("`logits` has the shape {:?}, and not [batch, tokens, words]", logits.shape());
    };
    let count: usize = logits.shape().iter().product();
    (1..=batch)
        .map(|row| Ok(likeliest_token(&logits.read_part(row * count / batch, words)?)))
        .collect()
}
