//! Turns two rows and their limits into a verdict. It measures nothing.

mod explain;
mod fairness;
mod interval;
mod judge;
mod limit;
mod metric;
#[cfg(test)]
mod simulation;

pub use explain::layer_changes;
pub use fairness::Side;
pub use judge::Rules;
pub use limit::Limit;
pub use metric::Metric;

use self::judge::{all_limits, judge};
use crate::results::{Comparison, Environment, Row, Status, Verdict};
use crate::rt::error::{Result, bail};

/// What a row is compared with.
#[derive(Clone, Copy)]
pub enum Old<'a> {
    /// No comparison was asked for, so only absolute limits apply.
    NotAsked,
    /// The other side lacks the benchmark.
    Absent,
    Found(Side<'a>),
}

/// An unfair comparison is an error, unless `force` is set.
pub fn compare(old: Old, new: Side, rules: Rules, force: bool) -> Result<Option<Comparison>> {
    let limits = all_limits(&Limit::parse_all(&new.row.limits)?, new.row, rules.live);
    let Old::Found(old) = old else {
        let found = judge(None, new.row, &limits, rules);
        if matches!(old, Old::NotAsked) {
            return Ok(found);
        }
        let found = found.unwrap_or(Comparison::bare(Verdict::New));
        return Ok(Some(Comparison { verdict: found.verdict.max(Verdict::New), ..found }));
    };
    let unfair = fairness::unfair(old, new);
    if !unfair.is_empty() && !force {
        bail!("the comparison is not fair: {}", unfair.join("; "); "measure both sides alike, or pass --force");
    }
    let changes = [unfair, fairness::notable(old, new)].concat();
    Ok(judge(Some(old.row), new.row, &limits, rules).map(|found| Comparison { changes, ..found }))
}

/// Gives a measured row its comparison, or fails it.
pub fn conclude(
    old: Old,
    mut row: Row,
    environment: &Environment,
    rules: Rules,
    force: bool,
) -> Row {
    if row.status != Status::Ok {
        return row;
    }
    match compare(
        old,
        Side { row: &row, environment: row.environment.as_ref().unwrap_or(environment) },
        rules,
        force,
    ) {
        Ok(comparison) => row.comparison = comparison,
        Err(error) => return row.ended(Status::Failed, &error),
    }
    for limit in Limit::parse_all(&row.limits).unwrap_or_default() {
        if !limit.metric.is_timed() && limit.metric.of(&row).is_none() {
            row.warnings.push(format!(
                "the limit `{}` does not apply, since `{}` was not measured",
                limit.text, limit.metric
            ));
        }
    }
    row
}

/// The row for a benchmark that only the other side has.
pub fn missing(old: &Row) -> Row {
    Row {
        identity: old.identity.clone(),
        status: Status::Skipped,
        error: Some("only the baseline has this benchmark".to_owned()),
        backend: old.backend.clone(),
        precision: old.precision,
        batch: old.batch,
        comparison: Some(Comparison::bare(Verdict::Missing)),
        ..Row::default()
    }
}
