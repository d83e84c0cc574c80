//! Checks the limit `outputs=`, which bounds how far the outputs may differ between two sides.

use trtbench_graph::accuracy::{ESTIMATE_RANGE, OutputChange};

use super::limit::Limit;
use crate::store::{Check, Row, Verdict};

/// Estimates how the outputs differ from the summaries that two rows store. Returns `None` if
/// neither row has outputs.
pub fn stored(old: &Row, new: &Row) -> Option<OutputChange> {
    if [old, new].into_iter().any(summarises_a_part) {
        let cause = "a stored summary covers only the first input sets; save it again";
        return Some(OutputChange::Unknown(cause.to_owned()));
    }
    match (&old.outputs, &new.outputs) {
        (Some(old), Some(new)) => Some(old.distance(new)),
        _ if !old.has_outputs() && !new.has_outputs() => None,
        (None, _) if old.model.is_some() || !old.has_outputs() => Some(OutputChange::Unknown(
            "the baseline has no summary of them; save it again".to_owned(),
        )),
        _ => Some(OutputChange::Unknown("the new side has no summary of them".to_owned())),
    }
}

fn summarises_a_part(row: &Row) -> bool {
    row.timed_sets.is_some() && row.outputs.as_ref().is_some_and(|summary| !summary.all_sets)
}

/// Whether a change is certainly over this share.
pub fn exceeds(change: &OutputChange, bound: f64) -> bool {
    match change {
        OutputChange::Unknown(_) => false,
        OutputChange::Unlike(_) => true,
        OutputChange::By { share, estimated, .. } => share * range_of(*estimated).0 > bound,
    }
}

/// An estimate from two summaries is right only to within these factors.
fn range_of(estimated: bool) -> (f64, f64) {
    if estimated { ESTIMATE_RANGE } else { (1.0, 1.0) }
}

/// Applies the limit to a change in the outputs.
pub fn check(limit: &Limit, change: &OutputChange) -> Check {
    let undecided = Check::undecided(limit);
    match change {
        OutputChange::Unknown(cause) => {
            let note = Some(format!("they were not compared: {cause}"));
            Check { verdict: Verdict::Inconclusive, note, ..undecided }
        }
        OutputChange::Unlike(how) => {
            Check { verdict: Verdict::Regressed, note: Some(how.clone()), ..undecided }
        }
        OutputChange::By { share, output, estimated, suspect_item, unchecked } => {
            let (_, high) = range_of(*estimated);
            let measured = Check { current: Some(*share), ..undecided };
            if exceeds(change, limit.bound) {
                let note = Some(format!("output `{output}` moved most"));
                return Check { verdict: Verdict::Regressed, note, ..measured };
            }
            let doubt = if let Some(cause) = unchecked {
                &format!("not all of them were compared: {cause}")
            } else if share * high > limit.bound {
                "a baseline's summary of the outputs is too rough to decide this near the limit; use --against"
            } else if suspect_item.is_some_and(|error| error * ESTIMATE_RANGE.1 > limit.bound) {
                "a baseline's summary of the outputs shows that single items may be over the limit; use --against"
            } else {
                return Check { verdict: Verdict::Unchanged, ..measured };
            };
            measured.noting(doubt)
        }
    }
}
