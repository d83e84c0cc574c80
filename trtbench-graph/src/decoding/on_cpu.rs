//! Generates tokens with a graph that is loaded on the CPU.

use trtbench_protocol::error::{Context, Result, error};
use trtbench_protocol::job::{Decoder, Prepared, Signature};
use trtbench_protocol::spec::{LOGITS, LOGITS_OF_EACH_TOKEN};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::feed::{lengthened, step_inputs};
use super::tokens::{Tokens, last_logits, likeliest_tokens};

/// Runs one step. The results must include the decoder's logits and KV cache.
pub type Evaluate<'a> = &'a mut dyn FnMut(&TensorSet) -> Result<TensorSet>;

/// A decoder's roles, with the names that they refer to.
#[derive(Clone, Copy)]
pub struct Decoding<'a> {
    pub decoder: &'a Decoder,
    pub signature: &'a Signature,
}

/// What a generation on the CPU gave.
pub struct Generated {
    /// The results of the prompt's step.
    pub first: TensorSet,
    /// The logits of each step, as `[batch, 1, words]`.
    pub logits: Vec<Tensor>,
    /// The likeliest tokens of each step.
    pub tokens: Tokens,
}

impl Generated {
    /// The further output that the accuracy check judges.
    pub fn logits_of_each_token(&self) -> Result<(String, Tensor)> {
        Ok((LOGITS_OF_EACH_TOKEN.to_owned(), Tensor::joined(&self.logits, 1)?))
    }
}

impl<'a> Decoding<'a> {
    /// Returns `None` unless the benchmark generates tokens.
    pub fn of(prepared: &'a Prepared) -> Option<Self> {
        Some(Self { decoder: prepared.decoder.as_ref()?, signature: &prepared.signature })
    }

    /// The outputs of one input set as the accuracy check sees them, for any model.
    pub fn checked_outputs(
        prepared: &Prepared,
        index: usize,
        evaluate: Evaluate,
    ) -> Result<TensorSet> {
        let inputs = prepared.inputs.read(index)?;
        let Some(decoding) = Decoding::of(prepared) else { return evaluate(&inputs) };
        let fed = Tokens::to_feed(prepared, decoding.decoder, index, &inputs)?;
        let generated =
            decoding.generate(evaluate, &inputs, decoding.decoder.tokens, Some(&fed))?;
        let further = generated.logits_of_each_token()?;
        Ok(generated.first.into_iter().chain([further]).collect())
    }

    /// Runs `steps` steps, of which the first reads the prompt. Each later step reads the tokens of `fed`,
    /// or else the likeliest ones.
    pub fn generate(
        self,
        evaluate: Evaluate,
        prompt: &TensorSet,
        steps: usize,
        fed: Option<&Tokens>,
    ) -> Result<Generated> {
        let mut inputs = prompt.clone();
        let mut results = evaluate(&inputs)?;
        let mut generated =
            Generated { first: results.clone(), logits: Vec::new(), tokens: Tokens::default() };
        for count in 1..=steps {
            let logits = last_logits(result_named(&results, LOGITS)?)?;
            generated.tokens.0.push(likeliest_tokens(&logits)?);
            generated.logits.push(logits);
            if count == steps {
                break;
            }
            for &(input, output) in &self.decoder.cache {
                let name = self.signature.outputs.get(output).map_or("present", String::as_str);
                let present = result_named(&results, name)?;
                // A merged decoder gives an empty tensor for a part of its KV cache that does not change.
                if !present.data.is_empty() {
                    inputs[input].1 = present.clone();
                }
            }
            let tokens = &fed.unwrap_or(&generated.tokens).0[count - 1];
            for (input, tensor) in step_inputs(self.decoder, prompt, count, tokens)? {
                inputs[input].1 = tensor;
            }
            results = evaluate(&inputs)
                .context(format_args!("token {} failed", count + 1))
                .or_help("the model's context may be too short; lower --prompt or --tokens")?;
        }
        Ok(generated)
    }

    /// For the second step of a generation and for the last, a first step that reads all the same tokens
    /// at once, with the logits that the cached step gave.
    pub fn whole_sequences<'g>(
        self,
        prompt: &TensorSet,
        generated: &'g Generated,
    ) -> Result<Vec<(TensorSet, &'g Tensor)>> {
        let mut sequences = Vec::new();
        for step in [1, generated.logits.len() - 1] {
            let inputs = lengthened(self.decoder, prompt, &generated.tokens.0[..step])?;
            sequences.push((inputs, &generated.logits[step]));
        }
        Ok(sequences)
    }
}

pub(super) fn result_named<'a>(results: &'a TensorSet, wanted: &str) -> Result<&'a Tensor> {
    let found = results.iter().find(|(name, _)| name == wanted);
    found.map(|(_, tensor)| tensor).ok_or_else(|| error!("`{wanted}` was not computed"))
}
