//! Groups scheduled requests into batches for the streams. The caller supplies the current time.
//!
//! No thread generates requests. A free stream waits until the next batch is due, so the schedule
//! costs nothing while the streams are busy.

use std::collections::VecDeque;

use trtbench_protocol::serving::{Arrivals, LoadRun};

/// The requests that one inference serves. Times are nanoseconds from the start of the load run.
pub struct Batch {
    /// The index of the batch's first request among all requests of the run.
    pub first: u64,
    /// The scheduled arrival of each request.
    pub arrivals: Vec<u64>,
    /// When a stream started the batch.
    pub started: u64,
    /// How long after its due time the batch started, although the stream was free.
    pub delay: u64,
    /// Whether the stream had to wait for the batch.
    pub after_idle: bool,
    /// Whether the batch left no request waiting.
    pub drains: bool,
}

/// The requests of a load run that no stream has taken yet.
pub struct Queue {
    load: LoadRun,
    schedule: Box<dyn Iterator<Item = u64> + Send>,
    /// The next arrival times. There is one more than a batch holds, to show whether any request
    /// is left waiting. With clients, these are all the requests that wait.
    upcoming: VecDeque<u64>,
    /// The number of requests that have been handed out.
    taken: u64,
    /// When the stream that asked for the next batch became free.
    free_since: u64,
}

impl Queue {
    pub fn new(load: &LoadRun) -> Self {
        Self {
            schedule: load.arrivals.times(),
            load: load.clone(),
            upcoming: vec![0; load.arrivals.clients().unwrap_or(0)].into(),
            taken: 0,
            free_since: 0,
        }
    }

    /// When a stream that is free at `now` should start the next batch, or `None` if no request is
    /// left. Clients may still send more, once another stream has answered them.
    pub fn due(&mut self, now: u64) -> Option<u64> {
        self.free_since = now;
        let max_batch = self.load.max_batch;
        if let Arrivals::Closed(length) = self.load.arrivals {
            self.upcoming = vec![now; max_batch].into();
            let goes_on = self.taken == 0 || now < length.as_nanos() as u64;
            return goes_on.then_some(now);
        }
        let missing = (max_batch + 1).saturating_sub(self.upcoming.len());
        self.upcoming.extend(self.schedule.by_ref().take(missing));

        let deadline = self.upcoming.front()? + self.load.max_wait.as_nanos() as u64;
        let ready = match self.upcoming.get(max_batch - 1) {
            Some(&full_at) => full_at.min(deadline),
            None => deadline,
        };
        Some(ready.max(now))
    }

    /// Takes one batch of the requests that have arrived by `now`, which is no earlier than `due`.
    pub fn take(&mut self, due: u64, now: u64) -> Batch {
        let waiting = self.upcoming.iter().take_while(|&&arrival| arrival <= now).count();
        let size = waiting.min(self.load.max_batch);
        let first = self.taken;
        self.taken += size as u64;
        Batch {
            first,
            arrivals: self.upcoming.drain(..size).collect(),
            started: now,
            delay: now - due,
            after_idle: due > self.free_since,
            drains: size == waiting,
        }
    }

    /// Lets the clients of a batch that was answered at `now` send their next requests.
    pub fn answer(&mut self, batch: &Batch, now: u64) {
        if let Arrivals::Clients { length, .. } = self.load.arrivals
            && now < length.as_nanos() as u64
        {
            self.upcoming.extend(batch.arrivals.iter().map(|_| now));
        }
    }
}
