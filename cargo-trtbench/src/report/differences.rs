//! Lists what differs between the two sides, which every report shows first.

use super::grouping::{group_by_key, list_labels};
use super::verdicts;
use crate::store::{Indexed, Row, Status};

/// A short message names at most this many differences.
const MAX_IN_MESSAGE: usize = 10;

/// Each difference once, starting with those of the worst benchmarks. A difference that not all
/// benchmarks have comes after the labels of those that do.
pub fn of_run(results: &Indexed) -> Vec<String> {
    let mut rows = verdicts::worst_first(results);
    rows.retain(|row| row.status != Status::Skipped);
    let mut pairs = Vec::new();
    for &row in &rows {
        pairs.extend(row.differences.iter().map(|text| (text.clone(), row)));
    }
    let label = |(text, having): (String, Vec<&Row>)| {
        if having.len() == rows.len() {
            text
        } else {
            format!("{}: {text}", list_labels(results, &having))
        }
    };
    group_by_key(pairs).into_iter().map(label).collect()
}

/// The first differences of a benchmark, for a message that must leave room for its problems.
pub fn in_brief(row: &Row) -> Vec<String> {
    let mut lines: Vec<String> = row.differences.iter().take(MAX_IN_MESSAGE).cloned().collect();
    if row.differences.len() > MAX_IN_MESSAGE {
        lines.push(format!("{} more differences", row.differences.len() - MAX_IN_MESSAGE));
    }
    lines
}
