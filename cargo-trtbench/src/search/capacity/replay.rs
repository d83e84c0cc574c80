//! Plays a schedule through a model of the server, to tell which rate is worth trying next.
//!
//! The late requests come from a few bursts of the seeded schedule, which no formula knows. The
//! model only aims: whether a rate passes is always measured.

use trtbench_protocol::serving::{LoadRun, Queue, Served};

/// The least and the most by which the model's times may be scaled to fit what was seen.
const SCALES: (f64, f64) = (0.7, 1.4);
/// Rates and scales are found to within this factor.
const CLOSE: f64 = 1.002;

/// A server whose batches take a time that depends only on their size.
pub struct Replay {
    /// That of a batch of one.
    nanos: f64,
}

impl Replay {
    /// The slowest that keeps the bound of `offer`, which allows as many late requests as were `seen`.
    /// If its times are within the factor `doubt` of those measured, it has those instead.
    pub fn fitted(offer: &LoadRun, seen: &Served, doubt: f64) -> Self {
        let nanos = (seen.copies_ns + seen.compute_ns) / seen.mean_batch.sqrt();
        let scaled = |by| Self { nanos: nanos * by };
        // Without a late request, nothing speaks for slower times than those measured.
        let most = if seen.over_bound > Some(0) { SCALES.1 } else { 1.0 };
        let by = highest((SCALES.0, most), |by| scaled(by).keeps(offer));
        // For batches, the time of one request was only guessed.
        let is_doubted = offer.max_batch == 1 && (1.0 / doubt..doubt).contains(&by);
        scaled(if is_doubted { 1.0 } else { by })
    }

    /// Whether no more requests are late than the offer's bound allows.
    pub fn keeps(&self, offer: &LoadRun) -> bool {
        let Some((bound, allowed)) = offer.bound else { return true };
        let (mut queue, mut free_at) = (Queue::new(offer), vec![0; offer.streams]);
        let (mut now, mut late) = (0, 0);
        while late <= allowed
            && let Some(free) = free_at.iter_mut().min()
            && let Some(due) = queue.due(now.max(*free))
        {
            let arrivals = queue.take(due, due).arrivals;
            // A batch takes longer than one request, and less long than its requests one by one.
            (now, *free) = (due, due + (self.nanos * (arrivals.len() as f64).sqrt()) as u64);
            late += arrivals.iter().filter(|&&at| *free - at > bound).count() as u64;
        }
        late <= allowed
    }
}

/// The highest value of a range that `holds`, or its start.
pub fn highest((mut low, mut high): (f64, f64), holds: impl Fn(f64) -> bool) -> f64 {
    while high > CLOSE * low {
        let middle = (low * high).sqrt();
        *if holds(middle) { &mut low } else { &mut high } = middle;
    }
    low
}
