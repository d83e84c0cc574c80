//! Builds a lower precision again with what a backend refuses kept in FP32, so that it builds
//! wherever FP32 does.

use std::collections::BTreeSet;

use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Error, ErrorCode, Result, quoted};
use trtbench_protocol::job::{BuiltJob, Job};
use trtbench_protocol::spec::{Precision, Source};
use trtbench_protocol::warning::WarningCode;

/// `build` prepares and builds a job.
pub fn build(job: Job, build: impl Fn(Job) -> Result<BuiltJob>) -> Result<BuiltJob> {
    let refusal = match build(job.clone()) {
        Err(error) if job.precision().is_converted() && error.code() == ErrorCode::Refused => error,
        other => return other,
    };
    let Some(Source::Model(path)) = &job.spec.settings.source else { return Err(refusal) };
    let with = |pins: &[String]| {
        let mut job = job.clone();
        job.spec.settings.conversion.keep_fp32.extend_from_slice(pins);
        build(job)
    };
    let succeed = |pins: &[String], mut built: BuiltJob| {
        let text = format!("{} had to stay in FP32, after {}", quoted(pins), refusal.message());
        built.built.warnings.push(WarningCode::KeptInFp32.says(text));
        built
    };
    let named = Vec::from_iter(refusal.culprit().map(|it| it.node.clone()));
    if let Some(Ok(built)) = (!named.is_empty()).then(|| with(&named)) {
        return Ok(succeed(&named, built));
    }
    let mut plain = job.clone();
    plain.spec.precision = Some(Precision::Native);
    let Ok(mut plain) = build(plain) else { return Err(refusal) };
    let operators: BTreeSet<String> =
        Model::read(path)?.nodes().iter().map(|node| node.op_type.clone()).collect();
    let pins = needed(&Vec::from_iter(operators), &|pins| accepts(with(pins).err()))?;
    match with(&pins) {
        Err(error) if error.code() == ErrorCode::NothingToConvert => {
            plain.job.job.spec.precision = job.spec.precision;
            let text = format!(
                "the whole model had to stay in FP32, so this is no {} result, after {}",
                job.precision(),
                refusal.message()
            );
            plain.built.warnings.push(WarningCode::KeptInFp32.says(text));
            Ok(plain)
        }
        built => Ok(succeed(&pins, built?)),
    }
}

/// Where all that is left needs no conversion, nothing is refused either.
fn accepts(error: Option<Error>) -> Result<bool> {
    match error {
        Some(error) if error.code() == ErrorCode::Interrupted => Err(error),
        Some(error) => Ok(error.code() == ErrorCode::NothingToConvert),
        None => Ok(true),
    }
}

/// Starts with all operators pinned, and frees as many as it can, a half at a time.
fn needed(all: &[String], builds: &dyn Fn(&[String]) -> Result<bool>) -> Result<Vec<String>> {
    let (mut pinned, mut pending) =
        (all.to_vec(), Vec::from_iter(all.chunks(all.len().div_ceil(2).max(1))));
    while let Some(group) = pending.pop() {
        let fewer: Vec<String> = pinned.iter().filter(|it| !group.contains(it)).cloned().collect();
        if builds(&fewer)? {
            pinned = fewer;
        } else if group.len() > 1 {
            pending.extend(group.chunks(group.len().div_ceil(2)));
        }
    }
    Ok(pinned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_refused_operators_stay_pinned() {
        let all: Vec<String> = (0..30).map(|number| format!("op{number}")).collect();
        let refused = [all[3].clone(), all[17].clone(), all[18].clone()];
        let builds = |pins: &[String]| Ok(refused.iter().all(|it| pins.contains(it)));
        assert_eq!(needed(&all, &builds).unwrap(), refused);
    }
}
