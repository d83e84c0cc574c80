//! Settles the budget of a search from the benchmark's limits. A limit on a change counts from the
//! original model.

use trtbench_protocol::error::Result;
use trtbench_protocol::study::Budget;

use super::built::Harness;
use crate::store::Row;
use crate::subject::budget::budget;
use crate::suite::Entry;
use crate::verdict::Limit;
use crate::verdict::metric::{DRIFT, Metric, Needs, OUTPUTS};

/// A limit that is derived from a measured share is written in steps of this many to the percent.
const STEPS_PER_PERCENT: f64 = 1e4;

/// Returns the accuracy budget that each candidate is held to.
///
/// Each limit on a change in accuracy also adds the absolute limit that follows from it to `entries`.
/// The search can aim for that one, and a recipe can check it again with no second side.
pub fn settle_budget(harness: Harness, entries: &mut [Entry]) -> Result<Budget> {
    // Where one row applies an earlier recipe, only that row has the recipe's limits.
    let given = entries.iter().flat_map(|entry| &entry.spec.settings.limits);
    let mut limits = Limit::parse_all(given)?;
    let has_labels = entries[0].spec.settings.accuracy.labels.is_some();
    let needs_original = limits.iter().any(|limit| {
        let is_on_task = limit.metric.needs == Needs::Task;
        limit.metric.is(&OUTPUTS) || is_on_task && (limit.relative || has_labels)
    });

    let mut reference_scores = Default::default();
    if needs_original {
        let original = harness.measure_original(&entries[0])?;
        for limit in limits.clone() {
            if let Some(absolute) = as_absolute(&limit, &original)? {
                add_if_stricter(&mut limits, absolute);
            }
        }
        reference_scores = original.accuracy.unwrap_or_default().metrics;
    }
    let texts: Vec<String> = limits.into_iter().map(|limit| limit.text).collect();
    for entry in entries {
        entry.spec.settings.limits.clone_from(&texts);
    }
    Ok(Budget { reference_scores, ..budget(&texts)? })
}

/// The absolute limit that follows from a limit on a change in accuracy, if `limit` is one.
fn as_absolute(limit: &Limit, original: &Row) -> Result<Option<Limit>> {
    let drift = Metric::from(&DRIFT);
    if limit.metric.is(&OUTPUTS)
        && let Some(own_drift) = drift.value(original)
    {
        // Outputs within the limit of the original's are at most this far from the reference.
        let steps = ((own_drift + limit.bound) * 100.0 * STEPS_PER_PERCENT).round();
        return in_percent(&drift, steps).map(Some);
    }
    if limit.relative
        && limit.metric.needs == Needs::Task
        && let Some(score) = limit.metric.value(original)
    {
        return floor_below(limit, score).map(Some);
    }
    Ok(None)
}

/// The lowest score that a limit on the change allows. Rounding never puts it above the original's.
fn floor_below(limit: &Limit, original_score: f64) -> Result<Limit> {
    let lowest = (original_score * (1.0 - limit.bound)).max(0.0);
    let steps = (lowest * 100.0 * STEPS_PER_PERCENT).round();
    let floor = in_percent(&limit.metric, steps)?;
    if floor.is_broken_by(original_score) {
        in_percent(&limit.metric, steps - 1.0)
    } else {
        Ok(floor)
    }
}

fn in_percent(metric: &Metric, steps: f64) -> Result<Limit> {
    format!("{metric}={}%", steps / STEPS_PER_PERCENT).parse()
}

fn add_if_stricter(limits: &mut Vec<Limit>, new: Limit) {
    match limits.iter_mut().find(|known| known.is_like(&new)) {
        Some(known) if new.is_broken_by(known.bound) => *known = new,
        Some(_) => {}
        None => limits.push(new),
    }
}
