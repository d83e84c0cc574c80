//! Says in a row how its old side came about, where the old revision lacks the benchmark.

use trtbench_protocol::error::quoted;

use crate::store::Comparison;
use crate::suite::Borrowed;

pub fn annotate(mut comparison: Comparison, borrowed: &Borrowed) -> Comparison {
    match borrowed {
        Borrowed::Runs { upgraded } => {
            comparison.borrowed = true;
            if upgraded.is_empty() {
                return comparison;
            }
            comparison.without_check(format!(
                "the old code could not keep {} of its Cargo.lock beside the dependencies of today's bench file, so a slowdown from that upgrade is not seen; pass --allow-inconclusive to accept that",
                quoted(upgraded)
            ))
        }
        Borrowed::Unfit(reason) => Comparison { not_borrowed: Some(reason.clone()), ..comparison },
        // The row names the failure already, as it does for any old side.
        Borrowed::Failed(_) => comparison,
    }
}
