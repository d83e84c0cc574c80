//! Loads one benchmark, and answers the requests that measure it.

use std::path::Path;

use trtbench_protocol::error::{Error, Result, bail};
use trtbench_protocol::record::{AppCheck, Samples};
use trtbench_protocol::request::{
    CheckAtOnce, CheckLoaded, Load, Memory, Outputs, Overheads, Record, Request, Sample,
    WatchAllocations, WatchGrowth, WatchGrowthAtOnce,
};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::system;
use trtbench_protocol::units::Bytes;

use super::channel::Channel;
use super::start::{Started, start_benchmark};
use crate::measure::{
    AppSampler, GrowthWatch, Sampler, check_app, check_at_once, watch_allocations,
    watch_growth_at_once,
};

/// Loads the benchmark and answers requests until something fails. Returns that failure.
pub fn serve(channel: &Channel, load: &Load) -> Error {
    start_benchmark(&load.0, &mut |started| match started {
        Started::App(sampler) => serve_app(channel, load, *sampler),
        Started::Instance(sampler) => serve_instance(channel, load, *sampler),
    })
}

/// Answers the requests for an application.
fn serve_app(channel: &Channel, load: &Load, mut sampler: AppSampler) -> Result<()> {
    channel.answer(load, |_| Ok(sampler.describe()))?;
    let mut watch = GrowthWatch::start();
    loop {
        watch.read(&sampler);
        match channel.next()? {
            Request::Sample(request) => {
                channel.answer(&*request, |Sample { count, limit, sets }| {
                    sampler.sample(*count, sets.as_deref(), *limit).map(with_peak_resident)
                })?
            }
            Request::Record(request) => channel
                .answer(&*request, |&Record { count, limit }| sampler.record(count, limit))?,
            Request::WatchGrowth(request) => channel
                .answer(&*request, |&WatchGrowth(limit)| watch.finish(&mut sampler, limit))?,
            Request::WatchAllocations(request) => {
                channel.answer(&*request, |&WatchAllocations(limit)| {
                    watch_allocations(&mut sampler, load.0.gpu.as_ref(), limit)
                })?
            }
            Request::Outputs(request) => channel.answer(&*request, |Outputs(folder)| {
                let check = AppCheck { folder: folder.clone(), ..AppCheck::default() };
                check_app(&mut sampler.app, &check).map(drop)
            })?,
            #[cfg(feature = "tracing")]
            Request::Stages(request) => {
                channel.answer(&*request, |limit| sampler.stages(limit.0))?
            }
            Request::CheckLoaded(request) => channel
                .answer(&*request, |CheckLoaded(check)| check_app(&mut sampler.app, check))?,
            Request::CheckAtOnce(request) => channel
                .answer(&*request, |CheckAtOnce(check, callers)| {
                    check_at_once(&mut sampler.app, check, *callers)
                })?,
            Request::WatchGrowthAtOnce(request) => {
                channel.answer(&*request, |&WatchGrowthAtOnce(limit, callers)| {
                    watch_growth_at_once(&sampler.app, &sampler.contexts, callers, limit)
                })?
            }
            _ => {
                bail!("a worker that has loaded an application accepts only requests to measure it")
            }
        }
    }
}

/// Answers the requests for an engine or a closure.
fn serve_instance(channel: &Channel, load: &Load, mut sampler: Sampler) -> Result<()> {
    let set_count = load.0.engine().map_or(0, |job| job.prepared.inputs.count);
    channel.answer(load, |_| Ok(sampler.describe()))?;
    let is_closure = load.0.spec.settings.subject.is_users_code();
    let mut watch = GrowthWatch::start();
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    let mut decoder = super::decoder::DecoderRequests::new(load);
    loop {
        if is_closure {
            watch.read(&sampler);
        }
        match channel.next()? {
            Request::Sample(request) => {
                channel.answer(&*request, |Sample { count, limit, sets }| {
                    sampler.sample(*count, sets.as_deref(), *limit).map(with_peak_resident)
                })?
            }
            Request::Overheads(request) => channel
                .answer(&*request, |&Overheads { count, limit }| sampler.overheads(count, limit))?,
            Request::Memory => channel.answer(&Memory, |_| sampler.memory())?,
            Request::WatchGrowth(request) => channel
                .answer(&*request, |&WatchGrowth(limit)| watch.finish(&mut sampler, limit))?,
            Request::WatchAllocations(request) => {
                channel.answer(&*request, |&WatchAllocations(limit)| {
                    watch_allocations(&mut sampler, load.0.gpu.as_ref(), limit)
                })?
            }
            #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
            request @ (Request::Outputs(_) | Request::Generate(_))
                if let Some(decoder) = &mut decoder =>
            {
                decoder.answer(channel, request, sampler.lend_instance())?
            }
            Request::Outputs(request) => channel.answer(&*request, |Outputs(folder)| {
                write_outputs(&mut sampler, set_count, folder)
            })?,
            _ => bail!("a worker that has loaded a benchmark accepts only requests to measure it"),
        }
    }
}

/// Adds the peak of the resident memory. Outputs and recordings are asked for only after the last
/// samples, so their buffers are not part of it.
fn with_peak_resident(samples: Samples) -> Samples {
    Samples { peak_resident: system::pages().map(|pages| Bytes(pages.peak_resident)), ..samples }
}

/// Runs every input set, and writes its outputs into a subfolder of `folder`.
fn write_outputs(sampler: &mut Sampler, set_count: usize, folder: &Path) -> Result<()> {
    for set in 0..set_count {
        let outputs = sampler.outputs_for(set)?;
        write_set(&set_folder(folder, set), TensorRole::Output, &outputs)?;
    }
    Ok(())
}
