//! Compares how two sides of an application use the GPU, and whether the new one uses it at all.

use super::metric::{COUNTS, Metric, Unit};
use super::programs;
use crate::store::{Check, Row, Verdict};

/// The metric name of the check that an application has not fallen back to the CPU.
pub const GPU_USE: &str = "gpu-use";

/// Describes each count per call that differs between the sides, such as the kernel launches,
/// unless one of `checks` shows that already.
pub fn changes(old: &Row, new: &Row, checks: &[Check]) -> Vec<String> {
    let mut changes = Vec::new();
    let has_same_calls = programs::other_calls(old, new).is_none();
    for metric in COUNTS.map(Metric::from) {
        let is_shown = checks
            .iter()
            .any(|check| check.metric == metric.name && check.verdict != Verdict::Unchanged);
        if let (Some(before), Some(now)) = (metric.value(old), metric.value(new))
            && before != now
            && !is_shown
            && has_same_calls
        {
            let [before, now] = [before, now].map(|count| Unit::Count.show(count));
            changes.push(format!("`{metric}` went from {before} to {now} a call"));
        }
    }
    if !old.uses_gpu() && new.uses_gpu() {
        changes.push("the code now uses the GPU".to_owned());
    }
    changes
}

/// Returns a failed check if the old side ran kernels on the GPU and the new side runs none.
pub fn cpu_fallback(old: &Row, new: &Row) -> Option<Check> {
    let launches = |row: &Row| row.gpu_work.as_ref().map(|work| work.launches);
    let runs_kernels =
        |row: &Row| row.gpu_work_missing.is_some() || (row.uses_gpu() && launches(row) != Some(0));
    (runs_kernels(old) && !runs_kernels(new)).then(|| Check {
        metric: GPU_USE.to_owned(),
        load: None,
        limit: String::new(),
        verdict: Verdict::Regressed,
        baseline: None,
        current: None,
        change: None,
        interval: None,
        note: None,
    })
}
