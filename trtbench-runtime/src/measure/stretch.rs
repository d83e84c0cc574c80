//! One stretch of load in real time, as the streams that serve it share it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Result, catching};
use trtbench_protocol::serving::{Batch, BatchTimes, LoadRun, LoadTotals, Queue, Served};

/// A sleep may last this much too long, so the rest of a wait is spent spinning.
const SPIN: Duration = Duration::from_micros(300);
/// The time for all threads to be waiting when the schedule starts.
const HEAD_START: Duration = Duration::from_millis(5);

pub struct Stretch {
    start: Instant,
    queue: Mutex<Queue>,
    tally: Mutex<LoadTotals>,
    has_ended: AtomicBool,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stretch {
    pub fn new(offer: &LoadRun) -> Self {
        let (queue, tally) = (Mutex::new(Queue::new(offer)), Mutex::new(LoadTotals::new(offer)));
        Self { start: Instant::now() + HEAD_START, queue, tally, has_ended: AtomicBool::new(false) }
    }

    /// Serves as one stream until the stretch ends. `serve` returns the time of the inference itself.
    pub fn attend(&self, serve: &mut dyn FnMut(&Batch) -> Result<Duration>) -> Result<()> {
        catching(|| self.serve(serve))
            .inspect_err(|_| self.has_ended.store(true, Ordering::Relaxed))
    }

    pub fn served(&self) -> Served {
        locked(&self.tally).finish()
    }

    fn now(&self) -> u64 {
        Instant::now().saturating_duration_since(self.start).as_nanos() as u64
    }

    fn wait_until(&self, nanos: u64) {
        let time = self.start + Duration::from_nanos(nanos);
        while let Some(left) =
            time.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
        {
            match left.checked_sub(SPIN) {
                Some(sleep) => std::thread::sleep(sleep),
                None => std::hint::spin_loop(),
            }
        }
    }

    fn serve(&self, serve: &mut dyn FnMut(&Batch) -> Result<Duration>) -> Result<()> {
        self.wait_until(0);
        while !self.has_ended.load(Ordering::Relaxed) {
            // The stream that is next in turn holds the queue while it waits.
            let (free_since, mut queue) = (self.now(), locked(&self.queue));
            let Some(due) = queue.due(free_since) else { break };
            self.wait_until(due);
            let batch = queue.take(due, self.now());
            drop(queue);
            let compute = serve(&batch)?.as_nanos() as u64;
            let parts = BatchTimes { whole: self.now() - batch.started, compute };
            if !locked(&self.tally).add(&batch, parts) {
                self.has_ended.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}
