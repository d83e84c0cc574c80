//! Names the verdicts of checks, benchmarks and whole runs, and sorts benchmarks by them.

use super::grouping::group_by_key;
use super::numbers::signed_percent;
use crate::store::{Check, Indexed, Row, Status, Verdict};
use crate::verdict::{self, GPU_USE, Metric, Outcome};

/// Sorts the rows from the worst outcome to the best. Equal rows keep their order.
pub fn worst_first<'a>(results: &'a Indexed) -> Vec<&'a Row> {
    let severity = |row: &Row| (row.outcome(), row.verdict());
    let mut rows: Vec<&Row> = results.results.iter().collect();
    rows.sort_by(|a, b| {
        let by_change = size_of_change(b).total_cmp(&size_of_change(a));
        severity(b).cmp(&severity(a)).then(by_change)
    });
    rows
}

/// Lists the rows that do not pass, worst first.
pub fn not_passing<'a>(results: &'a Indexed) -> Vec<&'a Row> {
    let mut rows = worst_first(results);
    rows.retain(|row| row.outcome() != Outcome::Fine);
    rows
}

fn size_of_change(row: &Row) -> f64 {
    match deciding_check(row) {
        Some(check) if check.verdict != Verdict::Unchanged => check.change.map_or(0.0, f64::abs),
        _ => 0.0,
    }
}

/// The checks of a row's comparison. A row that was not compared has none.
pub fn checks(row: &Row) -> &[Check] {
    row.comparison.as_ref().map_or(&[], |comparison| &comparison.checks)
}

/// Finds the check that decided a row's verdict.
pub fn deciding_check(row: &Row) -> Option<&Check> {
    // `max_by_key` returns the last of equal checks, so reversing makes the first one win.
    checks(row).iter().rev().max_by_key(|check| (check.verdict, check.interval.is_some()))
}

/// Says in a word or two how a benchmark ended, such as `regressed` or `failed`.
pub fn word(row: &Row) -> String {
    if row.status == Status::Failed {
        return "failed".to_owned();
    }
    if row.outcome() == Outcome::Regressed && row.verdict() != Some(Verdict::Regressed) {
        return "inaccurate".to_owned();
    }
    if row.outcome() == Outcome::Inconclusive {
        return Verdict::Inconclusive.to_string();
    }
    match (row.verdict(), deciding_check(row)) {
        (Some(Verdict::Regressed), Some(check)) => check.word(),
        (Some(verdict), _) => verdict.to_string(),
        (None, _) if row.status == Status::Skipped => "skipped".to_owned(),
        (None, _) => "ok".to_owned(),
    }
}

/// Counts the benchmarks by how they ended, such as `1 regressed, 4 unchanged`.
pub fn tally(results: &Indexed) -> String {
    let groups = group_by_key(worst_first(results).into_iter().map(|row| (word(row), row)));
    let mut counts: Vec<String> =
        groups.iter().map(|(word, rows)| format!("{} {word}", rows.len())).collect();
    if counts.is_empty() {
        counts.push("no benchmarks".to_owned());
    }
    if !verdict::audit(results).is_empty() {
        counts.push("but not all was checked".to_owned());
    }
    counts.join(", ")
}

impl Check {
    /// Names the check's verdict. An absolute limit is "broken" and not "regressed", because a
    /// value can exceed it without having changed.
    pub fn word(&self) -> String {
        match (self.verdict, self.change) {
            (Verdict::Unchanged, None) => "within limit".to_owned(),
            (Verdict::Regressed, None) if self.metric != GPU_USE => "limit broken".to_owned(),
            (verdict, _) => verdict.to_string(),
        }
    }

    pub fn is_on_outputs(&self) -> bool {
        self.metric == verdict::metric::OUTPUTS.name
    }

    /// Formats a value in the unit of the check's metric. A missing value gives an empty string.
    pub fn show(&self, value: Option<f64>) -> String {
        let Some(value) = value else { return String::new() };
        match self.metric.parse::<Metric>() {
            Ok(metric) => metric.unit.show(value),
            Err(_) => value.to_string(),
        }
    }

    /// Formats the confidence interval of the change, if the check has one.
    pub fn show_interval(&self) -> String {
        match self.interval {
            Some((low, high)) => format!("{} to {}", signed_percent(low), signed_percent(high)),
            None => String::new(),
        }
    }
}
