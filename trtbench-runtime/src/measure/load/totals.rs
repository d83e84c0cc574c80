//! Sums up the batches of a load run into its result, and detects an overload.

use trtbench_protocol::serving::{Arrivals, LoadRun, Served, ServedBatch};

use super::histogram::Histogram;
use super::queue::Batch;

/// A request counts as started late if a free stream delayed it by more than this.
const LATE_NS: u64 = 20_000;
/// A run ends early as overloaded once a request has waited longer than both this time and
/// [`OVERLOAD_WAIT_BATCHES`] batches.
const OVERLOAD_WAIT_NS: u64 = 1_000_000_000;
/// The wait that ends a run early, as a multiple of the mean time of a batch.
const OVERLOAD_WAIT_BATCHES: u64 = 100;
/// With fewer requests than this, a long backlog may be chance and does not show an overload.
const MIN_REQUESTS_FOR_BACKLOG: u64 = 200;

/// How long one batch took, in nanoseconds.
#[derive(Clone, Copy)]
pub struct BatchTimes {
    /// The time of the whole batch, with its copies.
    pub whole: u64,
    /// The time of the inference alone.
    pub compute: u64,
}

/// The parts of the requests' latencies, each summed over all requests, in nanoseconds.
#[derive(Default)]
struct Sums {
    queue: f64,
    copies: f64,
    compute: f64,
    start_delay: f64,
}

/// The running totals of a load run. Without a bound, their memory does not grow with the requests.
pub struct LoadTotals {
    load: LoadRun,
    latencies: Histogram,
    sums: Sums,
    batches: u64,
    /// Each batch, if the run has a bound.
    recorded: Vec<ServedBatch>,
    /// The time of all batches together.
    busy_ns: u64,
    /// When the last batch ended, from the start of the run.
    end_ns: u64,
    /// All answers, including those of a lead-in.
    answers: u64,
    /// The answers that came while clients were still sending.
    answers_while_sending: u64,
    started_late: u64,
    over_bound: u64,
    /// The number of requests that had been served when the queue was last empty.
    served_when_drained: u64,
    /// The most requests that were served between two moments with an empty queue.
    longest_backlog: u64,
    /// Whether a request has waited so long that the run ends early.
    waited_too_long: bool,
}

impl LoadTotals {
    pub fn new(load: &LoadRun) -> Self {
        Self {
            load: load.clone(),
            latencies: Histogram::new(),
            sums: Sums::default(),
            batches: 0,
            recorded: Vec::new(),
            busy_ns: 0,
            end_ns: 0,
            answers: 0,
            answers_while_sending: 0,
            started_late: 0,
            over_bound: 0,
            served_when_drained: 0,
            longest_backlog: 0,
            waited_too_long: false,
        }
    }

    /// Counts a finished batch, and returns whether the load run should go on.
    pub fn add(&mut self, batch: &Batch, times: BatchTimes) -> bool {
        let answered_at = batch.started + times.whole;
        self.end_ns = self.end_ns.max(answered_at);
        self.answers += batch.arrivals.len() as u64;
        if let Arrivals::Clients { lead_in, length, .. } = self.load.arrivals {
            if answered_at <= length.as_nanos() as u64 {
                self.answers_while_sending += batch.arrivals.len() as u64;
            }
            if answered_at < lead_in.as_nanos() as u64 {
                return true;
            }
        }
        for &arrival in &batch.arrivals {
            self.add_request(arrival, batch, times);
        }
        self.batches += 1;
        if self.load.bound.is_some() {
            self.recorded.push(ServedBatch {
                requests: batch.arrivals.len(),
                after_idle: batch.after_idle,
                nanos: batch.delay + times.whole,
            });
        }
        self.busy_ns += times.whole;
        // Clients wait for their answers, so their queue cannot keep growing.
        if self.load.arrivals.clients().is_none() {
            self.track_backlog(batch);
            self.waited_too_long |= self.has_waited_too_long(batch);
        }

        let broke_bound = self.load.bound.is_some_and(|(_, allowed)| self.over_bound > allowed);
        !self.waited_too_long && !broke_bound
    }

    fn add_request(&mut self, arrival: u64, batch: &Batch, times: BatchTimes) {
        let waited = batch.started - arrival;
        let latency = waited + times.whole;
        let compute = times.compute.min(times.whole);
        let start_delay = batch.delay.min(waited);

        self.latencies.add(latency);
        self.sums.queue += waited as f64;
        self.sums.copies += (times.whole - compute) as f64;
        self.sums.compute += compute as f64;
        self.sums.start_delay += start_delay as f64;
        if start_delay > LATE_NS {
            self.started_late += 1;
        }
        if self.load.bound.is_some_and(|(bound_ns, _)| latency > bound_ns) {
            self.over_bound += 1;
        }
    }

    fn track_backlog(&mut self, batch: &Batch) {
        let served = self.latencies.count();
        self.longest_backlog = self.longest_backlog.max(served - self.served_when_drained);
        if batch.drains {
            self.served_when_drained = served;
        }
    }

    /// Whether the batch's oldest request shows an overload. Waiting for a batch to fill is no
    /// sign of one, so that time is left out.
    fn has_waited_too_long(&self, batch: &Batch) -> bool {
        let Some(oldest) = batch.arrivals.first() else { return false };
        let max_wait = self.load.max_wait.as_nanos() as u64;
        let waited = (batch.started - oldest).saturating_sub(max_wait);
        // A call of a shared state may itself wait for the calls of all other streams.
        let overlapping = if self.load.shared { self.load.streams as u64 } else { 1 };
        let batches = OVERLOAD_WAIT_BATCHES.div_ceil(overlapping);
        waited > OVERLOAD_WAIT_NS && waited > batches * self.busy_ns / self.batches
    }

    /// Whether the queue was never empty while more than half of all requests were served.
    fn has_lasting_backlog(&self) -> bool {
        let requests = self.latencies.count();
        requests >= MIN_REQUESTS_FOR_BACKLOG && 2 * self.longest_backlog > requests
    }

    /// The requests that were served in a second.
    ///
    /// Work may be done long before its answer, so only a time span that starts with the run cannot
    /// read too high. For clients there are two, and the one that loses less counts. The whole run
    /// is idle in part while the last answers come. The time of sending lacks the work under way.
    fn throughput(&self) -> f64 {
        let of_whole_run = self.answers as f64 * 1e9 / self.end_ns.max(1) as f64;
        match self.load.arrivals {
            Arrivals::Clients { length, .. } if !length.is_zero() => {
                of_whole_run.max(self.answers_while_sending as f64 / length.as_secs_f64())
            }
            _ => of_whole_run,
        }
    }

    /// The result of the load run so far.
    pub fn finish(&self) -> Served {
        let requests = self.latencies.count();
        let divisor = requests.max(1) as f64;
        let mean = |sum: f64| (sum / divisor).round();
        let achieved = self.throughput();
        Served {
            rss_bytes: None,
            rate: self.load.arrivals.rate().unwrap_or(achieved),
            clients: self.load.arrivals.clients(),
            achieved,
            overloaded: self.waited_too_long || self.has_lasting_backlog(),
            streams: self.load.streams,
            shared: self.load.shared,
            max_batch: self.load.max_batch,
            requests,
            mean_batch: divisor / self.batches.max(1) as f64,
            latency_ns: self.latencies.distribution(),
            queue_ns: mean(self.sums.queue),
            copies_ns: mean(self.sums.copies),
            compute_ns: mean(self.sums.compute),
            started_late: self.started_late as f64 / divisor,
            start_delay_ns: mean(self.sums.start_delay),
            over_bound: self.load.bound.is_some().then_some(self.over_bound),
            batches: self.recorded.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::measure::load::Queue;

    const SERVICE: u64 = 1_000_000;

    fn poisson(rate: f64, count: u64) -> LoadRun {
        LoadRun {
            arrivals: Arrivals::Poisson { rate, count, seed: 1 },
            streams: 1,
            shared: false,
            max_batch: 1,
            max_wait: Duration::ZERO,
            bound: None,
        }
    }

    /// Serves a load run from one stream on a scripted clock. `service` gives each batch's time.
    fn serve(load: &LoadRun, service: impl Fn(&Batch) -> u64) -> Served {
        let mut queue = Queue::new(load);
        let mut totals = LoadTotals::new(load);
        let mut now = 0;
        while let Some(due) = queue.due(now) {
            let batch = queue.take(due, due);
            let time = service(&batch);
            now = due + time;
            queue.answer(&batch, now);
            if !totals.add(&batch, BatchTimes { whole: time, compute: time }) {
                break;
            }
        }
        totals.finish()
    }

    fn clients(count: usize) -> LoadRun {
        let lead_in = Duration::from_nanos(count as u64 * SERVICE);
        let length = (3 * lead_in).max(Duration::from_millis(100));
        LoadRun { arrivals: Arrivals::Clients { count, lead_in, length }, ..poisson(1.0, 1) }
    }

    #[test]
    fn clients_of_one_stream_share_its_throughput_and_each_waits_for_all_others() {
        for count in [1, 8, 1024] {
            let served = serve(&clients(count), |_| SERVICE);
            assert_eq!(served.achieved, 1000.0);
            assert_eq!(served.latency_ns.mean, (count as u64 * SERVICE) as f64);
            assert!(served.clients == Some(count) && !served.overloaded, "{served:?}");
        }
    }

    #[test]
    fn waiting_clients_share_a_batch() {
        let served = serve(&LoadRun { max_batch: 4, ..clients(8) }, |_| SERVICE);
        assert_eq!(
            [served.achieved, served.mean_batch, served.latency_ns.mean],
            [4000.0, 4.0, 2e6]
        );
    }

    #[test]
    fn a_slow_last_answer_counts_as_a_latency_and_hardly_lowers_the_throughput() {
        let slow_last = |batch: &Batch| if batch.first == 99 { 100 * SERVICE } else { SERVICE };
        let served = serve(&clients(1), slow_last);
        assert_eq!([served.achieved.round(), served.latency_ns.max], [990.0, 100e6]);
    }

    #[test]
    fn a_fixed_service_time_gives_the_mean_of_an_md1_queue() {
        for load in [0.3, 0.6, 0.9] {
            let served = serve(&poisson(load * 1e3, 400_000), |_| SERVICE);
            let expected = SERVICE as f64 * (1.0 + load / (2.0 * (1.0 - load)));
            assert!((served.latency_ns.mean / expected - 1.0).abs() < 0.05, "{served:?}");
            assert!(!served.overloaded, "{served:?}");
        }
    }

    #[test]
    fn a_stall_counts_for_every_request_behind_it() {
        let stall_once = |batch: &Batch| if batch.first == 300 { 50 * SERVICE } else { SERVICE };
        let served = serve(&poisson(500.0, 1000), stall_once);
        assert!(served.latency_ns.p99.unwrap() > 35e6 && !served.overloaded, "{served:?}");
    }

    #[test]
    fn an_overload_is_labelled_and_a_gross_one_ends_early() {
        let gross = serve(&poisson(2000.0, u64::MAX), |_| SERVICE);
        assert!(gross.overloaded && gross.requests < 3000 && (gross.achieved - 1000.0).abs() < 5.0);
        assert!(serve(&poisson(1100.0, 3000), |_| SERVICE).overloaded);
    }

    #[test]
    fn batches_fill_under_load_and_wait_no_longer_than_allowed() {
        let batched = |rate| LoadRun {
            max_batch: 8,
            max_wait: Duration::from_millis(2),
            ..poisson(rate, 5000)
        };
        let busy = serve(&batched(6000.0), |_| SERVICE);
        let idle = serve(&batched(10.0), |_| SERVICE);
        assert!(busy.mean_batch > 7.0 && !busy.overloaded, "{busy:?}");
        assert!(idle.mean_batch < 1.1 && idle.latency_ns.max == 3e6, "{idle:?}");
    }
}
