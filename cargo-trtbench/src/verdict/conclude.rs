//! Gives a measured benchmark its whole comparison with the old side.

use std::collections::{BTreeSet, HashMap};

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::error::{Error, Result, bail};
use trtbench_protocol::warning::WarningCode;

use super::agreement::{self, Agreement};
use super::app_results::AppChange;
use super::defaults::with_defaults;
use super::fairness::{self, Observed};
use super::judge::{Rules, judge};
use super::limit::Limit;
use super::metric::{Metric, Needs, OUTPUTS, Pair};
use super::{differences, gpu_use, load, outputs, programs};
use crate::store::{Comparison, Environment, Identity, Indexed, Row, Status, SubjectKind, Verdict};

/// What a row is compared with.
#[derive(Clone)]
pub enum Old<'a> {
    /// No comparison was asked for, so only absolute limits apply.
    NotAsked,
    /// The old side lacks the benchmark.
    Absent,
    /// The old side has the benchmark, and could not measure it.
    Failed(Error),
    Stored(Observed<'a>),
    /// The old side was measured in turns with the new one. If both have outputs, the second field
    /// says how far they moved.
    Live(Observed<'a>, Option<SideDifference>),
}

/// How the outputs of two sides differ on the same inputs.
#[derive(Clone)]
pub enum SideDifference {
    Models {
        outputs: OutputChange,
        /// The task's metrics against the old side, if the new side has a task and no reference other
        /// than its own model.
        agreement: Option<Agreement>,
    },
    Apps(AppChange),
}

impl<'a> Old<'a> {
    /// Looks a benchmark up in stored results.
    pub fn stored(results: &'a Indexed, identity: &Identity) -> Self {
        match results.find(identity).filter(|row| row.verdict() != Some(Verdict::Missing)) {
            None => Self::Absent,
            Some(row) if row.status == Status::Ok => {
                Self::Stored(Observed { row, environment: results.environment_of(row) })
            }
            Some(row) => Self::Failed(Error::new(row.error.clone().unwrap_or_default())),
        }
    }

    fn agreement(&self) -> Option<&Agreement> {
        let Self::Live(_, Some(SideDifference::Models { agreement, .. })) = self else {
            return None;
        };
        agreement.as_ref()
    }

    pub fn observed(&self) -> Option<Observed<'a>> {
        match self {
            Self::Stored(observed) | Self::Live(observed, _) => Some(*observed),
            Self::NotAsked | Self::Absent | Self::Failed(_) => None,
        }
    }
}

/// Gives a measured row its comparison. A comparison that is not fair fails the row.
pub fn conclude(old: &Old, mut row: Row, environment: &Environment, rules: Rules) -> Row {
    if row.status != Status::Ok {
        return row;
    }
    if let Some(before) = old.observed() {
        row.differences = differences::of_libraries(before.row, &row);
        row.differences.extend(differences::of_limits(before.row, &row));
    }
    if let Some(accuracy) = &mut row.accuracy {
        agreement::forget(accuracy);
        if let Some(metrics) = old.agreement() {
            agreement::show(accuracy, metrics);
        }
    }
    let environment = row.environment.as_ref().unwrap_or(environment);
    let rules = load::share_risk(rules, &row);
    let compared = Limit::parse_all(&row.limits).and_then(|given| {
        let unloaded = load::limits_without_load(&given, &row);
        let comparison = match old.observed() {
            Some(before) => {
                compare(old, before, Observed { row: &row, environment }, &unloaded, rules)?
            }
            None => judge_alone(old, &row, &unloaded, rules),
        };
        let old_row = old.observed().map(|before| before.row);
        let comparison = load::add_checks(comparison, old_row, &row, &given, rules);
        Ok((given, comparison))
    });
    let given = match compared {
        Ok((given, comparison)) => {
            row.comparison = comparison;
            given
        }
        Err(error) => return row.ended(Status::Failed, &error),
    };
    for limit in &given {
        let metric = &limit.metric;
        let applies = metric.applies_to(&row);
        // A limit on this score says how low it may be, and replaces the built-in test for a
        // collapse.
        if applies
            && !limit.relative
            && metric.needs == Needs::Task
            && let Some(accuracy) = &mut row.accuracy
        {
            accuracy.collapsed = None;
        }
        let applied_before = old.observed().is_some_and(|before| metric.applies_to(before.row));
        // The bare engine beside an application has that application's limits too.
        let is_on_code =
            matches!(metric.needs, Needs::Application | Needs::Program | Needs::UsersCode);
        if !applies && !applied_before && !is_on_code {
            row.warnings.push(WarningCode::IdleLimit.says(format!(
                "the limit `{}` does not apply, since `{metric}` was not measured",
                limit.text
            )));
        }
    }
    row
}

/// Holds a row that has no old side to its absolute limits.
fn judge_alone(old: &Old, row: &Row, given: &[Limit], rules: Rules) -> Option<Comparison> {
    let limits = with_defaults(given, Pair { old: row, new: row, live: false });
    let judged = judge(None, row, &limits, rules);
    if matches!(old, Old::NotAsked) {
        return judged;
    }
    let comparison = judged.unwrap_or(Comparison::bare(Verdict::New)).at_best(Verdict::New);
    let Old::Failed(error) = old else { return Some(comparison) };
    Some(comparison.without_check(format!("the old side fails: {}", error.message_and_help())))
}

fn compare(
    old: &Old,
    before: Observed,
    now: Observed,
    given: &[Limit],
    rules: Rules,
) -> Result<Option<Comparison>> {
    let unfair = fairness::unfair(before, now);
    if !unfair.is_empty() && !rules.force {
        bail!(
            "the comparison is not fair: {}", unfair.join("; ");
            "measure both sides alike, or pass --force"
        );
    }
    let limits = with_defaults(given, Pair { old: before.row, new: now.row, live: rules.live });
    let Some(mut comparison) = judge(Some(before.row), now.row, &limits, rules) else {
        return Ok(None);
    };
    if now.row.subject.has_own_streams() {
        comparison.changes = gpu_use::changes(before.row, now.row, &comparison.checks);
        comparison.changes.extend(programs::change_in_calls(before.row, now.row));
        if let Some(cause) = programs::incomparable(before.row, now.row) {
            comparison = comparison.without_check(cause);
        }
        if let Some(check) = gpu_use::cpu_fallback(before.row, now.row) {
            comparison.checks.insert(0, check);
            comparison = comparison.at_best(Verdict::Regressed);
        }
    }
    for change in fairness::other_options(before.row, now.row) {
        // Live sides get the same flags, so their options differ only by the change under test.
        if rules.live || rules.force {
            comparison.changes.push(change);
        } else {
            let cause = format!(
                "{change}, which may hide a slowdown; set it as the baseline did, or pass --force"
            );
            comparison = comparison.without_check(cause);
        }
    }
    comparison.changes.extend(fairness::costs(before.row, now.row, &comparison.checks));
    comparison.changes.extend(unfair);
    comparison.changes.extend(fairness::notable(before, now));
    comparison.changes.extend(fairness::built_apart(before.row, now.row, rules.live));

    let outputs_limit = limits.iter().find(|limit| limit.metric.is(&OUTPUTS));
    comparison = compare_outputs(comparison, old, [before.row, now.row], outputs_limit);
    let rows = [before.row, now.row];
    comparison = agreement::check_against_old_side(comparison, &limits, rows, old.agreement());

    // A lost metric that has a limit has its own inconclusive check already.
    for metric in Metric::lost(before.row, now.row) {
        if limits.iter().all(|limit| limit.metric != metric) {
            let cause = format!("the old side has `{metric}`, and this run lacks it");
            comparison = comparison.without_check(cause);
        }
    }
    Ok(Some(comparison))
}

/// Adds how far the outputs moved to a comparison, with the check of their `limit`.
fn compare_outputs(
    mut comparison: Comparison,
    old: &Old,
    [before, now]: [&Row; 2],
    limit: Option<&Limit>,
) -> Comparison {
    let difference = match old {
        Old::Live(_, Some(difference)) => Some(difference.clone()),
        _ if now.subject == SubjectKind::App => {
            AppChange::stored(before, now).map(SideDifference::Apps)
        }
        _ => None,
    };
    let mut lacks_later_calls = false;
    comparison.outputs = match difference {
        Some(SideDifference::Models { outputs, .. }) => Some(outputs),
        Some(SideDifference::Apps(change)) => {
            lacks_later_calls = change.lacks_later_calls();
            let (outputs, moved_inputs) = change.conclude(limit);
            comparison.moved_inputs = moved_inputs;
            Some(outputs)
        }
        None => outputs::stored(before, now),
    };
    let (Some(limit), Some(moved)) = (limit, &comparison.outputs) else { return comparison };
    let mut check = outputs::check(limit, moved);
    if lacks_later_calls {
        check = check.noting(
            "only the first call's outputs were compared, since the bench binary is of an earlier release",
        );
    }
    let verdict = check.verdict;
    comparison.checks.push(check);
    comparison.at_best(verdict)
}

/// The row for a benchmark that only the old side has.
pub fn missing(old: &Row) -> Row {
    Row {
        identity: old.identity.clone(),
        status: Status::Skipped,
        error: Some("only the baseline has this benchmark".to_owned()),
        subject: old.subject,
        backend: old.backend.clone(),
        precision: old.precision,
        batch: old.batch,
        args: old.args.clone(),
        comparison: Some(Comparison::bare(Verdict::Missing)),
        ..Row::default()
    }
}

/// Keeps a function from passing if all values of its `args` have changed, so that each of its
/// benchmarks is either new or missing.
pub fn refuse_changed_arguments(rows: &mut [Row]) {
    let function = |row: &Row| {
        let Identity { id, package, target } = row.identity.clone();
        (package, target, id.name().to_owned())
    };
    let mut verdicts = HashMap::<_, BTreeSet<_>>::new();
    for row in rows.iter() {
        verdicts.entry(function(row)).or_default().insert(row.verdict());
    }
    let nothing_compared = BTreeSet::from([Some(Verdict::New), Some(Verdict::Missing)]);
    for row in rows {
        let is_new = !row.args.is_empty() && row.verdict() == Some(Verdict::New);
        if is_new && verdicts[&function(row)] == nothing_compared {
            let cause = "none of the function's `args` is on both sides, so nothing of it was compared; keep one of the old values, or pass --allow-inconclusive once";
            row.comparison =
                row.comparison.take().map(|found| found.without_check(cause.to_owned()));
        }
    }
}
