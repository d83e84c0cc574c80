//! Serves the requests for an application's own code.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::request::{Load, Outputs, Request};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};

use super::channel::Channel;
use crate::measure::AppSampler;

/// Returns only with an error.
pub fn serve(channel: &Channel, request: &Load, mut sampler: AppSampler) -> Result<()> {
    channel.answer(request, |_| Ok(sampler.describe()))?;
    loop {
        match channel.next()? {
            Request::Sample(it) => channel.answer(&*it, |it| sampler.sample(it.count, it.limit)),
            Request::Record(it) => channel.answer(&*it, |it| sampler.record(it.count, it.limit)),
            Request::Outputs(it) => channel.answer(&*it, |Outputs(folder)| {
                write_set(&set_folder(folder, 0), TensorRole::Output, &sampler.app.outputs)
            }),
            _ => bail!("a worker measures one application, and does nothing else"),
        }?;
    }
}
