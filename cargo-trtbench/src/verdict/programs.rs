//! Says whether the calls that were found in two programs are the same piece of work.

use crate::store::Row;

/// The number of calls, if every process of a program made the same number. One that repeats its call
/// for a fixed time does not.
fn steady_calls(row: &Row) -> Option<u64> {
    let mut counts = row.processes.iter().filter_map(|process| process.whole_run?.calls);
    let first = counts.next()?;
    counts.all(|count| count == first).then_some(first)
}

/// Why a figure of one call means something else on each side, if it does.
pub fn other_calls(old: &Row, new: &Row) -> Option<String> {
    let calls = (old.whole_run?.calls, new.whole_run?.calls);
    let [before, now] = [old.gpu_work.as_ref()?.launches, new.gpu_work.as_ref()?.launches];
    let is_alike = |a: u64, b: u64| 2 * a.max(b) < 3 * a.min(b);
    match calls {
        (None, None) => None,
        (Some(_), None) | (None, Some(_)) => {
            Some("a sequence of kernels repeats on only one side".to_owned())
        }
        (Some(old_calls), Some(calls)) if is_alike(old_calls, calls) || is_alike(before, now) => {
            None
        }
        (Some(old_calls), Some(calls)) => Some(format!(
            "the old side has {old_calls} calls of {before} kernels, and this run {calls} of {now}"
        )),
    }
}

/// Whether only the GPU time of the whole run can show some slowdowns: work outside the repeating call,
/// or more calls.
pub fn needs_total(old: &Row, new: &Row) -> bool {
    other_calls(old, new).is_some() || (steady_calls(old).is_some() && steady_calls(new).is_some())
}

/// Describes a change in the number of calls.
pub fn change_in_calls(old: &Row, new: &Row) -> Option<String> {
    other_calls(old, new).or_else(|| {
        let [before, now] = [steady_calls(old)?, steady_calls(new)?];
        (before != now).then(|| format!("the number of calls in a run went from {before} to {now}"))
    })
}
