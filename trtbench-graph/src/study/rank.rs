//! Measures the error that each node causes when it alone is in the lower precision. Few runs are
//! needed if most nodes cause almost no error.
//!
//! Neighbouring nodes are measured together in groups, and the group with the largest error is split
//! first. So when the time is up, the nodes that are still in groups matter least.

use std::ops::Range;
use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::progress;

/// The nodes start in at most this many groups. A model with no more nodes is measured node by node.
const FIRST_GROUPS: usize = 48;
/// A group is split into at most this many parts.
const PARTS: usize = 8;
/// A group is not split unless its error is above this share of the largest error of any group.
const NEGLIGIBLE: f64 = 0.02;
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// The error that one node causes in the model's outputs.
#[derive(Clone, Copy)]
pub struct NodeError {
    pub error: f64,
    /// How many nodes were measured together. If more than one, `error` is an even share of theirs.
    pub group_size: usize,
}

/// Consecutive nodes that were measured together.
struct Group {
    nodes: Range<usize>,
    error: f64,
}

/// Measures the error of each of `count` nodes, in about `time`. `measure` must give the error with
/// only the given nodes lowered.
pub fn node_errors(
    count: usize,
    time: Duration,
    measure: &mut dyn FnMut(&[usize]) -> Result<f64>,
) -> Result<Vec<NodeError>> {
    let started = Instant::now();
    let mut last_report = started;
    let mut groups = measure_in_parts(0..count, FIRST_GROUPS, measure)?;
    while let Some(index) = next_group_to_split(&groups)
        && started.elapsed() < time
    {
        let group = groups.swap_remove(index);
        if last_report.elapsed() > REPORT_EVERY {
            let alone = groups.iter().filter(|group| group.nodes.len() == 1).count();
            progress::report(format!("ranking: {alone} of {count} nodes measured alone"));
            last_report = Instant::now();
        }
        groups.extend(measure_in_parts(group.nodes, PARTS, measure)?);
    }

    let mut errors = vec![NodeError { error: 0.0, group_size: 1 }; count];
    for group in groups {
        let group_size = group.nodes.len();
        // Independent errors add up as squares.
        let error = group.error / (group_size as f64).sqrt();
        errors[group.nodes].fill(NodeError { error, group_size });
    }
    Ok(errors)
}

/// Splits `nodes` into at most `parts` groups, and measures each group.
fn measure_in_parts(
    nodes: Range<usize>,
    parts: usize,
    measure: &mut dyn FnMut(&[usize]) -> Result<f64>,
) -> Result<Vec<Group>> {
    let length = nodes.len().div_ceil(parts).max(1);
    let mut groups = Vec::new();
    for start in nodes.clone().step_by(length) {
        let part = start..nodes.end.min(start + length);
        let error = measure(&Vec::from_iter(part.clone()))?;
        groups.push(Group { nodes: part, error });
    }
    Ok(groups)
}

/// The index of the group of several nodes that has the largest error, unless that error is negligible.
fn next_group_to_split(groups: &[Group]) -> Option<usize> {
    let finite_errors = groups.iter().map(|group| group.error).filter(|error| error.is_finite());
    let threshold = NEGLIGIBLE * finite_errors.fold(0.0, f64::max);
    (0..groups.len())
        .filter(|&index| groups[index].nodes.len() > 1 && groups[index].error > threshold)
        .max_by(|&left, &right| groups[left].error.total_cmp(&groups[right].error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_faults_among_thousands_take_few_runs() {
        let error_of = |node: usize| match node {
            1234 => f64::INFINITY,
            77 => 0.3,
            _ => 1e-4,
        };
        let mut runs = 0;
        let mut measure = |nodes: &[usize]| {
            runs += 1;
            Ok(nodes.iter().map(|&node| error_of(node).powi(2)).sum::<f64>().sqrt())
        };
        let found = node_errors(5000, Duration::MAX, &mut measure).unwrap();
        assert!(found[1234].error.is_infinite());
        assert_eq!(found[77].error, 0.3);
        assert_eq!(found[77].group_size, 1);
        assert!((found[4000].error - 1e-4).abs() < 1e-9);
        assert!(runs < 100, "the ranking took {runs} runs");
    }
}
