//! Loads one benchmark, and answers the requests that measure it.

use std::path::Path;

use trtbench_protocol::error::{Error, Result, bail};
use trtbench_protocol::record::AppCheck;
use trtbench_protocol::request::{
    CheckLoaded, Load, Memory, Outputs, Overheads, Record, Request, Sample,
};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};

use super::channel::Channel;
use super::start::{Started, start_benchmark};
use crate::measure::{AppSampler, Sampler, check_app};

/// Loads the benchmark and answers requests until something fails. Returns that failure.
pub fn serve(channel: &Channel, load: &Load) -> Error {
    start_benchmark(&load.0, &mut |started| match started {
        Started::App(sampler) => serve_app(channel, load, sampler),
        Started::Instance(sampler) => serve_instance(channel, load, *sampler),
    })
}

/// Answers the requests for an application.
fn serve_app(channel: &Channel, load: &Load, mut sampler: AppSampler) -> Result<()> {
    channel.answer(load, |_| Ok(sampler.describe()))?;
    loop {
        match channel.next()? {
            Request::Sample(request) => channel
                .answer(&*request, |Sample { count, limit, sets }| {
                    sampler.sample(*count, sets.as_deref(), *limit)
                })?,
            Request::Record(request) => channel
                .answer(&*request, |&Record { count, limit }| sampler.record(count, limit))?,
            Request::Outputs(request) => channel.answer(&*request, |Outputs(folder)| {
                let check = AppCheck { folder: folder.clone(), ..AppCheck::default() };
                check_app(&mut sampler.app, &check).map(drop)
            })?,
            Request::CheckLoaded(request) => channel
                .answer(&*request, |CheckLoaded(check)| check_app(&mut sampler.app, check))?,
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
    loop {
        match channel.next()? {
            Request::Sample(request) => channel
                .answer(&*request, |Sample { count, limit, sets }| {
                    sampler.sample(*count, sets.as_deref(), *limit)
                })?,
            Request::Overheads(request) => channel
                .answer(&*request, |&Overheads { count, limit }| sampler.overheads(count, limit))?,
            Request::Memory => channel.answer(&Memory, |_| sampler.memory())?,
            Request::Outputs(request) => channel.answer(&*request, |Outputs(folder)| {
                write_outputs(&mut sampler, set_count, folder)
            })?,
            _ => bail!("a worker that has loaded a benchmark accepts only requests to measure it"),
        }
    }
}

/// Runs every input set, and writes its outputs into a subfolder of `folder`.
fn write_outputs(sampler: &mut Sampler, set_count: usize, folder: &Path) -> Result<()> {
    for set in 0..set_count {
        let outputs = sampler.outputs_for(set)?;
        write_set(&set_folder(folder, set), TensorRole::Output, &outputs)?;
    }
    Ok(())
}
