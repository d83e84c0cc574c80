//! Plays a schedule through a simulated server, to tell which rate is worth trying next.
//!
//! The late requests come from a few bursts of the seeded schedule, which no formula can predict. The
//! simulation only suggests a rate: whether the rate passes is always measured.

use trtbench_protocol::serving::{LoadRun, Served};
use trtbench_runtime::client::Queue;

/// The smallest factor by which the measured times may be scaled to explain the late requests.
const LEAST_SCALE: f64 = 0.7;
/// The largest factor by which the measured times may be scaled to explain the late requests.
const MOST_SCALE: f64 = 1.4;
/// Rates and scales are found to within this factor.
const CLOSE: f64 = 1.002;

/// A server whose batches take a time that depends only on their size.
pub struct SimulatedServer {
    /// The time of a batch of one request.
    request_ns: f64,
}

impl SimulatedServer {
    /// The slowest server that keeps the bound of `run`, which allows as many late requests as were
    /// `measured`. If that server's times are within the factor `doubt` of the measured times, the
    /// measured times are used instead.
    pub fn fitted(run: &LoadRun, measured: &Served, doubt: f64) -> Self {
        let measured_ns = (measured.copies_ns + measured.compute_ns) / measured.mean_batch.sqrt();
        let scaled = |scale| Self { request_ns: measured_ns * scale };
        // Without a late request, nothing suggests slower times than the measured ones.
        let most_scale = if measured.over_bound > Some(0) { MOST_SCALE } else { 1.0 };
        let scale = highest(LEAST_SCALE, most_scale, |scale| scaled(scale).keeps_bound(run));
        // With batching, the time of one request is only an estimate, so the fit is always used.
        let trusts_measurement = run.max_batch == 1 && (1.0 / doubt..doubt).contains(&scale);
        scaled(if trusts_measurement { 1.0 } else { scale })
    }

    /// Whether no more requests are late than the load run's bound allows.
    pub fn keeps_bound(&self, run: &LoadRun) -> bool {
        let Some((bound_ns, allowed_late)) = run.bound else { return true };
        let mut queue = Queue::new(run);
        let mut streams_free_at = vec![0; run.streams];
        let mut now = 0;
        let mut late = 0;
        while late <= allowed_late
            && let Some(free_at) = streams_free_at.iter_mut().min()
            && let Some(due) = queue.due(now.max(*free_at))
        {
            now = due;
            let arrivals = queue.take(due, due).arrivals;
            // A batch takes longer than one request, but less time than its requests one by one.
            let batch_ns = self.request_ns * (arrivals.len() as f64).sqrt();
            *free_at = due + batch_ns as u64;
            late +=
                arrivals.iter().filter(|&&arrival| *free_at - arrival > bound_ns).count() as u64;
        }
        late <= allowed_late
    }
}

/// The highest value from `low` to `high` for which `holds` is true, or `low` if there is none.
pub fn highest(mut low: f64, mut high: f64, holds: impl Fn(f64) -> bool) -> f64 {
    while high > CLOSE * low {
        let middle = (low * high).sqrt();
        if holds(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
