//! Checks the limit `outputs=`, which bounds how far the outputs may differ between two sides.

use trtbench_graph::accuracy::{ESTIMATE_RANGE, OutputChange};

use super::limit::Limit;
use crate::store::{Check, Row, Verdict};

/// Estimates how the outputs differ from the summaries that two rows store. Returns `None` if
/// neither row has a model.
pub fn stored(old: &Row, new: &Row) -> Option<OutputChange> {
    match (&old.outputs, &new.outputs) {
        (Some(old), Some(new)) => Some(old.distance(new)),
        (None, None) if old.model.is_none() && new.model.is_none() => None,
        (None, _) => Some(OutputChange::Unknown(
            "the baseline has no summary of them; save it again".to_owned(),
        )),
        (_, None) => Some(OutputChange::Unknown("the new side has no summary of them".to_owned())),
    }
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
        OutputChange::By { share, output, estimated } => {
            // An estimate from two summaries is right only to within these factors.
            let (low, high) = if *estimated { ESTIMATE_RANGE } else { (1.0, 1.0) };
            let measured = Check { current: Some(*share), ..undecided };
            if share * low > limit.bound {
                let note = Some(format!("output `{output}` moved most"));
                Check { verdict: Verdict::Regressed, note, ..measured }
            } else if share * high <= limit.bound {
                Check { verdict: Verdict::Unchanged, ..measured }
            } else {
                let note = "a baseline's summary of the outputs is too rough to decide this near the limit; use --against";
                Check { verdict: Verdict::Inconclusive, note: Some(note.to_owned()), ..measured }
            }
        }
    }
}
