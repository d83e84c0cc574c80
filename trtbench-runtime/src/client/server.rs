//! One fresh process that serves load.

use std::time::Duration;

use serde_json::json;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::Result;
use trtbench_protocol::request::{Load, Serve, StartServing};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::spec::Launch;

use super::process::Worker;
use super::{Client, Ready};
use crate::measure::Stretch;

/// The caller holds the device's lock for as long as this lives.
pub struct Server<'a> {
    worker: Worker<'a>,
    timeout: Duration,
    /// The Python worker has no queue, and is sent each request from here.
    is_fed: bool,
    pub launch: Option<Launch>,
}

impl<'a> Server<'a> {
    pub fn start(
        client: &'a Client,
        ready: &Ready,
        streams: usize,
        max_batch: usize,
    ) -> Result<Self> {
        let mut worker = Worker::start(&ready.program, &ready.job.spec.id.0, &client.options)?;
        let (subject, patience, is_fed) = (
            ready.job.clone(),
            client.options.build_timeout(),
            ready.job.spec.backend.is_some_and(Backend::needs_python),
        );
        let launch = match is_fed {
            true => worker.ask(Load(subject), patience)?.launch,
            false => worker.ask(StartServing { subject, streams, max_batch }, patience)?,
        };
        Ok(Self { worker, timeout: client.options.run_timeout(), is_fed, launch })
    }

    pub fn serve(&mut self, offer: &LoadRun) -> Result<Served> {
        if self.is_fed {
            let stretch = Stretch::new(offer);
            stretch.attend(&mut |batch| {
                self.worker
                    .ask_untyped(&json!({"serve_one": batch.first}), self.timeout)
                    .map(Duration::from_nanos)
            })?;
            return Ok(stretch.served());
        }
        let length = match &offer.arrivals {
            Arrivals::Poisson { rate, count, .. } => {
                Duration::from_secs_f64((*count as f64 + 30.0) / rate)
            }
            Arrivals::Times(times) => Duration::from_nanos(times.last().copied().unwrap_or(0)),
            Arrivals::Closed(length) => *length,
        };
        self.worker.ask(Serve(offer.clone()), self.timeout + 2 * length + offer.max_wait)
    }
}
