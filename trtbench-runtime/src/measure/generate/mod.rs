//! Generates tokens greedily with a decoder, whose KV cache never leaves the device.

mod fixed;
mod growing;
mod sequence;
mod timing;

use trtbench_graph::decoding::{Decoding, Tokens, encoder_output_feeds};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{BuiltJob, FixedCache};
use trtbench_protocol::record::Generation;
use trtbench_protocol::spec::{LOGITS, LOGITS_OF_EACH_TOKEN};
use trtbench_protocol::stats::median;
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use self::fixed::FixedSteps;
use self::sequence::{Sequence, Watch};
use super::instance::Instance;

/// Two runs of one engine may rank tokens otherwise if they lie this close, as a share of the best token's
/// lead over the median.
const NEAR_TIE: f64 = 0.1;

/// The engines that a generation needs besides the decoder's own.
pub struct Generator {
    encoder: Option<Instance>,
    fixed: Option<FixedSteps>,
}

impl Generator {
    pub fn load(job: &BuiltJob) -> Result<Self> {
        let decoder = decoding(job)?.decoder;
        let encoder = decoder.encoder.as_deref().map(Instance::of_engine).transpose()?;
        let fixed = match &decoder.fixed_cache {
            None => None,
            Some(FixedCache { step: Some(step), size, .. }) => Some(FixedSteps::load(step, *size)?),
            Some(_) => {
                bail!("the step of the fixed cache has not been built"; "run `cargo trtbench`")
            }
        };
        Ok(Self { encoder, fixed })
    }

    /// The outputs of the prompt's step for one input set, and the logits of each token.
    pub fn outputs(
        &mut self,
        instance: &mut Instance,
        job: &BuiltJob,
        set: usize,
    ) -> Result<TensorSet> {
        let prompt = job.prepared.inputs.read(set)?;
        let fed = Tokens::to_feed(&job.prepared, decoding(job)?.decoder, set, &prompt)?;
        let sequence = self.generate(instance, job, set, &prompt, Watch::Logits(&fed))?;
        let mut outputs = sequence.first_outputs;
        outputs.push((LOGITS_OF_EACH_TOKEN.to_owned(), Tensor::joined(&sequence.logits, 1)?));
        Ok(outputs)
    }

    /// Times the generation from the job's prompts.
    pub fn time(&mut self, instance: &mut Instance, job: &BuiltJob) -> Result<Generation> {
        let step_stream = self.fixed.as_ref().map_or(&instance.stream, FixedSteps::stream).clone();
        let timed = timing::measure(
            job,
            decoding(job)?.decoder,
            step_stream,
            &mut |set, prompt, watch| self.generate(instance, job, set, prompt, watch),
        )?;
        self.check_choices(instance, job, &timed.tokens)?;
        Ok(Generation {
            cache_size: self.fixed.as_ref().map(|fixed| fixed.size),
            replayed: self.fixed.as_ref().is_some_and(FixedSteps::is_replayed),
            ..timed
        })
    }

    /// The accuracy check sees a generation that is fed its tokens. This shows that the timed one, which
    /// chooses them, follows the same logits.
    fn check_choices(
        &mut self,
        instance: &mut Instance,
        job: &BuiltJob,
        chosen: &[i64],
    ) -> Result<()> {
        if job.prepared.signature.traits_of(LOGITS).random {
            return Ok(());
        }
        let prompt = job.prepared.inputs.read(0)?;
        let mut fed = Tokens::to_feed(&job.prepared, decoding(job)?.decoder, 0, &prompt)?;
        for (step, &token) in fed.0.iter_mut().zip(chosen) {
            step[0] = token;
        }
        let checked = self.generate(instance, job, 0, &prompt, Watch::Logits(&fed))?;
        for (step, (logits, &token)) in checked.logits.iter().zip(chosen).enumerate() {
            let scores = logits.rows(0, 1)?.to_f64();
            let best = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            // The median is taken, since a model may mask words with the lowest number.
            let usual = median(scores.iter().copied()).unwrap_or(best);
            let least = best - NEAR_TIE * (best - usual);
            if scores.get(token as usize).is_none_or(|&score| score < least) {
                bail!(
                    "the timed generation chose {token} as token {}, which is not the likeliest by the engine's own logits", step + 1;
                    "try another backend or precision, or leave --cache-size out"
                );
            }
        }
        Ok(())
    }

    fn generate(
        &mut self,
        instance: &mut Instance,
        job: &BuiltJob,
        set: usize,
        prompt: &TensorSet,
        watch: Watch,
    ) -> Result<Sequence> {
        let decoding = decoding(job)?;
        let decoder = decoding.decoder;
        if let Some(fixed) = &mut self.fixed {
            fixed.prepare(decoding, prompt, watch)?;
        }
        let mut sequence = Sequence::start();
        write_inputs(instance, prompt)?;
        if let (Some(encoder), Some(encoder_job)) = (&mut self.encoder, &decoder.encoder) {
            // Most of what was just written only stands in for the encoder's outputs, so it is not timed.
            sequence = Sequence::start();
            let set = (job.prepared.inputs.skipped + set) % encoder_job.prepared.inputs.count;
            encode(encoder, set, instance)?;
        }
        instance.run().infer()?;
        instance.wait()?;
        if let Watch::Logits(_) = watch {
            sequence.first_outputs = instance.read_outputs()?;
        }
        let tokens = sequence.choose(&instance.outputs()[decoder.logits], watch)?;
        match &mut self.fixed {
            Some(fixed) => {
                fixed.continue_from(instance, decoding, prompt, &tokens, watch, &mut sequence)?
            }
            None => {
                growing::continue_from(instance, decoder, prompt, tokens, watch, &mut sequence)?
            }
        }
        Ok(sequence)
    }
}

fn decoding(job: &BuiltJob) -> Result<Decoding<'_>> {
    match Decoding::of(&job.prepared) {
        Some(decoding) => Ok(decoding),
        None => {
            bail!("`{}` cannot generate tokens, because its model is not a decoder", job.spec.id)
        }
    }
}

fn write_inputs(instance: &mut Instance, tensors: &TensorSet) -> Result<()> {
    let shapes: Vec<Shape> = tensors.iter().map(|(_, tensor)| tensor.shape.clone()).collect();
    instance.reshape(&shapes)?;
    for (input, (_, tensor)) in instance.inputs().iter().zip(tensors) {
        input.write_bytes(&tensor.data)?;
    }
    Ok(())
}

/// Runs the encoder on one of its input sets, and copies its outputs to the decoder's inputs.
fn encode(encoder: &mut Instance, set: usize, decoder: &Instance) -> Result<()> {
    encoder.upload_inputs(set)?;
    encoder.run().infer()?;
    encoder.wait()?;
    for output in encoder.outputs() {
        let fed = encoder_output_feeds(output.name());
        if let Some(input) = decoder.inputs().iter().find(|input| input.name() == fed) {
            input.copy_from(output)?;
        }
    }
    Ok(())
}
