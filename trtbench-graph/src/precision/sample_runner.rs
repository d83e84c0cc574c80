//! Runs a model on samples to look at its intermediate values.
//!
//! A decoder's sample is only a prompt. The tokens after it have other values, and in a merged
//! decoder they take another branch, so the runner generates them too.

use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::expose::load_exposing;
use crate::decoding::{Decoding, complete_prompt};
use crate::evaluator::{Evaluator, LoadGraph};
use crate::onnx::Model;

type NamedTensor = (String, Tensor);

/// Each prompt after the first is continued for at most this many steps, the prompt's included.
const STEPS_OF_LATER_PROMPTS: usize = 4;

/// A loaded model that gives some of its intermediate values.
pub struct SampleRunner<'a> {
    evaluate: Evaluator,
    /// How many of the evaluator's results were asked for. The decoder's outputs follow them.
    wanted: usize,
    decoding: Option<Decoding<'a>>,
    /// How many steps the next prompt gets.
    steps: usize,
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
        let outputs = decoding.iter().flat_map(|decoding| &decoding.signature.outputs);
        exposed.extend(outputs.filter(|name| !values.contains(name)).cloned());
        let evaluate = load_exposing(model, &exposed, scratch, cpu)?;
        let steps = decoding.map_or(1, |decoding| decoding.decoder.tokens);
        Ok(Self { evaluate, wanted: values.len(), decoding, steps })
    }

    /// Runs one sample, and calls `visit` with the values of each step.
    pub fn run(
        &mut self,
        mut inputs: TensorSet,
        visit: &mut dyn FnMut(&[NamedTensor]),
    ) -> Result<()> {
        let mut finished_steps = 0;
        let mut step = |inputs: &TensorSet| {
            let results = (self.evaluate)(inputs)?;
            visit(&results[..self.wanted]);
            finished_steps += 1;
            Ok(results)
        };
        let Some(decoding) = self.decoding else { return step(&inputs).map(drop) };
        complete_prompt(decoding.decoder, &mut inputs)?;
        let generated = decoding.generate(&mut step, &inputs, self.steps, None);
        self.steps = self.steps.min(STEPS_OF_LATER_PROMPTS);
        // A sample may fill the model's whole context. A branch that is then not seen stays in FP32.
        if finished_steps == 0 { generated.map(drop) } else { Ok(()) }
    }
}
