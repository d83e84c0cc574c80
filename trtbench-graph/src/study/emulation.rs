//! Runs a model on the CPU with any subset of its nodes in an emulated lower precision, and measures
//! the resulting errors.
//!
//! A subset is given as `lowered`: the positions of the switches that are on.

use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use trtbench_protocol::cache;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::PreparedJob;
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::study::StudyRequest;
use trtbench_protocol::tensor::{Tensor, TensorSet, distance};

use super::extra_outputs::OutputLayout;
use super::work::Work;
use crate::accuracy::{check_sets, error_between};
use crate::decoding::{Decoding, Tokens};
use crate::evaluator::{Evaluation, Evaluator, LoadGraph};
use crate::onnx::Model;
use crate::precision::conversion::Conversion;
use crate::precision::switches::{Switch, Switched, with_switches};
use crate::prepare::apply_rewrites;

/// Errors are measured on at most this many of the worst input sets.
const MOST_WORST_INPUTS: usize = 8;
/// Errors are measured on as many of the worst input sets as can run in this time, and on at least one.
const TIME_FOR_WORST_INPUTS: Duration = Duration::from_millis(100);

/// The effect of a node on a decoder is measured on at most this many steps, the prompt's included.
const RANKED_STEPS: usize = 4;

/// A loaded model that has a switch on each node of the lower precision.
pub struct Emulation<'a> {
    job: &'a PreparedJob,
    question: &'a StudyRequest,
    pub switches: Vec<Switch>,
    /// The FP32 model without switches.
    plain: Model,
    runner: Runner,
    layout: OutputLayout,
    /// The input sets with the largest errors, the worst first.
    worst_inputs: Vec<WorstInput>,
    /// The steps of a decoder on which errors are measured.
    ranked_steps: usize,
    scratch: TempDir,
}

/// What is needed to explain the errors after the emulation has been unloaded.
pub struct WorstCase {
    /// The FP32 model without switches.
    pub plain: Model,
    pub switches: Vec<Switch>,
    /// The input set with the largest error.
    pub inputs: TensorSet,
    pub is_fp8: bool,
    pub scratch: TempDir,
}

/// An input set on which the lower precision causes a large error.
struct WorstInput {
    /// The number of the input set.
    index: usize,
    inputs: TensorSet,
    /// The compared results with all switches off.
    fp32_results: TensorSet,
    error: f64,
}

/// Runs the loaded graph with some switches on.
struct Runner {
    evaluate: Evaluator,
    /// The name of the input that holds the state of all switches.
    switch_input: String,
    switch_count: usize,
}

impl Runner {
    fn run(&mut self, inputs: &TensorSet, lowered: &[usize]) -> Result<TensorSet> {
        let mut is_on = vec![false; self.switch_count];
        for &position in lowered {
            is_on[position] = true;
        }
        let mut inputs = inputs.clone();
        inputs.push((self.switch_input.clone(), Tensor::new(&[is_on.len()], &is_on)?));
        (self.evaluate)(&inputs)
    }
}

impl<'a> Emulation<'a> {
    pub fn load(job: &'a PreparedJob, question: &'a StudyRequest, cpu: LoadGraph) -> Result<Self> {
        let signature = &job.prepared.signature;
        if signature.outputs.iter().all(|name| signature.traits_of(name).is_mostly_noise()) {
            bail!(
                "every output of the model depends on random numbers, so the effect of a node cannot be measured";
                "export the model with its noise as an input"
            );
        }
        let mut prepared = job.prepared.clone();
        let source = Model::read(&prepared.source.path)?;
        let model = apply_rewrites(source, job, &mut prepared, cpu)?;
        let conversion = Conversion::find(&model, job, &prepared, cpu)?;
        let mut switched = with_switches(model, &conversion)?;
        let layout = OutputLayout::add_extra_outputs(&mut switched, signature)?;
        let Switched { plain, model, switches, input } = switched;

        let scratch = cache::temporary_folder(".study")?;
        let runner = Runner {
            evaluate: load_on_cpu(model, scratch.path(), cpu)?,
            switch_input: input,
            switch_count: switches.len(),
        };
        Ok(Self {
            job,
            question,
            switches,
            plain,
            runner,
            layout,
            worst_inputs: Vec::new(),
            ranked_steps: 1,
            scratch,
        })
    }

    /// The positions of all switches.
    pub fn all_switches(&self) -> Vec<usize> {
        (0..self.switches.len()).collect()
    }

    /// The labels of the nodes of some switches.
    pub fn labels(&self, positions: &[usize]) -> Vec<String> {
        positions.iter().map(|&position| self.switches[position].node.label().to_owned()).collect()
    }

    /// The share of the accuracy budget that is used with these nodes lowered, according to the
    /// ordinary accuracy check.
    pub fn budget_used(&mut self, lowered: &[usize]) -> Result<f64> {
        let folder = self.scratch.path().join("outputs");
        let sets = &self.question.sets;
        for &index in sets {
            let mut step = |inputs: &TensorSet| {
                Ok(self.layout.model_outputs(&self.runner.run(inputs, lowered)?).to_vec())
            };
            let outputs = Decoding::checked_outputs(&self.job.prepared, index, &mut step)?;
            write_set(&set_folder(&folder, index), TensorRole::Output, &outputs)?;
        }
        let accuracy = check_sets(self.job, &folder, sets)?;
        Ok(self.question.budget.used(&accuracy))
    }

    /// The results on which errors are measured. A decoder's include the logits of its first steps.
    fn compared_results(
        &mut self,
        index: usize,
        inputs: &TensorSet,
        lowered: &[usize],
    ) -> Result<TensorSet> {
        let prepared = &self.job.prepared;
        let mut step = |inputs: &TensorSet| {
            Ok(self.layout.compared(&self.runner.run(inputs, lowered)?).to_vec())
        };
        let Some(decoding) = Decoding::of(prepared) else { return step(inputs) };
        let fed = Tokens::to_feed(prepared, decoding.decoder, index, inputs)?;
        let generated = decoding.generate(&mut step, inputs, self.ranked_steps, Some(&fed))?;
        let further = generated.logits_of_each_token()?;
        Ok(generated.first.into_iter().chain([further]).collect())
    }

    /// How many steps of a decoder show the error of lowering these nodes: the first few, unless most of
    /// the error comes later.
    fn steps_that_show_error(&mut self, lowered: &[usize]) -> Result<usize> {
        let (Some(decoder), Some(&index)) =
            (&self.job.prepared.decoder, self.question.sets.first())
        else {
            return Ok(1);
        };
        let inputs = self.job.prepared.inputs.read(index)?;
        let few = decoder.tokens.min(RANKED_STEPS);
        let mut errors = Vec::new();
        for steps in [few, decoder.tokens] {
            self.ranked_steps = steps;
            let results = self.compared_results(index, &inputs, lowered)?;
            let fp32_results = self.compared_results(index, &inputs, &[])?;
            errors.push(error_between(self.job, &[(&results, &fp32_results)]));
        }
        Ok(if errors[1] > 2.0 * errors[0] { decoder.tokens } else { few })
    }

    /// Chooses the input sets on which lowering these nodes causes the largest errors. This method
    /// must be called before [`Self::output_error`], [`Self::intermediate_errors`] and [`Self::unload`].
    pub fn choose_worst_inputs(&mut self, lowered: &[usize]) -> Result<()> {
        self.ranked_steps = self.steps_that_show_error(lowered)?;
        let started = Instant::now();
        let mut worst = Vec::new();
        for &index in &self.question.sets {
            let inputs = self.job.prepared.inputs.read(index)?;
            let results = self.compared_results(index, &inputs, lowered)?;
            let fp32_results = self.compared_results(index, &inputs, &[])?;
            let error = error_between(self.job, &[(&results, &fp32_results)]);
            worst.push(WorstInput { index, inputs, fp32_results, error });
            worst.sort_by(|left, right| right.error.total_cmp(&left.error));
            worst.truncate(MOST_WORST_INPUTS);
        }
        let runs = 2 * self.question.sets.len() as u32;
        let time_per_run = started.elapsed() / runs;
        let affordable = TIME_FOR_WORST_INPUTS.div_duration_f64(time_per_run) as usize;
        worst.truncate(affordable.max(1));
        self.worst_inputs = worst;
        Ok(())
    }

    /// How far lowering these nodes moves the outputs from those of FP32, on the worst input sets.
    pub fn output_error(&mut self, lowered: &[usize]) -> Result<f64> {
        let mut all_results = Vec::new();
        for position in 0..self.worst_inputs.len() {
            let WorstInput { index, inputs, .. } = &self.worst_inputs[position];
            all_results.push(self.compared_results(*index, &inputs.clone(), lowered)?);
        }
        let mut pairs = Vec::new();
        for (results, worst) in all_results.iter().zip(&self.worst_inputs) {
            pairs.push((&results[..], &worst.fp32_results[..]));
        }
        Ok(error_between(self.job, &pairs))
    }

    /// The position of each sampled switch, with the relative error in the output of its node. The
    /// errors are measured on the worst input set.
    pub fn intermediate_errors(&mut self, lowered: &[usize]) -> Result<Vec<(usize, f64)>> {
        let worst = &self.worst_inputs[0];
        let results = self.runner.run(&worst.inputs, lowered)?;
        let samples = self.layout.samples(&results);
        let fp32_results = self.runner.run(&worst.inputs, &[])?;
        let fp32_samples = self.layout.samples(&fp32_results);
        let mut errors = Vec::new();
        for (index, &position) in self.layout.sampled_switches.iter().enumerate() {
            let error = distance(&vec![samples[index].clone()], &vec![fp32_samples[index].clone()]);
            errors.push((position, error));
        }
        Ok(errors)
    }

    /// Counts the model's multiply-adds for the first input set.
    pub fn work(&mut self) -> Result<Work> {
        let inputs = self.job.prepared.inputs.read(0)?;
        let results = self.runner.run(&inputs, &[])?;
        let counted = self.layout.multiply_adds(&results);
        Ok(Work::new(&self.plain, &self.switches, &counted, &self.job.spec.settings.conversion))
    }

    /// Frees the loaded graph, and keeps what is needed to explain the errors.
    pub fn unload(mut self) -> WorstCase {
        WorstCase {
            inputs: self.worst_inputs.swap_remove(0).inputs,
            is_fp8: self.job.precision() == Precision::Fp8,
            plain: self.plain,
            switches: self.switches,
            scratch: self.scratch,
        }
    }
}

fn load_on_cpu(model: Model, scratch: &Path, cpu: LoadGraph) -> Result<Evaluator> {
    let folder = tempfile::tempdir_in(scratch)?;
    let path = folder.path().join("emulation.onnx");
    model.write(&path, Some("emulation.data"))?;
    cpu(&path, Evaluation::Plain).context("the model must run on the CPU to be diagnosed or tuned")
}
