//! Drives a fresh worker process that serves load runs.

use std::time::Duration;

use serde_json::json;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::compatibility::fill_in_batches;
use trtbench_protocol::error::Result;
use trtbench_protocol::request::{Load, Serve, StartServing};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::sets::spread;
use trtbench_protocol::spec::Launch;

use super::process::Worker;
use super::steps::Ready;
use super::workers::Client;
use crate::measure::ActiveLoadRun;

/// A worker that is ready for load runs. The caller must hold the device's lock while this lives.
pub struct Server<'a> {
    worker: Worker<'a>,
    timeout: Duration,
    /// The time of one request in the first load run, which is a closed loop.
    request_time: Option<Duration>,
    /// Whether the queue of requests runs in this process. The Python worker has no queue of its
    /// own, so it is sent one request at a time.
    queues_locally: bool,
    /// The number of input sets that the worker holds.
    input_sets: usize,
    /// How the worker launches an inference, or `None` on the wall clock.
    pub launch: Option<Launch>,
}

impl<'a> Server<'a> {
    /// Starts a worker that can serve from `streams` streams, in batches of up to `max_batch`.
    pub fn start(
        client: &'a Client,
        ready: &Ready,
        streams: usize,
        max_batch: usize,
    ) -> Result<Self> {
        let mut worker = Worker::start(&ready.program, &ready.job.spec.id.0, &client.options)?;
        let job = ready.job.clone();
        let load_timeout = client.options.build_timeout();
        let queues_locally = job.spec.backend.is_some_and(Backend::needs_python);
        let launch = if queues_locally {
            worker.ask(Load(job), load_timeout)?.launch
        } else {
            worker.ask(StartServing { subject: job, streams, max_batch }, load_timeout)?
        };
        let input_sets = ready.prepared().map_or(1, |prepared| prepared.inputs.count);
        Ok(Self {
            worker,
            timeout: client.options.run_timeout(),
            request_time: None,
            queues_locally,
            input_sets,
            launch,
        })
    }

    /// Serves one load run, and returns its result.
    pub fn serve(&mut self, load: &LoadRun) -> Result<Served> {
        let mut served = if self.queues_locally {
            self.serve_from_local_queue(load)?
        } else {
            let timeout = self.timeout + 2 * schedule_length(&load.arrivals) + load.max_wait;
            self.worker.ask(Serve(load.clone()), timeout + self.time_to_drain(load))?
        };
        if self.request_time.is_none() {
            self.request_time = Duration::try_from_secs_f64(1.0 / served.achieved).ok();
        }
        // A trace ends with a request and not with a gap, so its run is too short to count either
        // rate over. They are set here, so that they hold for the workers of every release.
        if let Arrivals::Times(_) = load.arrivals
            && let Some(rate) = load.arrivals.rate()
        {
            served.rate = rate;
            served.achieved = served.achieved.min(rate);
        }
        fill_in_batches(&mut served);
        Ok(served)
    }

    /// Allows for the requests that may still wait when the last one has been sent.
    fn time_to_drain(&self, load: &LoadRun) -> Duration {
        /// An overload of a shared state shows only once several requests wait for each caller.
        const MARGIN: u32 = 4;
        let callers = if load.shared { load.usable_streams() } else { 0 };
        let waiting = load.arrivals.clients().unwrap_or(callers) as u32;
        self.request_time.unwrap_or_default() * waiting * MARGIN
    }

    fn serve_from_local_queue(&mut self, load: &LoadRun) -> Result<Served> {
        let run = ActiveLoadRun::new(load);
        run.serve_as_stream(&mut |batch| {
            let request = json!({"serve_one": spread(batch.first as usize, self.input_sets)});
            self.worker.ask_untyped(&request, self.timeout).map(Duration::from_nanos)
        })?;
        Ok(run.result())
    }
}

/// Estimates how long it takes until all requests have arrived.
fn schedule_length(arrivals: &Arrivals) -> Duration {
    /// A short random schedule can take far longer than its mean, so this many requests are added.
    const MARGIN: f64 = 30.0;
    match arrivals {
        Arrivals::Poisson { rate, count, .. } => {
            Duration::from_secs_f64((*count as f64 + MARGIN) / rate)
        }
        Arrivals::Times(times) => Duration::from_nanos(times.last().copied().unwrap_or(0)),
        Arrivals::Closed(length) | Arrivals::Clients { length, .. } => *length,
    }
}
