//! Completes the answer to a load run from a worker of an earlier release.

use crate::serving::{Served, ServedBatch};

/// Where a worker did not record the batches of a capacity search, their mean stands for them all.
pub fn fill_in_batches(served: &mut Served) {
    if served.over_bound.is_some() && served.batches.is_empty() {
        served.batches.push(ServedBatch {
            requests: served.mean_batch.round() as usize,
            after_idle: false,
            nanos: (served.start_delay_ns + served.copies_ns + served.compute_ns) as u64,
        });
    }
}
