//! Groups values by a key, so that a note that applies to many benchmarks is shown once.

use std::collections::HashMap;

use crate::store::{Indexed, Row};

/// A shared note names at most this many benchmarks, and counts the others.
const MAX_NAMED: usize = 3;

/// Collects the values of each key. The keys keep the order in which they first appear.
pub fn group_by_key<T>(pairs: impl IntoIterator<Item = (String, T)>) -> Vec<(String, Vec<T>)> {
    let mut groups: Vec<(String, Vec<T>)> = Vec::new();
    let mut positions = HashMap::new();
    for (key, value) in pairs {
        let position = *positions.entry(key.clone()).or_insert(groups.len());
        if position == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[position].1.push(value);
    }
    groups
}

/// Lists each distinct note once, after the labels of the benchmarks that have it.
pub fn grouped_notes(results: &Indexed, notes_of: impl Fn(&Row) -> Vec<String>) -> Vec<String> {
    let mut pairs = Vec::new();
    for row in &results.results {
        for note in notes_of(row) {
            pairs.push((note, row));
        }
    }
    let groups = group_by_key(pairs);
    groups.iter().map(|(note, rows)| format!("{}: {note}", list_labels(results, rows))).collect()
}

pub fn list_labels(results: &Indexed, rows: &[&Row]) -> String {
    let labels: Vec<String> = rows.iter().take(MAX_NAMED).map(|row| results.label(row)).collect();
    match rows.len() - labels.len() {
        0 => labels.join(", "),
        others => format!("{} and {others} more", labels.join(", ")),
    }
}
