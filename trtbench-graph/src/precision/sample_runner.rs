//! Runs a model on samples to look at its intermediate values.
//!
//! A decoder's sample is only a prompt. The tokens after it have other values, and in a merged
//! decoder they take another branch, so the runner generates them too.

use std::path::Path;

use serde::Serialize;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::{Decoder, Prepared, Signature};
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::expose::load_exposing;
use crate::evaluator::{Evaluator, LoadGraph};
use crate::onnx::Model;

type NamedTensor = (String, Tensor);

/// The roles of a decoder's inputs and outputs.
#[derive(Clone, Copy, Serialize)]
pub struct Decoding<'a> {
    decoder: &'a Decoder,
    #[serde(skip)]
    signature: &'a Signature,
}

/// A loaded model that gives some of its intermediate values.
pub struct SampleRunner<'a> {
    evaluate: Evaluator,
    /// How many of the evaluator's results were asked for. The decoder's outputs follow them.
    wanted: usize,
    decoding: Option<Decoding<'a>>,
    /// How many steps follow the next prompt.
    further_steps: usize,
}

impl<'a> SampleRunner<'a> {
    pub fn load(
        model: Model,
        values: &[String],
        decoding: Option<Decoding<'a>>,
        scratch: &Path,
        cpu: LoadGraph,
    ) -> Result<Self> {
        let mut exposed = values.to_vec();
        let mut further_steps = 0;
        if let Some(decoding) = decoding {
            let outputs = decoding.signature.outputs.iter();
            exposed.extend(outputs.filter(|name| !values.contains(name)).cloned());
            further_steps = decoding.decoder.tokens.saturating_sub(1).max(1);
        }
        let evaluate = load_exposing(model, &exposed, scratch, cpu)?;
        Ok(Self { evaluate, wanted: values.len(), decoding, further_steps })
    }

    /// Runs one sample, and calls `visit` with the values of each step.
    ///
    /// The first prompt is continued for as many tokens as the benchmark generates, and each later
    /// prompt for one token.
    pub fn run(
        &mut self,
        mut inputs: TensorSet,
        visit: &mut dyn FnMut(&[NamedTensor]),
    ) -> Result<()> {
        let mut results = (self.evaluate)(&inputs)?;
        visit(&results[..self.wanted]);
        let Some(decoding) = self.decoding else { return Ok(()) };
        for _ in 0..std::mem::replace(&mut self.further_steps, 1) {
            let step = decoding.advance(&mut inputs, &results);
            // A prompt may fill the model's whole context. The measured generation reports a step
            // that fails, and a branch that is not seen here stays in FP32.
            let Ok(next) = step.and_then(|()| (self.evaluate)(&inputs)) else { break };
            results = next;
            visit(&results[..self.wanted]);
        }
        Ok(())
    }
}

impl<'a> Decoding<'a> {
    /// Returns `None` unless the benchmark generates tokens.
    pub fn of(prepared: &'a Prepared) -> Option<Self> {
        Some(Self { decoder: prepared.decoder.as_ref()?, signature: &prepared.signature })
    }

    /// Turns the inputs of one step into those of the next, given the step's results.
    fn advance(self, inputs: &mut TensorSet, results: &TensorSet) -> Result<()> {
        let decoder = self.decoder;
        let output = |position: usize| {
            let wanted = &self.signature.outputs[position];
            let found = results.iter().find(|(name, _)| name == wanted);
            found.map(|(_, tensor)| tensor).ok_or_else(|| error!("`{wanted}` was not computed"))
        };
        for &(input, present) in &decoder.cache {
            // A merged decoder gives an empty tensor for a part of its KV cache that does not change.
            let present = output(present)?;
            if !present.data.is_empty() {
                inputs[input].1 = present.clone();
            }
        }

        let tokens = likeliest_tokens(output(decoder.logits)?);
        replace_rows(&mut inputs[decoder.ids].1, |row, _| {
            Vec::from_iter(tokens.get(row).copied())
        })?;
        if let Some(mask) = decoder.mask {
            replace_rows(&mut inputs[mask].1, |_, values| [values, &[1.0]].concat())?;
        }
        if let Some(positions) = decoder.positions {
            replace_rows(&mut inputs[positions].1, |_, values| {
                vec![values[values.len() - 1] + 1.0]
            })?;
        }
        if let Some(uses_cache) = decoder.uses_cache {
            let flag = &mut inputs[uses_cache].1;
            *flag = Tensor::from_values(flag.dtype, flag.shape.clone(), std::iter::repeat(1.0))?;
        }
        Ok(())
    }
}

/// Replaces each row of a matrix. `replacement` is given the row's index and its values.
fn replace_rows(
    matrix: &mut Tensor,
    replacement: impl Fn(usize, &[f64]) -> Vec<f64>,
) -> Result<()> {
    let width = matrix.shape.last().copied().unwrap_or(1).max(1);
    let mut rows = Vec::new();
    for (index, values) in matrix.to_f64().chunks(width).enumerate() {
        rows.push(replacement(index, values));
    }
    let shape = Shape(vec![rows.len(), rows.first().map_or(0, Vec::len)]);
    *matrix = Tensor::from_values(matrix.dtype, shape, rows.concat())?;
    Ok(())
}

/// The token with the highest score at the last position of each batch item.
fn likeliest_tokens(logits: &Tensor) -> Vec<f64> {
    let &[batch @ (1..), .., words] = logits.shape() else { return Vec::new() };
    let per_item = logits.values().len() / batch;
    let mut tokens = Vec::new();
    for item in 1..=batch {
        let scores = logits.values().skip((item * per_item).saturating_sub(words)).take(words);
        let best = scores.enumerate().max_by(|left, right| left.1.total_cmp(&right.1));
        tokens.extend(best.map(|(token, _)| token as f64));
    }
    tokens
}
