//! Makes sure that a GPU engine gives the same outputs each time that it gets the same inputs.
//!
//! A race in a library's kernels can leave most runs right, so a single accuracy check may miss it.

use std::path::Path;
use std::time::{Duration, Instant};

use trtbench_graph::accuracy;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, ErrorCode, Result, error};
use trtbench_protocol::job::{BuiltJob, PreparedJob, Reference};
use trtbench_protocol::record::{Agreement, OutputAccuracy};
use trtbench_protocol::spec::{AccuracyOptions, Precision, Source, Subject};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Access, Benchmark, Client, Ready, Session};

use crate::subject::accuracy::scratch;
use crate::subject::kind::Purpose;

/// How many of the input sets are run again and again.
const REPEATED_SETS: usize = 4;
/// The repeats end after this many, or after `REPEAT_TIME` if at least one has run.
const REPEATS: usize = 32;
const REPEAT_TIME: Duration = Duration::from_secs(1);

/// What repeating an engine's runs has shown.
enum Finding {
    Repeats,
    /// Two runs differ. The text says in which output, and by how much.
    Differs(String),
    /// The engine is only exported, and no GPU of this machine can run it.
    NotRun,
}

/// Builds a benchmark with `build`, and fails if its engine does not repeat itself. `native` promises
/// no precision, so such an engine is first built again with TF32 off.
pub fn build_repeatable(
    client: &Client,
    benchmark: &Benchmark,
    purpose: Purpose,
    build: impl Fn(&Benchmark) -> Result<Ready>,
) -> Result<Ready> {
    let spec = &benchmark.spec;
    // A framework's model has no graph that would show whether it draws random numbers.
    if benchmark.placement.clock == Clock::Wall || spec.backend.is_some_and(Backend::is_framework) {
        return build(benchmark);
    }
    let is_prebuilt = matches!(spec.settings.source, Some(Source::Engine(_)));
    let choice = choose(spec.precision.unwrap_or(Precision::Native), is_prebuilt, |precision| {
        let mut benchmark = benchmark.clone();
        benchmark.spec.precision = precision.or(spec.precision);
        let ready = build(&benchmark)?;
        let finding = repeat(client, &ready, purpose)?;
        Ok((ready, finding))
    })?;
    let Some(mut job) = choice.engine.job.engine().cloned() else { return Ok(choice.engine) };
    job.job.prepared.without_tf32 = choice.without_tf32;
    job.built.warnings.extend(choice.warning);
    Ok(choice.engine.with(job))
}

/// The engine that is used.
struct Choice<E> {
    engine: E,
    without_tf32: bool,
    warning: Option<Warning>,
}

/// Chooses the engine to use. `attempt` builds and tests one, in the given precision or else in the
/// one that was asked for.
fn choose<E>(
    asked: Precision,
    is_prebuilt: bool,
    attempt: impl Fn(Option<Precision>) -> Result<(E, Finding)>,
) -> Result<Choice<E>> {
    let (engine, finding) = attempt(None)?;
    let difference = match finding {
        Finding::Repeats => return Ok(Choice { engine, without_tf32: false, warning: None }),
        Finding::NotRun => {
            let text = "no GPU here can run this engine, so it is not known to give the same outputs in every run; test it on its GPU with `--engine`";
            let warning = Some(WarningCode::NotRun.says(text));
            return Ok(Choice { engine, without_tf32: false, warning });
        }
        Finding::Differs(difference) => difference,
    };
    if asked == Precision::Native
        && !is_prebuilt
        && let (engine, Finding::Repeats) = attempt(Some(Precision::Fp32))?
    {
        let text = format!(
            "the engine was built again with TF32 off, because with TF32 {difference}; `--precision fp16` may be faster"
        );
        let warning = Some(WarningCode::Unrepeatable.says(text));
        return Ok(Choice { engine, without_tf32: true, warning });
    }
    Err(refusal(asked, is_prebuilt, &difference))
}

fn refusal(asked: Precision, is_prebuilt: bool, difference: &str) -> Error {
    let help = if is_prebuilt {
        "build it again with TF32 off; if the model draws random numbers, name that output in `--judge NAME=ignore`"
    } else if asked == Precision::Tf32 {
        "use `--precision fp32` or `--precision fp16`"
    } else {
        "use another precision or backend; if the model itself amplifies rounding, raise `--tolerance`"
    };
    error!("the engine does not repeat itself: {difference}")
        .with_help(help)
        .with_code(ErrorCode::Unrepeatable)
}

/// Runs a few input sets many times in a fresh process, and compares each run with the first.
fn repeat(client: &Client, ready: &Ready, purpose: Purpose) -> Result<Finding> {
    let Some(job) = ready.job.engine().map(bare_engine_on_few_sets) else {
        return Ok(Finding::Repeats);
    };
    let is_export = purpose == Purpose::Exporting;
    if is_export && job.gpu.is_none() {
        return Ok(Finding::NotRun);
    }
    let _lock = client.lock(job.clock, Access::Exclusive)?;
    let may_be_for_other_gpu = is_export && !job.spec.settings.build.target_gpus.is_empty();
    let mut session = match Session::start(client, &ready.with(job.clone())) {
        Err(error) if may_be_for_other_gpu && error.code() != ErrorCode::Interrupted => {
            return Ok(Finding::NotRun);
        }
        started => started?,
    };
    let first = scratch()?;
    session.outputs(first.path())?;
    let against_first = with_reference(&job, first.path());
    let began = Instant::now();
    for _ in 0..REPEATS {
        let later = scratch()?;
        session.outputs(later.path())?;
        let outputs = accuracy::check(&against_first, later.path())?.outputs;
        let signature = &job.prepared.signature;
        let mut judged = outputs.iter().filter(|output| !signature.traits_of(&output.name).random);
        if let Some(difference) = judged.find_map(difference) {
            return Ok(Finding::Differs(difference));
        }
        if began.elapsed() > REPEAT_TIME {
            break;
        }
    }
    Ok(Finding::Repeats)
}

/// A job for the engine without any closure, with a few input sets and no task to score.
fn bare_engine_on_few_sets(job: &BuiltJob) -> BuiltJob {
    let mut spec = job.spec.clone();
    spec.settings.subject = Subject::Engine;
    let AccuracyOptions { tolerances, judges, .. } = spec.settings.accuracy;
    spec.settings.accuracy = AccuracyOptions { tolerances, judges, ..AccuracyOptions::default() };
    let mut prepared = job.prepared.clone();
    prepared.inputs.count = prepared.inputs.count.min(REPEATED_SETS);
    job.with_spec(spec).with_prepared(prepared)
}

/// A job whose reference is the outputs in `folder`. What is known of the real reference, such as its
/// rounding noise and near ties, still applies.
fn with_reference(job: &PreparedJob, folder: &Path) -> PreparedJob {
    let mut prepared = job.prepared.clone();
    let known = prepared.reference.take().unwrap_or_default();
    prepared.reference = Some(Reference { folder: folder.to_owned(), model: None, ..known });
    job.with_prepared(prepared)
}

/// Describes how two runs differ in an output, if that is by over half of its tolerance. Sums that are
/// only added in another order differ by far less.
fn difference(output: &OutputAccuracy) -> Option<String> {
    let name = &output.name;
    match output.error {
        Some(error) if error > output.tolerance / 2.0 => Some(format!(
            "two runs on the same inputs differ by {:.3}% in output `{name}`",
            error * 100.0
        )),
        None if output.outcome > Agreement::Unknown => {
            Some(format!("two runs on the same inputs differ in output `{name}`"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses among engines that are named by their precision, and repeat only in `sound` ones.
    fn chosen(
        asked: Precision,
        is_prebuilt: bool,
        sound: &[Precision],
    ) -> Result<Choice<Precision>> {
        choose(asked, is_prebuilt, |precision| {
            let precision = precision.unwrap_or(asked);
            let differs = Finding::Differs("two runs differ".to_owned());
            Ok((precision, if sound.contains(&precision) { Finding::Repeats } else { differs }))
        })
    }

    #[test]
    fn native_is_built_again_without_tf32_and_labelled() {
        let choice = chosen(Precision::Native, false, &[Precision::Fp32]).unwrap();
        assert_eq!(choice.engine, Precision::Fp32);
        assert!(choice.without_tf32);
        assert_eq!(choice.warning.unwrap().code, WarningCode::Unrepeatable);

        let choice = chosen(Precision::Native, false, &Precision::ALL).unwrap();
        assert_eq!(choice.engine, Precision::Native);
        assert!(!choice.without_tf32 && choice.warning.is_none());
    }

    #[test]
    fn every_other_engine_that_does_not_repeat_itself_is_refused() {
        let outcomes = [
            chosen(Precision::Tf32, false, &[Precision::Fp32]),
            chosen(Precision::Fp16, false, &[Precision::Fp32]),
            chosen(Precision::Native, true, &[Precision::Fp32]),
            chosen(Precision::Native, false, &[]),
        ];
        for outcome in outcomes {
            assert_eq!(outcome.err().unwrap().code(), ErrorCode::Unrepeatable);
        }
    }

    #[test]
    fn runs_may_differ_by_half_the_tolerance() {
        let differs = |error, outcome| {
            let output = OutputAccuracy { tolerance: 0.01, error, outcome, ..Default::default() };
            difference(&output).is_some()
        };
        assert!(!differs(Some(0.004), Agreement::Same));
        assert!(differs(Some(0.006), Agreement::Same));
        assert!(differs(None, Agreement::ShapeDiffers));
        assert!(!differs(None, Agreement::Unknown));
    }
}
