//! Applies `outputs=` to how far the outputs moved.

use trtbench_graph::accuracy::{ESTIMATE_RANGE, OutputChange};

use super::limit::Limit;
use crate::store::{Check, Row, Verdict};

/// From the summaries of two rows. `None` where neither has a model.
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

pub fn check(limit: &Limit, moved: &OutputChange) -> Check {
    let (verdict, current, note) = match moved {
        OutputChange::Unknown(why) => {
            (Verdict::Inconclusive, None, format!("they were not compared: {why}"))
        }
        OutputChange::Unlike(how) => (Verdict::Regressed, None, how.clone()),
        OutputChange::By { share, output, estimated } => {
            let (low, high) = if *estimated { ESTIMATE_RANGE } else { (1.0, 1.0) };
            let (verdict, note) = match () {
                () if share * low > limit.bound => {
                    (Verdict::Regressed, format!("output `{output}` moved most"))
                }
                () if share * high <= limit.bound => (Verdict::Unchanged, String::new()),
                () => (
                    Verdict::Inconclusive,
                    "a baseline's summary cannot tell so near the limit; use --against".to_owned(),
                ),
            };
            (verdict, Some(*share), note)
        }
    };
    Check {
        verdict,
        current,
        note: Some(note).filter(|it| !it.is_empty()),
        ..Check::undecided(limit)
    }
}
