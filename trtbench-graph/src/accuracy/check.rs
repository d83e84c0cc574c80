//! Runs the accuracy check of one benchmark: chooses each output's tolerance, compares the outputs
//! with the reference, and computes the task's metrics.

use std::path::Path;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Inference, Job, NamedModel, Prepared, PreparedJob};
use trtbench_protocol::record::{Accuracy, Agreement, OutputAccuracy, random_allowance};
use trtbench_protocol::spec::{Judge, MASK_INPUT, Precision, model_output};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::feed_check::hold_against_whole_sequence;
use super::judge::{Comparer, Criteria};
use super::padding::without_padding;
use super::reference_model::in_common_type;
use super::tasks::{TaskResult, TaskScoring};
use super::{NamedTensor, RANDOM_MODEL, reference};

/// The default tolerance for an output of a model that is already quantised. Two correct runs of
/// such a model differ by much of what quantising costs it, since one value that rounds the other
/// way changes all later values.
const QUANTISED_TOLERANCE: f64 = 0.25;
/// A default tolerance is at least this many times the output's rounding noise, because a single
/// extra run measures that noise only roughly.
const NOISE_MARGIN: f64 = 4.0;
/// A wider tolerance would pass nearly anything, so an output that needs one counts as random.
const MAX_DEFAULT_TOLERANCE: f64 = 0.5;

/// The tolerance for a precision: the usual error of a sound conversion, with room to spare.
pub fn default_tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::Fp32 => 1e-4,
        Precision::Native | Precision::Tf32 => 1e-2,
        Precision::Fp16 => 2e-2,
        Precision::Bf16 => 5e-2,
        Precision::Int8 => 0.10,
        Precision::Fp8 => 0.15,
    }
}

/// The tolerance that the user set for this output, or else for all outputs.
fn user_tolerance(job: &Job, output: &str) -> Option<f64> {
    let tolerances = &job.spec.settings.accuracy.tolerances;
    tolerances.get(model_output(output)).or(tolerances.get("")).copied()
}

fn reference_model(job: &PreparedJob) -> Option<&NamedModel> {
    job.prepared.reference.as_ref()?.model.as_ref()
}

/// The default tolerance of the job's precision. Against another model, it is that of the coarsest
/// precision that the job runs in or that either file is stored in.
fn precision_tolerance(job: &PreparedJob) -> f64 {
    let stored = reference_model(job).into_iter().flat_map(|model| &model.precisions);
    let of_file = |&precision: &Precision| {
        if precision.is_quantised() { QUANTISED_TOLERANCE } else { default_tolerance(precision) }
    };
    stored.map(of_file).fold(default_tolerance(job.promised_precision()), f64::max)
}

/// The output's rounding noise, if it is too large for the precision's default tolerance. In a random
/// output, rounding cannot be told from the random numbers.
fn excess_noise(job: &PreparedJob, output: &str) -> Option<f64> {
    let noise = *job.prepared.reference.as_ref()?.noise.get(model_output(output))?;
    let is_excessive = NOISE_MARGIN * noise > precision_tolerance(job);
    (is_excessive && !job.prepared.signature.traits_of(output).random).then_some(noise)
}

/// Whether rounding moves the output so far that no default tolerance can allow for it.
fn is_too_noisy(job: &PreparedJob, output: &str) -> bool {
    excess_noise(job, output).is_some_and(|noise| NOISE_MARGIN * noise > MAX_DEFAULT_TOLERANCE)
}

/// Says how one of a job's outputs is judged, and with what tolerance.
pub(super) fn criteria(job: &PreparedJob, output: &str) -> Criteria {
    let mut traits = job.prepared.signature.traits_of(output);
    // A fault may be in the last layer, so the reference model says what that should be.
    if let Some(&head) =
        reference_model(job).and_then(|model| model.heads.get(model_output(output)))
    {
        traits.head = Some(head);
    }
    let for_rounding = if traits.quantised {
        QUANTISED_TOLERANCE
    } else if let Some(noise) = excess_noise(job, output) {
        (NOISE_MARGIN * noise).min(MAX_DEFAULT_TOLERANCE)
    } else {
        precision_tolerance(job)
    };
    let for_randomness = traits.run_to_run.map_or(0.0, random_allowance);
    Criteria {
        name: output.to_owned(),
        tolerance: user_tolerance(job, output).unwrap_or(for_rounding + for_randomness),
        judge: job.spec.settings.accuracy.judge_of(output),
        // The runs' difference was measured with no rounding excused, and is applied in the same way.
        excuses_rounding: traits.run_to_run.is_none(),
        traits,
    }
}

/// Whether the job's model or its reference model is quantised, or the job quantises it.
fn involves_quantising(job: &PreparedJob) -> bool {
    let signature = &job.prepared.signature;
    let mut stored = reference_model(job).into_iter().flat_map(|model| &model.precisions);
    job.precision().is_quantised()
        || stored.any(|precision| precision.is_quantised())
        || signature.outputs.iter().any(|name| signature.traits_of(name).quantised)
}

/// The outputs that are too random or too noisy for their default tolerance to stop a wrong engine.
pub fn unguarded_outputs(job: &PreparedJob) -> Vec<&String> {
    let signature = &job.prepared.signature;
    let is_unguarded = |name: &&String| {
        (signature.traits_of(name).is_mostly_noise() || is_too_noisy(job, name))
            && user_tolerance(job, name).is_none()
            && job.spec.settings.accuracy.judge_of(name) != Some(Judge::Ignore)
    };
    signature.outputs.iter().filter(is_unguarded).collect()
}

/// The accuracy check of one benchmark. A large validation set is added in parts, in order.
pub struct Check<'a> {
    job: &'a PreparedJob,
    prepared: &'a Prepared,
    /// The comparer is created on the first input set, which shows which outputs have a reference.
    comparer: Option<Comparer>,
    scoring: Option<TaskScoring>,
    /// For a decoder, the largest error of its reference's cached steps in any part.
    cache_error: f64,
}

impl<'a> Check<'a> {
    pub fn new(job: &'a PreparedJob) -> Result<Self> {
        let prepared = &job.prepared;
        let mut scoring = TaskScoring::new(job, prepared)?;
        // Most of a detector's boxes are empty, and quantising moves those far. Only the scores show which
        // boxes matter.
        if scoring.is_none()
            && involves_quantising(job)
            && !job.spec.settings.inputs.files.is_empty()
        {
            scoring = Some(TaskScoring::guess_detection(job, prepared)?);
        }
        Ok(Self { job, prepared, comparer: None, scoring, cache_error: 0.0 })
    }

    /// Adds one part of the validation set. `folder` holds the engine's outputs for that part.
    pub fn add(&mut self, part: &Prepared, folder: &Path) -> Result<()> {
        self.add_sets(part, folder, |_| true)
    }

    fn add_sets(
        &mut self,
        part: &Prepared,
        folder: &Path,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let cache_error = part.reference.as_ref().and_then(|reference| reference.cache_error);
        self.cache_error = self.cache_error.max(cache_error.unwrap_or(0.0));
        for (index, inference) in Inference::all(part, folder)?.enumerate() {
            if !is_wanted(index) {
                if let Some(scoring) = &mut self.scoring {
                    scoring.skip_batch();
                }
                continue;
            }
            let inference = inference?;
            self.compare(part, index, &inference)?;
            if let Some(scoring) = &mut self.scoring {
                let has_metrics = scoring.add(&inference)?;
                if !has_metrics {
                    self.scoring = None;
                }
            }
        }
        Ok(())
    }

    /// Compares the outputs for the input set at `index` with their references.
    fn compare(&mut self, part: &Prepared, index: usize, inference: &Inference) -> Result<()> {
        let mut tensors = Vec::new();
        for (name, expected) in &inference.references {
            tensors.push((inference.output(name)?, expected));
        }
        let mut widened = Vec::new();
        if reference_model(self.job).is_some() {
            widened.extend(tensors.iter().map(|(found, expected)| in_common_type(found, expected)));
        }
        replace_pairs(&mut tensors, &widened);
        let mut unpadded = Vec::new();
        if let Ok(mask) = inference.input(MASK_INPUT) {
            for ((name, _), (found, expected)) in inference.references.iter().zip(&tensors) {
                let traits = part.signature.traits_of(name);
                unpadded.push(without_padding(name, &traits, found, expected, mask));
            }
        }
        replace_pairs(&mut tensors, &unpadded);
        let scores = reference::choice_scores(part, index)?;
        let mut comparer = self.comparer.take().unwrap_or_else(|| {
            let all_criteria =
                inference.references.iter().map(|(name, _)| criteria(self.job, name));
            Comparer::new(all_criteria, part.inputs.shapes.batch)
        });
        comparer.add(&tensors, &scores);
        self.comparer = Some(comparer);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Accuracy> {
        let mut outputs = self.comparer.take().map(Comparer::finish).unwrap_or_default();
        for output in &mut outputs {
            self.explain_tolerance(output);
            hold_against_whole_sequence(self.job, self.prepared, self.cache_error, output);
        }

        let mut not_meaningful = self.prepared.not_meaningful.clone();
        let all_random =
            outputs.iter().all(|output| output.has_unbounded_noise() && output.noise.is_none());
        if not_meaningful.is_none() && all_random {
            not_meaningful = Some(RANDOM_MODEL.to_owned());
        }

        let reference_model = reference_model(self.job).map(|model| model.name.clone());
        let mut task = TaskResult::default();
        if let Some(scoring) = self.scoring {
            // Noise that is no larger than the precision's rounding explains no collapse.
            let rounding = default_tolerance(self.job.precision());
            let is_random = outputs.iter().any(|output| {
                scoring.reads(&output.name)
                    && output.random
                    && output.run_to_run.is_none_or(|difference| difference > rounding)
            });
            task = scoring.finish();
            if is_random || not_meaningful.is_some() {
                task.collapsed = None;
            }
        }

        let reference = self.prepared.reference.as_ref();
        // Only a reference that was computed from the benchmark's own model has scores.
        let runs_reference = self.job.spec.backend == Some(Backend::OrtCpu)
            && self.prepared.graph.digest == self.prepared.source.digest
            && reference.is_some_and(|found| found.scores.is_some() && !found.independent);
        Ok(Accuracy {
            runs_reference,
            reference: reference.map(|reference| reference.label.clone()).unwrap_or_default(),
            independent_reference: reference.is_some_and(|reference| reference.independent),
            reference_model,
            own_metrics: None,
            collapsed: task.collapsed,
            generated_inputs: self.prepared.inputs.generated.clone(),
            not_meaningful,
            metrics: task.metrics,
            outputs,
        })
    }

    /// Records what decided an output's tolerance, and whether the output is random.
    fn explain_tolerance(&self, output: &mut OutputAccuracy) {
        let traits = self.prepared.signature.traits_of(&output.name);
        output.noise = excess_noise(self.job, &output.name);
        output.random = traits.random || is_too_noisy(self.job, &output.name);
        output.run_to_run = traits.run_to_run;
        output.own_tolerance = user_tolerance(self.job, &output.name).is_some();
        if traits.quantised
            && let Some(judged_as) = &mut output.judged_as
        {
            judged_as.push_str(", of a quantised model");
        }
    }
}

/// Puts each replacement that there is in the place of its pair.
fn replace_pairs<'a>(
    pairs: &mut [(&'a Tensor, &'a Tensor)],
    replacements: &'a [Option<(Tensor, Tensor)>],
) {
    for (pair, replacement) in pairs.iter_mut().zip(replacements) {
        if let Some((found, expected)) = replacement {
            *pair = (found, expected);
        }
    }
}

/// Compares the output sets in `folder` with the job's reference.
pub fn check(job: &PreparedJob, folder: &Path) -> Result<Accuracy> {
    let mut check = Check::new(job)?;
    check.add(&job.prepared, folder)?;
    check.finish()
}

/// Compares the output sets in `folder` that have these indices with the job's reference.
pub fn check_sets(job: &PreparedJob, folder: &Path, sets: &[usize]) -> Result<Accuracy> {
    let mut check = Check::new(job)?;
    check.add_sets(&job.prepared, folder, |index| sets.contains(&index))?;
    check.finish()
}

/// Returns the smallest tolerance at which the found tensors pass, or infinity if there is none.
///
/// `sets` holds the found and the expected tensors of each input set. An intermediate tensor is
/// judged by its relative L2 error alone, and what randomness explains does not count.
pub fn error_between(job: &PreparedJob, sets: &[(&[NamedTensor], &[NamedTensor])]) -> f64 {
    let Some((_, first_expected)) = sets.first() else { return 0.0 };
    let signature = &job.prepared.signature;
    let criteria = first_expected.iter().map(|(name, _)| {
        let mut criteria = criteria(job, name);
        if !signature.outputs.iter().any(|output| output == model_output(name)) {
            criteria.judge = Some(Judge::Whole);
        }
        criteria
    });

    let mut comparer = Comparer::new(criteria, job.prepared.inputs.shapes.batch);
    for &(found, expected) in sets {
        let named = found.iter().zip(expected);
        let tensors: Vec<_> = named.map(|((_, found), (_, expected))| (found, expected)).collect();
        comparer.add(&tensors, &TensorSet::new());
    }
    let outputs = comparer.finish();
    let mut error = 0.0_f64;
    for output in &outputs {
        let allowance = signature.traits_of(&output.name).random_allowance();
        if allowance.is_finite() {
            error = error.max(least_tolerance(output) - allowance);
        }
    }
    error
}

/// The smallest tolerance at which an output passes. No tolerance excuses a wrong type or shape.
fn least_tolerance(output: &OutputAccuracy) -> f64 {
    match output.error {
        Some(error) => error,
        None if output.outcome > Agreement::Unknown => f64::INFINITY,
        None => 0.0,
    }
}
