//! Checks the limit `outputs=`, which bounds how far the outputs may differ between two sides.

use trtbench_graph::accuracy::{ESTIMATE_RANGE, OutputChange};

use super::limit::Limit;
use crate::store::{Check, Row, Verdict};

/// Estimates how the outputs differ from the summaries that two rows store. Returns `None` if
/// neither row has a model.
pub fn stored(old: &Row, new: &Row) -> Option<OutputChange> {
    if [old, new].into_iter().any(summarises_a_part) {
        let cause = "a stored summary covers only the first input sets; save it again";
        return Some(OutputChange::Unknown(cause.to_owned()));
    }
    match (&old.outputs, &new.outputs) {
        (Some(old), Some(new)) => Some(old.distance(new)),
        (None, None) if old.model.is_none() && new.model.is_none() => None,
        (None, _) => Some(OutputChange::Unknown(
            "the baseline has no summary of them; save it again".to_owned(),
        )),
        (_, None) => Some(OutputChange::Unknown("the new side has no summary of them".to_owned())),
    }
}

fn summarises_a_part(row: &Row) -> bool {
    row.timed_sets.is_some() && row.outputs.as_ref().is_some_and(|summary| !summary.all_sets)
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
            // An estimate from two summaries is right only to within these factors.
            let (low, high) = if *estimated { ESTIMATE_RANGE } else { (1.0, 1.0) };
            let measured = Check { current: Some(*share), ..undecided };
            if share * low > limit.bound {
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
