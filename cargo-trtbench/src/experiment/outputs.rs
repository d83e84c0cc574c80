//! Compares the outputs of the two sides of a live comparison.

use trtbench_graph::accuracy::{OutputChange, WrittenOutputs, inputs_for_old_side};
use trtbench_protocol::error::Result;
use trtbench_runtime::client::{Client, Ready, Session};

use crate::subject::accuracy::scratch;

/// Measures how the outputs differ between two sides, each given with the outputs that it wrote.
/// The caller holds the device's lock.
pub fn compare(
    client: &Client,
    old: (&Ready, WrittenOutputs),
    new: (&Ready, WrittenOutputs),
) -> OutputChange {
    try_compare(client, old, new)
        .unwrap_or_else(|error| OutputChange::Unknown(error.message().to_owned()))
}

fn try_compare(
    client: &Client,
    (old, old_outputs): (&Ready, WrittenOutputs),
    (new, new_outputs): (&Ready, WrittenOutputs),
) -> Result<OutputChange> {
    let options = &new.job.spec.settings.accuracy;
    let (Some(old_job), Some(new_model)) = (old.job.engine(), new_outputs.model) else {
        return OutputChange::between([old_outputs, new_outputs], options);
    };
    if old_job.prepared.inputs.key == new_model.inputs.key {
        return OutputChange::between([old_outputs, new_outputs], options);
    }
    // The sides had different inputs, so the old side runs again on the new side's.
    let folder = scratch()?;
    let mut rerun = old_job.prepared.clone();
    rerun.inputs = inputs_for_old_side(&old_job.prepared.inputs, &new_model.inputs, folder.path())?;
    rerun.reference = None;
    rerun.signature.allow_other_data();
    let ready = old.with(old_job.with_prepared(rerun.clone()));
    Session::start(client, &ready)?.outputs(folder.path())?;
    let rerun_outputs = WrittenOutputs { model: Some(&rerun), folder: folder.path() };
    OutputChange::between([rerun_outputs, new_outputs], options)
}
