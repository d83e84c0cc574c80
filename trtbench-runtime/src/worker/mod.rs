//! The worker: a process that does one step of one benchmark for a client, and then ends.

mod channel;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod decoder;
mod measuring;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod models;
mod serving;
mod start;
mod streams;
mod versions;

use std::collections::BTreeMap;
use std::path::PathBuf;

use trtbench_protocol::error::Result;
use trtbench_protocol::request::{
    Declare, List, Probe, Request, Score, Spool, WORKER_VALUE, WORKER_VARIABLE,
};
use trtbench_protocol::sets::spool;

use self::channel::{Channel, exit_now};
use crate::bench::{Mode, registry};
use crate::gpu;

/// If a client started this process as a worker, answers the client's requests and never returns.
pub fn serve_if_asked() {
    let Some(value) = std::env::var_os(WORKER_VARIABLE) else { return };
    if value != WORKER_VALUE {
        eprintln!("cargo-trtbench is too old for this bench binary; install it again");
    } else if let Err(error) = Channel::open().and_then(|channel| serve(&channel)) {
        eprintln!("the worker stopped: {error}");
    }
    exit_now();
}

/// Answers requests until the channel fails.
fn serve(channel: &Channel) -> Result<()> {
    loop {
        dispatch(channel, channel.next()?)?;
    }
}

fn dispatch(channel: &Channel, request: Request) -> Result<()> {
    match request {
        Request::List => channel.answer(&List, |_| registry::attributes()),
        Request::Declare(request) => {
            channel.answer(&*request, |Declare(function)| registry::find(function)?.declare())
        }
        Request::Probe(request) => channel.answer(&*request, |Probe(index)| gpu::probe(*index)),
        Request::LibraryVersion(request) => channel.answer(&*request, versions::read),
        Request::Spool(request) => channel.answer(&*request, write_calibration_samples),
        Request::Score(request) => channel.answer(&*request, compute_metrics),
        Request::CheckFresh(request) => channel.answer(&*request, start::check_fresh),
        // These two requests start a loop of their own, which returns only with an error.
        Request::StartServing(request) => {
            serving::serve(channel, &request).or_else(|error| channel.refuse(error))
        }
        Request::Load(request) => {
            channel.answer(&*request, |request| Err(measuring::serve(channel, request)))
        }
        #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
        other => models::dispatch(channel, other),
        #[cfg(not(any(feature = "ort", feature = "tensorrt-rtx")))]
        _ => channel.refuse_unsupported(),
    }
}

/// Writes the calibration samples of a bench function into a folder, and returns the folder.
fn write_calibration_samples(Spool(function): &Spool) -> Result<PathBuf> {
    spool(function, |write| registry::find(function)?.run(Mode::Calibrating(write)))
}

/// Computes the metrics that a bench function defines, on the outputs in a folder.
fn compute_metrics(Score(job, folder): &Score) -> Result<BTreeMap<String, f64>> {
    let mut metrics = BTreeMap::new();
    let body = registry::body_of(&job.spec.settings)?;
    body.run(Mode::Scoring(&job.prepared, folder, &mut metrics))?;
    Ok(metrics)
}
