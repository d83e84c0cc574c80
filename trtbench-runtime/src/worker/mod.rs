//! The worker: a process that does one step of one benchmark for a client, and then ends.

mod app;
mod channel;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod models;
mod serving;
mod start;

use std::collections::BTreeMap;

use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::request::*;
use trtbench_protocol::sets::{TensorRole, set_folder, spool, write_set};

use self::channel::{Channel, die};
use self::start::{Running, with_subject};
use crate::bench::{Mode, registry};
use crate::gpu;
use crate::measure::Sampler;

/// If a client started this process as a worker, serves it and never returns.
pub fn serve_if_asked() {
    let Some(value) = std::env::var_os(WORKER_VARIABLE) else { return };
    if value != WORKER_VALUE {
        eprintln!("cargo-trtbench is too old for this bench binary; install it again");
    } else if let Err(error) = Channel::open().and_then(|channel| serve(&channel)) {
        eprintln!("the worker stopped: {error}");
    }
    die();
}

fn serve(channel: &Channel) -> Result<()> {
    loop {
        match channel.next()? {
            Request::List => channel.answer(&List, |_| registry::attributes()),
            Request::Declare(it) => {
                channel.answer(&*it, |Declare(function)| registry::find(function)?.declare())
            }
            Request::Probe(it) => channel.answer(&*it, |Probe(ordinal)| gpu::probe(*ordinal)),
            Request::Spool(it) => channel.answer(&*it, |Spool(function)| {
                spool(function, |take| registry::find(function)?.run(Mode::Sampling(take)))
            }),
            Request::Score(it) => channel.answer(&*it, |Score(job, folder)| {
                let body =
                    registry::find(job.spec.settings.function.as_deref().unwrap_or_default())?;
                let mut metrics = BTreeMap::new();
                body.run(Mode::Scoring(&job.prepared, folder, &mut metrics)).map(|()| metrics)
            }),
            Request::StartServing(it) => {
                serving::serve(channel, &it).or_else(|error| channel.refuse(error))
            }
            Request::Load(it) => channel.answer(&*it, |request| Err(load(channel, request))),
            #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
            other => models::serve(channel, other),
            #[cfg(not(any(feature = "ort", feature = "tensorrt-rtx")))]
            _ => refuse(channel),
        }?;
    }
}

fn refuse(channel: &Channel) -> Result<()> {
    channel.refuse(error!("the worker has nothing loaded, or no backend, for this request"))
}

/// Serves the requests for one instance, and so returns only with an error.
fn load(channel: &Channel, request: &Load) -> Error {
    with_subject(&request.0, &mut |running| match running {
        Running::App(sampler) => app::serve(channel, request, sampler),
        Running::Instance(sampler) => measure(channel, request, *sampler),
    })
}

fn measure(channel: &Channel, request: &Load, mut sampler: Sampler) -> Result<()> {
    let sets = request.0.engine().map_or(0, |job| job.prepared.inputs.count);
    channel.answer(request, |_| Ok(sampler.describe()))?;
    loop {
        match channel.next()? {
            Request::Sample(it) => channel.answer(&*it, |it| sampler.sample(it.count, it.limit)),
            Request::Overheads(it) => {
                channel.answer(&*it, |it| sampler.overheads(it.count, it.limit))
            }
            Request::Memory => channel.answer(&Memory, |_| sampler.memory()),
            Request::Outputs(it) => channel.answer(&*it, |Outputs(folder)| {
                (0..sets).try_for_each(|set| {
                    write_set(
                        &set_folder(folder, set),
                        TensorRole::Output,
                        &sampler.outputs_for(set)?,
                    )
                })
            }),
            _ => bail!("a worker measures one instance, and does nothing else"),
        }?;
    }
}
