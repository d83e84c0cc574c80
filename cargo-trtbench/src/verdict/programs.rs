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

/// Why not even the whole run's GPU time can be compared, if that is so. A program that loops for a fixed
/// time has the same total however slow its call is.
pub fn incomparable(old: &Row, new: &Row) -> Option<String> {
    let loops_by_time = |row: &Row| {
        row.whole_run.is_some_and(|run| run.calls.is_some()) && steady_calls(row).is_none()
    };
    let how = other_calls(old, new).filter(|_| loops_by_time(old) || loops_by_time(new))?;
    Some(format!(
        "{how}, and their number varies from run to run; make the program repeat its call a fixed number of times"
    ))
}

/// Describes a change in the number of calls.
pub fn change_in_calls(old: &Row, new: &Row) -> Option<String> {
    other_calls(old, new).or_else(|| {
        let [before, now] = [steady_calls(old)?, steady_calls(new)?];
        (before != now).then(|| format!("the number of calls in a run went from {before} to {now}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::store::{Environment, Row, Verdict};
    use crate::verdict::{Observed, Old, Rules, conclude};

    /// A program of one second whose kernels take 1 µs each, with these calls in its processes.
    fn program(kernels: u64, calls: [u64; 4]) -> Row {
        let time = |nanos: f64| json!({"min": nanos, "mean": nanos, "p50": nanos, "max": nanos});
        let figures = |calls: u64| {
            json!({
                "wave": 0, "latency_ns": time(1e9),
                "whole_run": {"busy_ns": 1000 * kernels * calls, "launches": kernels * calls, "calls": calls},
                "gpu_work": {
                    "busy_ns": time(1e3 * kernels as f64), "launches": kernels, "copies_ns": 0, "bytes_to_device": 0,
                    "bytes_to_host": 0, "pageable_bytes": 0, "synchronizations": 0, "allocations": 0,
                },
            })
        };
        let mut row = figures(calls[0]);
        row["processes"] = calls.map(figures).into();
        for (field, value) in
            [("id", json!("p/exec")), ("status", json!("ok")), ("program", json!(true))]
        {
            row[field] = value;
        }
        serde_json::from_value(row).unwrap()
    }

    #[test]
    fn more_work_never_passes_however_it_is_split_into_calls() {
        let environment = &Environment::default();
        let rules = Rules { live: true, benchmarks: 1, look: 1, force: false };
        let by_time = [1000, 1001, 998, 1003];
        for (old, new, expected) in [
            (program(100, [1000; 4]), program(100, [1000; 4]), Verdict::Unchanged),
            (program(100, [1000; 4]), program(103, [1000; 4]), Verdict::Regressed),
            (program(100, [1000; 4]), program(100, [2000; 4]), Verdict::Regressed),
            (program(100, [1000; 4]), program(1001, [100; 4]), Verdict::Unchanged),
            (program(100, by_time), program(110, [910, 908, 911, 907]), Verdict::Regressed),
            (program(100, by_time), program(200, [500, 501, 499, 502]), Verdict::Inconclusive),
        ] {
            let old = Old::Live(Observed { row: &old, environment }, None);
            let comparison = conclude(&old, new, environment, rules).comparison.unwrap();
            assert_eq!(comparison.verdict, expected, "{comparison:?}");
        }
    }
}
