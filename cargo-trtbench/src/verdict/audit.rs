//! What is wrong with a suite as a whole: a comparison or a limit that came to nothing.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Error, error};

use super::limit::Limit;
use super::outcome::Outcome;
use crate::store::{Demand, Results, Row, Status, Verdict};

pub struct Finding {
    pub outcome: Outcome,
    pub error: Error,
}

pub fn audit(results: &Results) -> Vec<Finding> {
    let mut found = Vec::from_iter(compared_nothing(results));
    if results.superseded {
        let error = error!(
            "these results are out of date: a later run was to replace them, and did not finish";
            "fix what stopped that run, and measure again"
        );
        found.push(Finding { outcome: Outcome::Failed, error });
    }
    // The other shards may have the metric.
    if results.shard.is_none() {
        found.extend(
            idle_limits(&results.results).map(|error| Finding { outcome: Outcome::Failed, error }),
        );
    }
    found
}

/// How a run ends: as its worst row or finding does.
pub fn outcome(results: &Results, allow_inconclusive: bool) -> Outcome {
    let findings = audit(results).into_iter().map(|finding| finding.outcome);
    match results.results.iter().map(Row::outcome).chain(findings).max() {
        Some(Outcome::Inconclusive) if allow_inconclusive => Outcome::Fine,
        worst => worst.unwrap_or(Outcome::Fine),
    }
}

fn compared_nothing(results: &Results) -> Option<Finding> {
    results.compared_with.as_ref()?;
    let rows = || results.results.iter();
    let unclear = |error| Some(Finding { outcome: Outcome::Inconclusive, error });
    if let Some(row) = rows().find(|row| row.status == Status::Ok && !has_met_old_side(row)) {
        return unclear(
            error!("`{}` was not compared", row.identity.id; "give every shard the same old side"),
        );
    }
    // Such a row says by itself why it was not compared.
    let explained = |row: &Row| {
        row.outcome() == Outcome::Failed || row.comparison.iter().any(|it| !it.unchecked.is_empty())
    };
    let compared =
        |row: &Row| row.comparison.iter().flat_map(|it| &it.checks).any(|it| it.baseline.is_some());
    match results.shard {
        _ if rows().any(|row| compared(row) || explained(row)) => None,
        Some((index, count)) => unclear(error!(
            "shard {index}/{count} compared nothing, since none of its benchmarks is on both sides";
            "judge all shards together, with `cargo trtbench report --check FILE...`"
        )),
        None => Some(Finding {
            outcome: Outcome::Failed,
            error: error!("no benchmark ran on both sides of the comparison"),
        }),
    }
}

/// The limits on a metric that none of their benchmarks has.
fn idle_limits(rows: &[Row]) -> impl Iterator<Item = Error> {
    let mut used = BTreeMap::<&Demand, (Limit, bool)>::new();
    for (row, demand) in rows.iter().flat_map(|row| row.demands.iter().map(move |it| (row, it))) {
        let Ok(limit) = demand.limit.parse::<Limit>() else { continue };
        let name = limit.metric.to_string();
        let was_lost = row.comparison.iter().flat_map(|it| &it.checks).any(|it| it.metric == name);
        let counts = row.status != Status::Ok || limit.metric.applies_to(row) || was_lost;
        used.entry(demand).or_insert((limit, false)).1 |= counts;
    }
    used.into_iter().filter(|(_, (_, used))| !used).map(|(demand, (limit, _))| {
        error!(
            "the limit `{}` in {} applies to no benchmark, since none measured `{}`", limit.text, demand.written_in, limit.metric;
            "{}, or remove the limit", limit.metric.needs.advice()
        )
    })
}

/// False for a row that was only held to absolute limits.
fn has_met_old_side(row: &Row) -> bool {
    row.comparison.as_ref().is_some_and(|it| {
        it.verdict >= Verdict::New || it.checks.iter().any(|check| check.baseline.is_some())
    })
}
