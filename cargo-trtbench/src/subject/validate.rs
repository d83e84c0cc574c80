//! Checks a validation set that is too large for one process, a part at a time.
//!
//! Each part is an ordinary job with other inputs, so any worker can run it. Only the reference's
//! outputs stay on the disk afterwards.

use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;
use trtbench_graph::accuracy::{Check, SuppliedReferences};
use trtbench_graph::model::inputs::{Sources, next_part};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{BuiltJob, PreparedJob, Reference};
use trtbench_protocol::record::Accuracy;
use trtbench_protocol::{cache, request};
use trtbench_runtime::client::{Access, Client, Ready, Session};

use super::accuracy::score;
use crate::event::Event;
use crate::side::Machine;

/// Checks the accuracy on every input set. Returns `None` if the timed sets are all there are, or
/// if there is no reference. The caller must not hold the device's lock.
pub fn validate(machine: &Machine, ready: &Ready) -> Result<Option<Accuracy>> {
    let Some(job) = ready.job.engine() else { return Ok(None) };
    let inputs = &job.prepared.inputs;
    if job.prepared.reference.is_none() || inputs.total <= inputs.count {
        return Ok(None);
    }
    check_in_parts(machine, ready, job).map(Some)
}

fn check_in_parts(machine: &Machine, ready: &Ready, job: &BuiltJob) -> Result<Accuracy> {
    let client = &machine.client;
    let first_part = &job.prepared;
    let total = first_part.inputs.total;
    let sources = Sources::find(&first_part.signature, &job.spec)?;
    let supplied = if job.spec.settings.accuracy.references.is_empty() {
        None
    } else {
        Some(SuppliedReferences::find(job, first_part)?)
    };
    let mut input_sets = sources.sets(&first_part.inputs);
    let mut reference_sets = supplied.as_ref().map(SuppliedReferences::sets);
    // The first part is prepared already.
    skip(&mut input_sets, first_part.inputs.count)?;
    if let Some(sets) = &mut reference_sets {
        skip(sets, first_part.inputs.count)?;
    }

    let mut check = Check::new(job)?;
    let mut user_metrics = BTreeMap::<String, f64>::new();
    let mut folder = scratch()?;
    let mut part = first_part.clone();
    part.signature.allow_other_data();
    part.inputs.item_files.clear();
    loop {
        let outputs = folder.path().join("found");
        let part_job = job.with_prepared(part.clone());
        write_outputs(client, &ready.with(part_job.clone()), &outputs)?;
        check.add(&part, &outputs)?;
        for (name, mean) in score(client, &ready.body, &part_job, &outputs)? {
            let weighted = mean * part.inputs.count as f64 / total as f64;
            *user_metrics.entry(name).or_default() += weighted;
        }
        let done = part.inputs.skipped + part.inputs.count;
        if done == total {
            break;
        }
        let text = format!("checking accuracy: {done} of {total} input sets");
        machine.events.send(Event::Progress { label: &job.spec.id.0, text: &text });

        folder = scratch()?;
        part.inputs =
            next_part(&part.inputs, &first_part.signature, &mut input_sets, folder.path())?;
        part.reference = Some(match &mut reference_sets {
            Some(sets) => SuppliedReferences::write(sets, part.inputs.count, folder.path())?,
            None => reference(client, ready, &job.job.with_prepared(part.clone()))?,
        });
    }
    let mut accuracy = check.finish()?;
    accuracy.metrics.extend(user_metrics);
    Ok(accuracy)
}

/// Reads and discards `count` sets, and fails if one of them cannot be read.
fn skip<T>(sets: &mut impl Iterator<Item = Result<T>>, count: usize) -> Result<()> {
    for set in sets.take(count) {
        set?;
    }
    Ok(())
}

/// Makes a temporary folder for one part. It is in the cache, since the system's temporary folder
/// is often held in memory.
fn scratch() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix(".part").tempdir_in(cache::root()?)?)
}

fn write_outputs(client: &Client, part: &Ready, folder: &Path) -> Result<()> {
    let _lock = client.lock(part.job.clock, Access::Shared)?;
    Session::start(client, part)?.outputs(folder)
}

/// Computes the reference's outputs for one part.
fn reference(client: &Client, ready: &Ready, part: &PreparedJob) -> Result<Reference> {
    if let Some(reference_source) = &ready.reference_source {
        return reference_source(client, part);
    }
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    client.ask(&client.own.program, &part.spec.id.0, request::Reference(part.clone()))
}
