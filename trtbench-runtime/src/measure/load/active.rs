//! Serves a load run in real time, from one queue that all streams share.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Result, catching};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};

use super::queue::{Batch, Queue};
use super::totals::{BatchTimes, LoadTotals};

/// A sleep may overshoot by this much, so the last part of a wait is spent spinning.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// Linux lets every sleep overshoot by this much, so a sleep that ends this early leaves no spinning.
const TIMER_SLACK: Duration = Duration::from_micros(50);
/// The schedule starts this long after the run is created, so that all threads are waiting by then.
const START_DELAY: Duration = Duration::from_millis(5);
/// The start is later by this much for each client, whose thread must be woken.
const START_DELAY_PER_CLIENT: Duration = Duration::from_micros(20);
/// A client with a stream of its own adds its answers to the totals in groups of this size. A lock
/// for each answer would make quick calls wait for each other.
const ANSWERS_PER_GROUP: usize = 256;

/// Serves one batch, and returns the time of the inference without the copies.
pub type ServeBatch<'a> = &'a mut dyn FnMut(&Batch) -> Result<Duration>;

/// A load run in progress. The thread of each stream calls [`Self::serve_as_stream`].
pub struct ActiveLoadRun {
    load: LoadRun,
    /// The moment from which the schedule counts.
    start: Instant,
    queue: Mutex<Queue>,
    /// Wakes the streams that wait for clients to send requests.
    clients_sent: Condvar,
    /// The number of requests that clients with streams of their own have sent.
    sent: AtomicU64,
    /// The number of streams that are serving a batch from a schedule.
    busy: AtomicUsize,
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
        let clients = load.arrivals.clients().unwrap_or(0) as u32;
        Self {
            load: load.clone(),
            start: Instant::now() + START_DELAY + clients * START_DELAY_PER_CLIENT,
            queue,
            clients_sent: Condvar::new(),
            sent: AtomicU64::new(0),
            busy: AtomicUsize::new(0),
            totals,
            ended_early: AtomicBool::new(false),
        }
    }

    /// Serves batches as one stream until the run ends. An error ends the run for all streams.
    pub fn serve_as_stream(&self, serve_batch: ServeBatch) -> Result<()> {
        self.wait_until(0);
        let served = catching(|| match self.load.arrivals {
            Arrivals::Clients { count, length, .. } => {
                let length = length.as_nanos() as u64;
                if count <= self.load.streams && self.load.max_batch == 1 {
                    self.serve_one_client(length, serve_batch)
                } else {
                    self.serve_queued_clients(length, serve_batch)
                }
            }
            _ => self.serve_schedule(serve_batch),
        });
        if served.is_err() {
            self.ended_early.store(true, Ordering::Relaxed);
        }
        served
    }

    /// The number of streams that are serving requests of a schedule at this moment.
    pub fn busy_streams(&self) -> usize {
        self.busy.load(Ordering::SeqCst)
    }

    /// The result of the requests that have been served so far.
    pub fn result(&self) -> Served {
        lock(&self.totals).finish()
    }

    fn goes_on(&self) -> bool {
        !self.ended_early.load(Ordering::Relaxed)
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
            // A shared service may need every core for the calls that are under way.
            let needs_cores = self.load.shared && self.busy_streams() > 0;
            match time_left.checked_sub(if needs_cores { TIMER_SLACK } else { SPIN_TIME }) {
                Some(sleep) => std::thread::sleep(sleep),
                None if self.load.shared => std::thread::yield_now(),
                None => std::hint::spin_loop(),
            }
        }
    }

    /// Serves one batch, and returns its times.
    fn time(&self, batch: &Batch, serve_batch: ServeBatch) -> Result<BatchTimes> {
        let compute = serve_batch(batch)?.as_nanos() as u64;
        Ok(BatchTimes { whole: self.now() - batch.started, compute })
    }

    fn count(&self, batch: &Batch, times: BatchTimes) {
        let goes_on = lock(&self.totals).add(batch, times);
        if !goes_on {
            self.ended_early.store(true, Ordering::Relaxed);
        }
    }

    fn serve_schedule(&self, serve_batch: ServeBatch) -> Result<()> {
        let mut free_since = 0;
        while self.goes_on() {
            let Some(batch) = self.wait_for_batch(free_since) else { break };
            let times = self.time(&batch, serve_batch)?;
            self.busy.fetch_sub(1, Ordering::SeqCst);
            // The counting below delays the next batch, so that no time goes unrecorded.
            free_since = batch.started + times.whole;
            self.count(&batch, times);
        }
        Ok(())
    }

    /// Takes the next batch when it is due. Returns `None` if no requests are left.
    fn wait_for_batch(&self, free_since: u64) -> Option<Batch> {
        // The stream that is next in turn keeps the queue locked while it waits, so the others sleep.
        let mut queue = lock(&self.queue);
        let due = queue.due(free_since)?;
        self.wait_until(due);
        self.busy.fetch_add(1, Ordering::SeqCst);
        Some(queue.take(due, self.now()))
    }

    /// Serves clients that wait in one queue for the streams, and send until `length`.
    fn serve_queued_clients(&self, length: u64, serve_batch: ServeBatch) -> Result<()> {
        let mut free_since = 0;
        while let Some(batch) = self.wait_for_clients(free_since, length) {
            let times = self.time(&batch, serve_batch)?;
            free_since = batch.started + times.whole;
            lock(&self.queue).answer(&batch, free_since);
            // Without batches there are more clients than streams, so no stream waits for them.
            if self.load.max_batch > 1 {
                self.clients_sent.notify_all();
            }
            self.count(&batch, times);
        }
        Ok(())
    }

    /// Like [`Self::wait_for_batch`], but leaves the queue open to the clients of other streams.
    fn wait_for_clients(&self, free_since: u64, length: u64) -> Option<Batch> {
        while self.goes_on() {
            let mut queue = lock(&self.queue);
            let now = self.now();
            let wake_at = match queue.due(free_since) {
                Some(due) if due <= now => return Some(queue.take(due, now)),
                Some(due) => due,
                None if now < length => length,
                None => break,
            };
            if let Some(sleep) = Duration::from_nanos(wake_at - now).checked_sub(SPIN_TIME) {
                drop(self.clients_sent.wait_timeout(queue, sleep));
            }
        }
        None
    }

    /// Acts as a client that has this stream to itself, and sends until `length`.
    fn serve_one_client(&self, length: u64, serve_batch: ServeBatch) -> Result<()> {
        let mut batch = Batch {
            first: 0,
            arrivals: vec![0],
            started: 0,
            delay: 0,
            after_idle: false,
            drains: true,
        };
        let mut answers = Vec::with_capacity(ANSWERS_PER_GROUP);
        let mut is_sending = true;
        while is_sending {
            batch.started = self.now();
            while is_sending && answers.len() < ANSWERS_PER_GROUP {
                batch.first = self.sent.fetch_add(1, Ordering::Relaxed);
                let times = self.time(&batch, serve_batch)?;
                answers.push((batch.started, times));
                batch.started += times.whole;
                is_sending = batch.started < length && self.goes_on();
            }
            let mut totals = lock(&self.totals);
            for (sent_at, times) in answers.drain(..) {
                batch.arrivals[0] = sent_at;
                batch.started = sent_at;
                totals.add(&batch, times);
            }
        }
        Ok(())
    }
}
