//! Checks a validation set that is too large for one process, a part at a time.
//!
//! Each part is an ordinary job with other inputs, so any worker can run it, and none of it stays
//! on the disk but the reference's outputs.

use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;
use trtbench_graph::accuracy::{Check, SuppliedReferences};
use trtbench_graph::model::inputs::{Sources, next_part};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{InputSets, Prepared, PreparedJob, Reference};
use trtbench_protocol::record::Accuracy;
use trtbench_protocol::{cache, request};
use trtbench_runtime::client::{Access, Client, Ready, Session};

use super::accuracy::score;
use crate::event::Event;
use crate::side::Machine;

/// `None` where the sets that are timed are all there are, or where nothing is checked.
/// The caller does not hold the device's lock.
pub fn validate(machine: &Machine, ready: &Ready) -> Result<Option<Accuracy>> {
    let client = &machine.client;
    let is_large = |it: &Prepared| it.reference.is_some() && it.inputs.total > it.inputs.count;
    let Some(job) = ready.job.engine().filter(|job| is_large(&job.prepared)) else {
        return Ok(None);
    };
    let (first, total) = (&job.prepared, job.prepared.inputs.total);
    let sources = Sources::find(&first.signature, &job.spec)?;
    let has_files = !job.spec.settings.accuracy.references.is_empty();
    let supplied = has_files.then(|| SuppliedReferences::find(job, first)).transpose()?;
    let (mut sets, mut references) =
        (sources.sets(&first.inputs), supplied.as_ref().map(SuppliedReferences::sets));
    for stream in [&mut sets].into_iter().chain(&mut references) {
        stream.take(first.inputs.count).try_for_each(|set| set.map(drop))?;
    }

    let (mut check, mut own_metrics) = (Check::new(job)?, BTreeMap::<String, f64>::new());
    let (mut part, mut folder) = (first.clone(), scratch()?);
    part.signature.allow_other_data();
    part.inputs.item_files.clear();
    loop {
        let (found, InputSets { skipped, count, .. }) = (folder.path().join("found"), &part.inputs);
        let part_job = job.with_prepared(part.clone());
        write_outputs(client, &ready.with(part_job.clone()), &found)?;
        check.add(&part, &found)?;
        for (name, mean) in score(client, &ready.body, &part_job, &found)? {
            *own_metrics.entry(name).or_default() += mean * *count as f64 / total as f64;
        }
        let done = skipped + count;
        if done == total {
            break;
        }
        let text = format!("checking accuracy: {done} of {total} input sets");
        machine.events.send(Event::Progress { label: &job.spec.id.0, text: &text });
        folder = scratch()?;
        let inputs = next_part(&part.inputs, &first.signature, &mut sets, folder.path())?;
        part.inputs = inputs;
        part.reference = Some(match &mut references {
            Some(sets) => SuppliedReferences::write(sets, part.inputs.count, folder.path())?,
            None => reference(client, ready, &job.job.with_prepared(part.clone()))?,
        });
    }
    let mut accuracy = check.finish()?;
    accuracy.metrics.extend(own_metrics);
    Ok(Some(accuracy))
}

/// In the cache, since the system's temporary folder is often memory.
fn scratch() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix(".part").tempdir_in(cache::root()?)?)
}

fn write_outputs(client: &Client, part: &Ready, folder: &Path) -> Result<()> {
    let _lock = client.lock(part.job.clock, Access::Shared)?;
    Session::start(client, part)?.outputs(folder)
}

fn reference(client: &Client, ready: &Ready, part: &PreparedJob) -> Result<Reference> {
    if let Some(reference_source) = &ready.reference_source {
        return reference_source(client, part);
    }
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    client.ask(&client.own.program, &part.spec.id.0, request::Reference(part.clone()))
}
