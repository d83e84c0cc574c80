//! Chooses the nodes to pin, which means to leave out of a lower precision, so that the accuracy holds.

use std::collections::HashSet;

use trtbench_protocol::error::Result;

/// At most this many of the chosen pins are tested again, to see whether the others suffice.
const MOST_RETESTED: usize = 12;
/// Every node counts as at least this share of the average node's multiply-adds. A node with no
/// multiply-adds still saves some memory traffic in a lower precision.
const LEAST_WORK: f64 = 0.05;

/// The share of the accuracy budget to aim for, given the share that FP32 itself uses. `margin` is
/// how much of the rest may be used. If FP32 leaves nothing, the target is 2% above FP32's share.
pub fn budget_target(used_in_fp32: f64, margin: f64) -> f64 {
    if used_in_fp32 < 1.0 {
        used_in_fp32 + margin * (1.0 - used_in_fp32)
    } else {
        used_in_fp32 * 1.02
    }
}

/// The nodes that are not among `pins`.
pub fn without_pins(nodes: &[usize], pins: &[usize]) -> Vec<usize> {
    let pins: HashSet<&usize> = pins.iter().collect();
    nodes.iter().filter(|node| !pins.contains(node)).copied().collect()
}

/// Finds a small set of pins for which `passes` holds: the shortest prefix of `order` that passes,
/// without the pins that prove unnecessary. The caller must know that the empty set fails.
pub fn fewest_pins(
    order: &[usize],
    passes: &mut dyn FnMut(&[usize]) -> Result<bool>,
) -> Result<Vec<usize>> {
    let length = shortest_passing_prefix(order, passes)?;
    let mut pins = order[..length].to_vec();
    // The last pin is not tested again, since the prefix without it has failed.
    for index in (0..length.saturating_sub(1)).rev().take(MOST_RETESTED) {
        let mut fewer = pins.clone();
        fewer.remove(index);
        if passes(&fewer)? {
            pins = fewer;
        }
    }
    Ok(pins)
}

/// The length of the shortest prefix of `order` that passes, found by doubling and then bisecting.
/// The whole of `order` is assumed to pass.
fn shortest_passing_prefix(
    order: &[usize],
    passes: &mut dyn FnMut(&[usize]) -> Result<bool>,
) -> Result<usize> {
    let mut failing = 0;
    let mut passing = order.len().min(1);
    while passing < order.len() && !passes(&order[..passing])? {
        failing = passing;
        passing = order.len().min(2 * passing);
    }
    while passing - failing > 1 {
        let middle = (failing + passing) / 2;
        if passes(&order[..middle])? {
            passing = middle;
        } else {
            failing = middle;
        }
    }
    Ok(passing)
}

/// Estimates how much each node saves in the lower precision. `labels` and `work` give each node's
/// label and multiply-adds.
///
/// Each of `groups` holds the labels of some nodes, and the time that those nodes were measured to
/// save together. The time is shared among them by their multiply-adds. The saving of any other node
/// is proportional to its multiply-adds.
pub fn savings(labels: &[String], work: &[f64], groups: &[(Vec<String>, f64)]) -> Vec<f64> {
    let total_work: f64 = work.iter().sum();
    let least_work = (LEAST_WORK * total_work / work.len() as f64).max(1.0);
    let total_saved: f64 = groups.iter().map(|(_, saved)| saved).sum();
    let saving_per_work = if total_saved > 0.0 { total_saved / total_work.max(1.0) } else { 1.0 };
    let mut savings: Vec<f64> =
        work.iter().map(|node_work| node_work.max(least_work) * saving_per_work).collect();

    for (group_labels, saved) in groups.iter().filter(|(_, saved)| *saved > 0.0) {
        let members: Vec<usize> =
            (0..labels.len()).filter(|&index| group_labels.contains(&labels[index])).collect();
        let estimated: f64 = members.iter().map(|&index| savings[index]).sum();
        for index in members {
            savings[index] *= saved / estimated;
        }
    }
    savings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_needed_nodes_are_pinned() {
        let order: Vec<usize> = (0..100).rev().collect();
        let needed = [98, 95, 90];
        let mut passes = |pins: &[usize]| Ok(needed.iter().all(|node| pins.contains(node)));
        assert_eq!(fewest_pins(&order, &mut passes).unwrap(), needed);
    }

    #[test]
    fn a_groups_measured_saving_is_shared_by_work() {
        let labels = ["a", "b", "c"].map(str::to_owned);
        let groups = [(labels[..2].to_vec(), 40.0), (labels[2..].to_vec(), 2.0)];
        let found = savings(&labels, &[100.0, 300.0, 400.0], &groups);
        assert_eq!(found.len(), 3);
        for (found, expected) in found.iter().zip([10.0, 30.0, 2.0]) {
            assert!((found - expected).abs() < 1e-9, "{found} should be {expected}");
        }
    }
}
