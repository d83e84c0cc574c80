//! Runs both sides of a live comparison on the same inputs, and compares their outputs.

use trtbench_graph::accuracy::{OutputChange, WrittenOutputs, inputs_for_old_side};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::AccuracyOptions;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Client, Ready, Session};

use crate::subject::accuracy::scratch;

/// How far the outputs moved between two sides, each given with the outputs that it wrote. The caller holds the device's lock.
pub fn moved(
    client: &Client,
    (old, before): (&Ready, WrittenOutputs),
    (new, after): (&Ready, WrittenOutputs),
) -> OutputChange {
    let compare = || {
        let (options, models) =
            (&new.job.spec.settings.accuracy, old.job.engine().zip(after.model));
        let Some((job, fed)) =
            models.filter(|(old, new)| old.prepared.inputs.key != new.inputs.key)
        else {
            return OutputChange::between([before, after], options);
        };
        let (folder, mut again) = (scratch()?, job.prepared.clone());
        let inputs = inputs_for_old_side(&job.prepared.inputs, &fed.inputs, folder.path())?;
        (again.inputs, again.reference) = (inputs, None);
        again.signature.allow_other_data();
        Session::start(client, &old.with(job.with_prepared(again.clone())))?
            .outputs(folder.path())?;
        OutputChange::between(
            [WrittenOutputs { model: Some(&again), folder: folder.path() }, after],
            options,
        )
    };
    compare().unwrap_or_else(|error| OutputChange::Unknown(error.message().to_owned()))
}

/// A warning for an engine that gives other outputs than `first` for the same inputs.
pub fn unrepeatable(
    session: &mut Session,
    first: WrittenOutputs,
    options: &AccuracyOptions,
) -> Result<Option<Warning>> {
    /// Sums that are added in another order differ by far less.
    const NOTABLE: f64 = 0.005;
    let folder = scratch()?;
    session.outputs(folder.path())?;
    Ok(match OutputChange::between([first, WrittenOutputs { folder: folder.path(), ..first }], options)? {
        OutputChange::By { share, output, .. } if share > NOTABLE => Some(WarningCode::Unrepeatable.says(format!(
            "two runs on the same inputs differ by {:.1}% in output `{output}`, so the library is at fault and not the model; use `--precision fp32` or `fp16`, or another backend",
            share * 100.0
        ))),
        _ => None,
    })
}
