//! Retries a lower-precision build that the backend refuses, with the offending nodes kept in FP32.
//! So a model builds in every precision if it builds in FP32.

use std::collections::BTreeSet;
use std::path::Path;

use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Error, ErrorCode, Result, quoted};
use trtbench_protocol::job::{BuiltJob, Job};
use trtbench_protocol::spec::{Precision, Source};
use trtbench_protocol::warning::WarningCode;

/// Builds a job with `build`, and falls back to FP32 for whatever the backend refuses.
pub fn build(job: Job, build: impl Fn(Job) -> Result<BuiltJob>) -> Result<BuiltJob> {
    let refusal = match build(job.clone()) {
        Err(error) if job.precision().is_converted() && error.code() == ErrorCode::Refused => error,
        other => return other,
    };
    let Some(Source::Model(path)) = &job.spec.settings.source else { return Err(refusal) };

    // If the backend named the node that it refused, keeping that node in FP32 may be enough.
    if let Some(culprit) = refusal.culprit() {
        let kept = std::slice::from_ref(&culprit.node);
        if let Ok(built) = build(keeping_in_fp32(&job, kept)) {
            return Ok(warn_of_kept(built, kept, &refusal));
        }
    }

    // The search below is pointless if the unconverted model does not build either.
    let mut native_job = job.clone();
    native_job.spec.precision = Some(Precision::Native);
    let Ok(native) = build(native_job) else { return Err(refusal) };

    let builds = |kept: &[String]| is_accepted(build(keeping_in_fp32(&job, kept)));
    let kept = operators_to_keep(&operator_types(path)?, &builds)?;
    match build(keeping_in_fp32(&job, &kept)) {
        Ok(built) => Ok(warn_of_kept(built, &kept, &refusal)),
        Err(error) if error.code() == ErrorCode::NothingToConvert => {
            Ok(substitute_native(native, &job, &refusal))
        }
        Err(error) => Err(error),
    }
}

/// A copy of the job that also keeps these nodes or operator types in FP32.
fn keeping_in_fp32(job: &Job, kept: &[String]) -> Job {
    let mut job = job.clone();
    job.spec.settings.conversion.keep_fp32.extend_from_slice(kept);
    job
}

/// Adds the warning that names the nodes or operator types that were kept in FP32.
fn warn_of_kept(mut job: BuiltJob, kept: &[String], refusal: &Error) -> BuiltJob {
    let text = format!(
        "{} had to stay in FP32, because the first build failed: {}",
        quoted(kept),
        refusal.message()
    );
    job.built.warnings.push(WarningCode::KeptInFp32.says(text));
    job
}

/// Lets the engine of the unconverted model stand in for the `requested` job, with a warning.
fn substitute_native(mut native: BuiltJob, requested: &Job, refusal: &Error) -> BuiltJob {
    native.job.job.spec.precision = requested.spec.precision;
    let text = format!(
        "the whole model had to stay in FP32, so this result does not measure {}. The first build failed: {}",
        requested.precision(),
        refusal.message()
    );
    native.built.warnings.push(WarningCode::KeptInFp32.says(text));
    native
}

/// The operator types that an ONNX model uses, sorted and without repeats.
fn operator_types(path: &Path) -> Result<Vec<String>> {
    let types: BTreeSet<String> =
        Model::read(path)?.nodes().iter().map(|node| node.op_type.clone()).collect();
    Ok(types.into_iter().collect())
}

/// Whether a build was not refused. A graph with nothing left to convert counts as accepted.
fn is_accepted(built: Result<BuiltJob>) -> Result<bool> {
    match built {
        Ok(_) => Ok(true),
        Err(error) if error.code() == ErrorCode::Interrupted => Err(error),
        Err(error) => Ok(error.code() == ErrorCode::NothingToConvert),
    }
}

/// Finds the operator types that must stay in FP32. `builds` tests one choice of them.
///
/// The search starts with all types in FP32, and tries to release half of them at a time. A group
/// that cannot be released is halved again.
fn operators_to_keep(
    all: &[String],
    builds: &dyn Fn(&[String]) -> Result<bool>,
) -> Result<Vec<String>> {
    let mut kept = all.to_vec();
    let mut untried: Vec<&[String]> = halves(all).collect();
    while let Some(group) = untried.pop() {
        let mut without_group = kept.clone();
        without_group.retain(|operator| !group.contains(operator));
        if builds(&without_group)? {
            kept = without_group;
        } else if group.len() > 1 {
            untried.extend(halves(group));
        }
    }
    Ok(kept)
}

fn halves(group: &[String]) -> impl Iterator<Item = &[String]> {
    group.chunks(group.len().div_ceil(2).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_refused_operators_stay_in_fp32() {
        let all: Vec<String> = (0..30).map(|number| format!("op{number}")).collect();
        let refused = [all[3].clone(), all[17].clone(), all[18].clone()];
        let builds = |kept: &[String]| Ok(refused.iter().all(|operator| kept.contains(operator)));
        assert_eq!(operators_to_keep(&all, &builds).unwrap(), refused);
    }
}
