//! Plays a long schedule of requests through a queue, with the batch times of a real load run.
//!
//! Late requests come in bursts, so a few seconds of real load count them badly. Those seconds do show
//! how long a batch takes, and a simulation can then afford minutes of arrivals.

use crate::serving::{Arrivals, LoadRun, ServedBatch};

/// A server that forms batches as a worker does, and replays recorded times for them.
pub struct SimulatedServer {
    streams: usize,
    max_batch: usize,
    max_wait_ns: f64,
    /// The recorded times of each [`kind`] of batch. They keep their order, since slow batches
    /// follow each other.
    times: Vec<Vec<f64>>,
    /// Where each kind of batch takes its times from.
    sources: Vec<Source>,
    /// The arrival times at one request a second, in nanoseconds.
    schedule: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Source {
    kind: usize,
    scale: f64,
}

/// Numbers the kinds of batch whose times differ. A device and a thread that were idle are slower.
fn kind(requests: usize, after_idle: bool) -> usize {
    2 * (requests - 1) + usize::from(after_idle)
}

fn requests_of(kind: usize) -> usize {
    kind / 2 + 1
}

/// The recorded kind that stands in for `wanted`, erring on the slow side: the next in size, or else
/// the largest, scaled up in proportion.
fn source_for(wanted: usize, recorded: &[usize]) -> Option<Source> {
    let size = requests_of(wanted);
    let distance = |&kind: &usize| {
        (requests_of(kind) < size, requests_of(kind).abs_diff(size), kind % 2 != wanted % 2)
    };
    let kind = recorded.iter().copied().min_by_key(distance)?;
    Some(Source { kind, scale: (size as f64 / requests_of(kind) as f64).max(1.0) })
}

impl SimulatedServer {
    /// A server with the streams and the batching of `run`, and a random schedule of `length`
    /// requests. Returns `None` if no batch was recorded.
    pub fn new(run: &LoadRun, batches: &[ServedBatch], length: u64, seed: u64) -> Option<Self> {
        let mut times = vec![Vec::new(); 2 * run.max_batch];
        for batch in batches {
            let requests = batch.requests.clamp(1, run.max_batch);
            times[kind(requests, batch.after_idle)].push(batch.nanos as f64);
        }
        let recorded: Vec<usize> = (0..times.len()).filter(|&at| !times[at].is_empty()).collect();
        let sources = (0..times.len()).map(|wanted| source_for(wanted, &recorded));
        let arrivals = Arrivals::Poisson { rate: 1.0, count: length, seed };
        Some(Self {
            streams: run.streams,
            max_batch: run.max_batch,
            max_wait_ns: run.max_wait.as_nanos() as f64,
            sources: sources.collect::<Option<_>>()?,
            times,
            schedule: arrivals.times().map(|nanos| nanos as f64).collect(),
        })
    }

    /// The number of requests in the schedule.
    pub fn requests(&self) -> usize {
        self.schedule.len()
    }

    /// The share of the first `count` requests that take longer than `bound_ns` at this rate. It is 1
    /// in an overload, since a queue that keeps growing ends up breaking any bound.
    pub fn late_share(&self, rate: f64, bound_ns: f64, count: usize) -> f64 {
        let schedule = &self.schedule[..count];
        let gap = 1.0 / rate;
        let mut free_at = vec![0.0; self.streams];
        let mut positions = vec![0; self.times.len()];
        let mut first = 0;
        let mut served_when_drained = 0;
        let mut late = 0;
        while first < count {
            let stream = earliest(&free_at);
            let mut ready = schedule[first] * gap + self.max_wait_ns;
            if let Some(last) = schedule.get(first + self.max_batch - 1) {
                ready = ready.min(last * gap);
            }
            let after_idle = ready > free_at[stream];
            let started = ready.max(free_at[stream]);
            let is_waiting = |request: usize| request < count && schedule[request] * gap <= started;
            let mut end = first + 1;
            while end - first < self.max_batch && is_waiting(end) {
                end += 1;
            }

            let source = self.sources[kind(end - first, after_idle)];
            let times = &self.times[source.kind];
            let position = &mut positions[source.kind];
            let done = started + times[*position] * source.scale;
            *position = if *position + 1 < times.len() { *position + 1 } else { 0 };
            free_at[stream] = done;

            while first < end {
                late += usize::from(done - schedule[first] * gap > bound_ns);
                first += 1;
            }
            if end - served_when_drained > count / 2 {
                return 1.0;
            }
            if !is_waiting(end) {
                served_when_drained = end;
            }
        }
        late as f64 / count as f64
    }
}

/// A single queue that stands for whatever limits a shared service, such as a lock.
pub struct Bottleneck {
    /// The times from which that of each request is drawn, in nanoseconds.
    times: Vec<f64>,
}

impl Bottleneck {
    /// A queue that serves `peak_rate` requests a second, in times that vary as those of `calls` do.
    pub fn new(calls: &[ServedBatch], peak_rate: f64) -> Option<Self> {
        let total_ns: u64 = calls.iter().map(|call| call.nanos).sum();
        let scale = 1e9 / peak_rate * calls.len() as f64 / total_ns as f64;
        let times = calls.iter().map(|call| call.nanos as f64 * scale).collect();
        (total_ns > 0).then_some(Self { times })
    }

    /// The share of requests that take longer than `bound_ns`, over so many `replays` of `arrivals`.
    /// Each replay starts with an empty queue.
    pub fn late_share(&self, arrivals: &Arrivals, bound_ns: f64, replays: usize) -> f64 {
        let schedule: Vec<u64> = arrivals.times().collect();
        let mut random = fastrand::Rng::with_seed(!(schedule.len() as u64));
        let mut late = 0;
        for _ in 0..replays {
            let mut free_at: f64 = 0.0;
            for &arrival in &schedule {
                let time = self.times[random.usize(..self.times.len())];
                free_at = free_at.max(arrival as f64) + time;
                late += usize::from(free_at - arrival as f64 > bound_ns);
            }
        }
        late as f64 / (replays * schedule.len()) as f64
    }
}

/// The position of the earliest time.
fn earliest(times: &[f64]) -> usize {
    let mut found = 0;
    let mut next = 1;
    while next < times.len() {
        if times[next] < times[found] {
            found = next;
        }
        next += 1;
    }
    found
}
