//! Finds the faults of a run as a whole, such as a comparison or a limit that checked nothing.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Error, error};

use super::limit::Limit;
use super::outcome::Outcome;
use crate::store::{Check, RequiredLimit, Results, Row, Status, SubjectKind, Verdict};

/// A fault of the whole run, with the outcome that it leads to.
pub struct Finding {
    pub outcome: Outcome,
    pub error: Error,
}

impl Finding {
    fn failed(error: Error) -> Self {
        Self { outcome: Outcome::Failed, error }
    }

    fn inconclusive(error: Error) -> Self {
        Self { outcome: Outcome::Inconclusive, error }
    }
}

/// Lists the faults that no single row shows.
pub fn audit(results: &Results) -> Vec<Finding> {
    let mut findings = Vec::from_iter(incomplete_comparison(results));
    for target in &results.left_out {
        let is_dropped =
            |row: &Row| row.verdict() == Some(Verdict::Missing) && target.holds(&row.identity);
        if results.results.iter().any(is_dropped) {
            findings.push(Finding::inconclusive(error!(
                "only the old side ran `{}`, since here it needs `--features {}`",
                target.target, target.features.join(",");
                "add that flag, or pass --allow-inconclusive once"
            )));
        }
    }
    // A criterion benchmark is registered by code, which often skips it when its set-up fails.
    let is_dropped = |row: &&Row| {
        row.verdict() == Some(Verdict::Missing) && row.subject == SubjectKind::Criterion
    };
    if let Some(row) = results.results.iter().find(is_dropped) {
        findings.push(Finding::inconclusive(error!(
            "only the old side has the criterion benchmark `{}`", row.identity.id;
            "if you removed or renamed it, pass --allow-inconclusive once"
        )));
    }
    if results.superseded {
        findings.push(Finding::failed(error!(
            "these results are out of date: a later run was to replace them, and did not finish";
            "fix what stopped that run, and measure again"
        )));
    }
    for mismatch in &results.mismatches {
        findings.push(Finding::failed(error!(
            "these results are not of one suite: {mismatch}";
            "run every shard once, with the same files and flags"
        )));
    }
    // A limit that is unused in one shard may apply to a benchmark in another.
    if results.shard.is_none() {
        findings.extend(unused_limits(&results.results).into_iter().map(Finding::failed));
    }
    findings
}

/// The outcome of a run, which is that of its worst row or finding.
pub fn outcome(results: &Results, allow_inconclusive: bool) -> Outcome {
    let of_rows = results.results.iter().map(Row::outcome);
    let of_findings = audit(results).into_iter().map(|finding| finding.outcome);
    match of_rows.chain(of_findings).max() {
        Some(Outcome::Inconclusive) if allow_inconclusive => Outcome::Fine,
        worst => worst.unwrap_or(Outcome::Fine),
    }
}

/// Finds a comparison that skipped a measured row, or that compared no row at all.
fn incomplete_comparison(results: &Results) -> Option<Finding> {
    results.compared_with.as_ref()?;
    let rows = &results.results;
    if let Some(row) = rows.iter().find(|row| row.status == Status::Ok && !had_old_side(row)) {
        return Some(Finding::inconclusive(
            error!("`{}` was not compared", row.identity.id; "give every shard the same old side"),
        ));
    }
    if rows.iter().any(|row| has_old_value(row) || says_why_not_compared(row)) {
        return None;
    }
    Some(match results.shard {
        Some((index, count)) => Finding::inconclusive(error!(
            "shard {index}/{count} compared nothing, since none of its benchmarks is on both sides";
            "judge all shards together, with `cargo trtbench report --check FILE...`"
        )),
        None => Finding::failed(error!("no benchmark ran on both sides of the comparison")),
    })
}

/// Returns an error for each limit whose metric none of its benchmarks has.
fn unused_limits(rows: &[Row]) -> Vec<Error> {
    let mut limits = BTreeMap::<&RequiredLimit, (Limit, bool)>::new();
    for row in rows {
        for demand in &row.demands {
            let Ok(limit) = demand.limit.parse::<Limit>() else { continue };
            let applies = may_apply_to(&limit, row);
            let (_, is_used) = limits.entry(demand).or_insert((limit, false));
            *is_used |= applies;
        }
    }
    let mut errors = Vec::new();
    for (demand, (limit, is_used)) in limits {
        if !is_used {
            errors.push(error!(
                "the limit `{}` in {} applies to no benchmark, since none measured `{}`",
                limit.text, demand.written_in, limit.metric;
                "{}, or remove the limit", limit.metric.needs.advice()
            ));
        }
    }
    errors
}

/// Whether a row has the limit's metric on either side, or might have had the metric if it had been
/// measured.
fn may_apply_to(limit: &Limit, row: &Row) -> bool {
    let metric = limit.metric.to_string();
    let was_checked = checks(row).iter().any(|check| check.metric == metric);
    row.status != Status::Ok || limit.metric.applies_to(row) || was_checked
}

fn checks(row: &Row) -> &[Check] {
    row.comparison.as_ref().map_or(&[], |comparison| &comparison.checks)
}

/// Whether any of a row's checks has a value from the old side.
fn has_old_value(row: &Row) -> bool {
    checks(row).iter().any(|check| check.baseline.is_some())
}

/// Whether a row was looked up on an old side, and not only held to absolute limits.
fn had_old_side(row: &Row) -> bool {
    row.verdict().is_some_and(|verdict| verdict >= Verdict::New) || has_old_value(row)
}

/// Whether a row reports by itself why it was not compared.
fn says_why_not_compared(row: &Row) -> bool {
    let has_cause = row.comparison.as_ref().is_some_and(|found| !found.unchecked.is_empty());
    row.outcome() == Outcome::Failed || has_cause
}
