//! Serves a load run in real time, from one queue that all streams share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Result, catching};
use trtbench_protocol::serving::{LoadRun, Served};

use super::queue::{Batch, Queue};
use super::totals::{BatchTimes, LoadTotals};

/// A sleep may overshoot by this much, so the last part of a wait is spent spinning.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// The schedule starts this long after the run is created, so that all threads are waiting by then.
const START_DELAY: Duration = Duration::from_millis(5);

/// Serves one batch, and returns the time of the inference without the copies.
type ServeBatch<'a> = &'a mut dyn FnMut(&Batch) -> Result<Duration>;

/// A load run in progress. The thread of each stream calls [`Self::serve_as_stream`].
pub struct ActiveLoadRun {
    /// The moment from which the schedule counts.
    start: Instant,
    queue: Mutex<Queue>,
    totals: Mutex<LoadTotals>,
    /// Tells all streams to stop, after an error, an overload or a broken latency bound.
    ended_early: AtomicBool,
}

/// Locks a mutex, even if another thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ActiveLoadRun {
    pub fn new(load: &LoadRun) -> Self {
        let queue = Mutex::new(Queue::new(load));
        let totals = Mutex::new(LoadTotals::new(load));
        Self {
            start: Instant::now() + START_DELAY,
            queue,
            totals,
            ended_early: AtomicBool::new(false),
        }
    }

    /// Serves batches as one stream until the run ends. An error ends the run for all streams.
    pub fn serve_as_stream(&self, serve_batch: ServeBatch) -> Result<()> {
        let served = catching(|| self.serve_batches(serve_batch));
        if served.is_err() {
            self.ended_early.store(true, Ordering::Relaxed);
        }
        served
    }

    /// The result of the requests that have been served so far.
    pub fn result(&self) -> Served {
        lock(&self.totals).finish()
    }

    /// The nanoseconds since the start of the schedule.
    fn now(&self) -> u64 {
        Instant::now().saturating_duration_since(self.start).as_nanos() as u64
    }

    /// Waits until `nanos` after the start of the schedule.
    fn wait_until(&self, nanos: u64) {
        let deadline = self.start + Duration::from_nanos(nanos);
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if time_left.is_zero() {
                return;
            }
            match time_left.checked_sub(SPIN_TIME) {
                Some(sleep) => std::thread::sleep(sleep),
                None => std::hint::spin_loop(),
            }
        }
    }

    fn serve_batches(&self, serve_batch: ServeBatch) -> Result<()> {
        self.wait_until(0);
        let mut free_since = 0;
        while !self.ended_early.load(Ordering::Relaxed) {
            let Some(batch) = self.wait_for_batch(free_since) else { break };
            let compute = serve_batch(&batch)?.as_nanos() as u64;
            // The counting below delays the next batch, so that no time goes unrecorded.
            free_since = self.now();
            let times = BatchTimes { whole: free_since - batch.started, compute };
            let goes_on = lock(&self.totals).add(&batch, times);
            if !goes_on {
                self.ended_early.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Takes the next batch when it is due. Returns `None` if no requests are left.
    fn wait_for_batch(&self, free_since: u64) -> Option<Batch> {
        // The stream that is next in turn keeps the queue locked while it waits.
        let mut queue = lock(&self.queue);
        let due = queue.due(free_since)?;
        self.wait_until(due);
        Some(queue.take(due, self.now()))
    }
}
