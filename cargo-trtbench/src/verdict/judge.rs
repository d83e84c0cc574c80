//! Applies a benchmark's limits to its readings, and gives the verdict.

use trtbench_protocol::warning::{Warning, WarningCode};

use super::check::{self, Confidence, TOO_FEW, TOO_FEW_IN_BASELINE};
use super::defaults::with_defaults;
use super::input_sets::{self, BothSides};
use super::limit::Limit;
use super::metric::{FIRST_RESULT, GROWTH, MEAN, Needs, OUTPUTS, PASS, Pair, RSS};
use super::reading::Mismatch;
use super::{app_results, growth, host_speed, programs, prompts, slow_calls};
use crate::store::{Check, Comparison, Row, Verdict};

/// The chance of a false `regressed` anywhere in a suite, even with every change right at its limit.
const RISK: f64 = 0.01;
/// The share of its limit that a baseline's own uncertainty may take. A later run needs the rest.
const STEADY: f64 = 0.7;
const NOT_IN_BASELINE: &str = "the baseline lacks this metric; save it again";

/// How a comparison is judged.
#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether both sides were measured in turns just now.
    pub live: bool,
    /// How many benchmarks share the risk of a false alarm.
    pub benchmarks: usize,
    /// How many times these measurements have been judged, counting this look. Each look gets half
    /// the false-alarm risk of the one before, so that stopping at the first clear verdict is
    /// sound.
    pub look: usize,
    /// Whether the user asked to compare the sides even if they were measured differently.
    pub force: bool,
}

impl Rules {
    pub(super) fn confidence(self, limits: &[Limit]) -> Confidence {
        let noisy = limits.iter().filter(|limit| limit.relative && limit.metric.is_noisy).count();
        let risk = RISK / (self.benchmarks * noisy).max(1) as f64 / 2_f64.powi(self.look as i32);
        Confidence { live: self.live, risk }
    }
}

/// Judges every limit but the one on `outputs`, which needs both sides' outputs. Without an `old`
/// side, only absolute limits apply. Returns `None` where there is nothing to check.
pub fn judge(old: Option<&Row>, new: &Row, limits: &[Limit], rules: Rules) -> Option<Comparison> {
    let confidence = rules.confidence(limits);
    let mut comparison = Comparison::bare(Verdict::Unchanged);
    let mut sets = old.and_then(|old| BothSides::of(Pair { old, new, live: rules.live }));
    for limit in limits.iter().filter(|limit| !limit.metric.is(&OUTPUTS)) {
        let Some(mut check) = check_limit(limit, old, new, confidence) else { continue };
        if let Some(old) = old
            && limit.metric.is(&MEAN)
            && is_default(limit, new)
        {
            check =
                slow_calls::settle(check, limit, Pair { old, new, live: rules.live }, confidence);
        } else if matches!(limit.metric.needs, Needs::OwnMetric | Needs::Task) {
            check = app_results::check_later_metric(check, limit, old, new, confidence);
        }
        let mismatch = old.and_then(|old| mismatch(limit, old, new, rules.force));
        // More processes narrow an interval, which helps only where a verdict can still come of it.
        let can_regress = matches!(mismatch, None | Some(Mismatch::Inputs(_)));
        comparison.open |=
            can_regress && check.verdict == Verdict::Inconclusive && check.interval.is_some();
        if let Some(mismatch) = &mismatch {
            discount(&mut check, mismatch, &mut comparison.unchecked);
            sets = None;
        } else if let Some(sets) = &sets
            && limit.metric.is(&PASS)
            && is_default(limit, new)
        {
            comparison.open |= sets.refuse_uneven_slowdown(&mut check, confidence);
        } else if let Some(old) = old
            && limit.metric.needs == Needs::Generation
            && is_default(limit, new)
        {
            comparison.open |=
                prompts::refuse_slow_prompt(&mut check, limit, [old, new], confidence);
        }
        comparison.checks.push(check);
    }
    let worst = comparison.checks.iter().map(|check| check.verdict).max()?;
    if let Some(sets) = sets {
        sets.name_slowed_sets(&mut comparison);
    }
    if limits.iter().any(|limit| limit.metric.is_noisy && (old.is_some() || !limit.relative)) {
        let of_old = || input_sets::uncovered("the old side", old?);
        let of_prompts = || [Some(new), old].into_iter().flatten().find_map(prompts::uncovered);
        if let Some(cause) =
            input_sets::uncovered("this run", new).or_else(of_old).or_else(of_prompts)
        {
            comparison = comparison.without_check(cause);
        }
    }
    Some(comparison.at_best(worst))
}

/// Whether a limit is a default one, and not the user's own.
fn is_default(limit: &Limit, row: &Row) -> bool {
    let given = Limit::parse_all(&row.limits).unwrap_or_default();
    limit.relative && !given.iter().any(|own| own.is_like(limit))
}

/// Checks one limit. Returns `None` if the limit does not apply.
fn check_limit(
    limit: &Limit,
    old: Option<&Row>,
    new: &Row,
    confidence: Confidence,
) -> Option<Check> {
    let metric = &limit.metric;
    let undecided = Check::undecided(limit);
    if !metric.applies_to(new) {
        let old = old.filter(|old| metric.applies_to(old))?;
        let lost = Check { baseline: metric.value(old), ..undecided };
        return Some(lost.noting("the old side has this metric, and this run lacks it"));
    }
    let old = if limit.relative { Some(old?) } else { None };
    if let Some(cause) =
        unrecorded(limit, old, new).or_else(|| input_sets::lacks_pass(limit, old, new))
    {
        return Some(undecided.noting(&cause));
    }
    if let Some(cause) = of_earlier_release(limit, old, new, confidence.live) {
        return Some(Check { current: metric.value(new), ..undecided }.noting(cause));
    }
    if metric.is(&GROWTH) {
        return Some(growth::check(limit, is_default(limit, new), old, new));
    }
    let Some(old) = old else {
        return Some(match metric.read(new) {
            Some(reading) => check::absolute(limit, &reading),
            None if metric.is_noisy => undecided.noting(TOO_FEW),
            None => undecided.noting("no output has a figure for this metric"),
        });
    };
    let (before, now) = match (metric.read(old), metric.read(new)) {
        (Some(before), Some(now)) => {
            let rows = Pair { old, new, live: confidence.live };
            return Some(host_speed::relative(limit, rows, [&before, &now], confidence));
        }
        (before, now) => (before.map(|reading| reading.value), now.map(|reading| reading.value)),
    };
    let lacks_samples = metric.is_noisy && metric.applies_to(old);
    let cause = match (lacks_samples, confidence.live) {
        (true, false) if now.is_some() => TOO_FEW_IN_BASELINE,
        (true, _) => TOO_FEW,
        (false, true) => "a side has no figure for this metric",
        (false, false) => NOT_IN_BASELINE,
    };
    Some(Check { baseline: before, current: now, ..undecided }.noting(cause))
}

/// Why a limit cannot be checked where a side is from before its metric was measured.
fn of_earlier_release(
    limit: &Limit,
    old: Option<&Row>,
    new: &Row,
    live: bool,
) -> Option<&'static str> {
    let metric = &limit.metric;
    let lacks = |row: &Row| {
        if metric.is(&FIRST_RESULT) {
            // Earlier results have the first process's time alone, which gives no interval.
            limit.relative && row.processes.iter().all(|process| process.first_result_ms.is_none())
        } else {
            (metric.is(&RSS) || metric.is(&GROWTH)) && metric.read(row).is_none()
        }
    };
    match (lacks(new), old.is_some_and(lacks)) {
        (true, _) => Some(
            "the bench binary or the results are too old to have this metric; run `cargo update trtbench-runtime`, and measure again",
        ),
        (false, true) if live => {
            Some("the old side's trtbench-runtime is too old to measure this metric")
        }
        (false, true) => Some(NOT_IN_BASELINE),
        (false, false) => None,
    }
}

/// Why a limit on an application's GPU work cannot be checked.
fn unrecorded(limit: &Limit, old: Option<&Row>, new: &Row) -> Option<String> {
    if !matches!(limit.metric.needs, Needs::Application | Needs::Program) {
        return None;
    }
    let cause = |side: &str, row: &Row| match &row.gpu_work_missing {
        Some(why) => Some(format!("the GPU work of {side} was not recorded: {why}")),
        None if row.gpu_work.is_some() => None,
        None => Some(format!("{side} used no GPU")),
    };
    cause("the code", new).or_else(|| cause("the old side", old?))
}

/// How the two readings of a relative limit cover different work, unless `force` overrules that.
fn mismatch(limit: &Limit, old: &Row, new: &Row, force: bool) -> Option<Mismatch> {
    if !limit.relative {
        return None;
    }
    if limit.metric.needs == Needs::Application
        && !force
        && let Some(how) = programs::other_calls(old, new)
    {
        return Some(Mismatch::Steps(how));
    }
    let mismatch = limit.metric.read(old)?.coverage.mismatch(&limit.metric.read(new)?.coverage)?;
    (!force || mismatch == Mismatch::Bounds).then_some(mismatch)
}

/// Withdraws a verdict that a check cannot prove because its two readings cover different work.
fn discount(check: &mut Check, mismatch: &Mismatch, unchecked: &mut Vec<String>) {
    let how = match mismatch {
        Mismatch::Bounds => {
            check.verdict = Verdict::Inconclusive;
            check.change = None;
            check.note = Some("the two sides have different bounds".to_owned());
            return;
        }
        Mismatch::Inputs(how) => {
            check.verdict = check.verdict.max(Verdict::Inconclusive);
            how
        }
        Mismatch::Steps(how) => {
            check.verdict = Verdict::Inconclusive;
            how
        }
    };
    let cause = format!(
        "{how}, so the figures are of other work; pass --force to compare them all the same"
    );
    if !unchecked.contains(&cause) {
        unchecked.push(cause);
    }
}

/// A warning for a row that is too unsteady to be a baseline for its limits.
pub fn unsteadiness(row: &Row, benchmarks: usize) -> Option<Warning> {
    let given = Limit::parse_all(&row.limits).ok()?;
    let limits = with_defaults(&given, Pair { old: row, new: row, live: false });
    let confidence = Rules { live: false, benchmarks, look: 1, force: false }.confidence(&limits);
    // A wide interval does not hold up the default limit on the mean.
    let needs_steadiness =
        |limit: &&Limit| limit.relative && !(limit.metric.is(&MEAN) && is_default(limit, row));
    limits.iter().filter(needs_steadiness).find_map(|limit| {
        let reading = limit.metric.read(row)?;
        let (_, high) = check::relative(limit, &reading, &reading, confidence).interval?;
        let text = format!(
            "too unsteady a baseline for the limit {}: the same code could read {:.1}% away, so expect `inconclusive`; compare with --against, or widen the limit",
            limit.text,
            high * 100.0
        );
        (high > STEADY * limit.bound).then(|| WarningCode::UnsteadyBaseline.says(text))
    })
}
