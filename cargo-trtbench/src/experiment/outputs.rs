//! Compares outputs: those of the two sides of a live comparison, and those of two runs of one
//! engine.

use trtbench_graph::accuracy::{OutputChange, WrittenOutputs, inputs_for_old_side};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::AccuracyOptions;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Client, Ready, Session};

use crate::subject::accuracy::scratch;

/// The share by which two runs of one engine may differ without a warning. Sums that are only added
/// in another order differ by far less.
const MAX_RUN_TO_RUN_CHANGE: f64 = 0.005;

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

/// Runs the session's inputs again, and warns if the outputs differ from those of the `first` run.
pub fn unrepeatable(
    session: &mut Session,
    first: WrittenOutputs,
    options: &AccuracyOptions,
) -> Result<Option<Warning>> {
    let folder = scratch()?;
    session.outputs(folder.path())?;
    let second = WrittenOutputs { folder: folder.path(), ..first };
    match OutputChange::between([first, second], options)? {
        OutputChange::By { share, output, .. } if share > MAX_RUN_TO_RUN_CHANGE => {
            let text = format!(
                "two runs on the same inputs differ by {:.1}% in output `{output}`, so the library is at fault and not the model; use `--precision fp32` or `fp16`, or another backend",
                share * 100.0
            );
            Ok(Some(WarningCode::Unrepeatable.says(text)))
        }
        _ => Ok(None),
    }
}
