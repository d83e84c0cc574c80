//! Lays a benchmark's input sets out for timing, so that runs can be spread over all of them.
//!
//! Only the first part of a large set is in the cache. For timing, the sets are written to a
//! temporary folder, in the order in which they are taken. A worker holds the first of them, which
//! are thus an even sample of all, and reads any other just before its run.

use std::sync::Arc;

use tempfile::TempDir;
use trtbench_graph::model::inputs::Sources;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::{BuiltJob, Prepared};
use trtbench_protocol::sets::{TensorRole, set_folder, spread, write_set};
use trtbench_runtime::client::Ready;

use super::accuracy::part_folder;

/// The most bytes of a large set that a worker holds, unless one part of it has more.
const HELD_BYTES: usize = 128 << 20;
/// The most sets of a large set that a worker holds. Each needs pinned memory of its own.
const HELD_SETS: usize = 4096;

/// A benchmark with its input sets as workers time them. A *slot* is the number by which a worker
/// knows a set.
pub struct TimedInputs {
    /// The job for the workers that time the benchmark or serve load.
    pub ready: Ready,
    /// The number of input sets, which is 1 for a benchmark that has none.
    pub total: usize,
    /// For a large set, the temporary folder and the number of sets in it.
    written: Option<(Arc<TempDir>, usize)>,
}

impl TimedInputs {
    /// Makes sure that `runs` runs can each have another set. The files of the `other` side are
    /// shared if that side has the same inputs.
    pub fn new(ready: &Ready, runs: usize, other: Option<&Self>) -> Result<Self> {
        let total = ready.prepared().map_or(1, |prepared| prepared.inputs.total.max(1));
        let Some(job) = ready.job.engine().filter(|job| job.prepared.inputs.count < total) else {
            return Ok(Self { ready: ready.clone(), total, written: None });
        };
        let held = held_sets(&job.prepared)?;
        let count = runs.clamp(held, total);
        let folder = match other.and_then(|other| other.folder_for(job, count)) {
            Some(folder) => folder,
            None => Arc::new(write(job, count)?),
        };
        let mut prepared = job.prepared.clone();
        prepared.inputs.folder = folder.path().to_owned();
        prepared.inputs.count = held;
        prepared.reference = None;
        prepared.signature.allow_other_data();
        let ready = ready.with(job.with_prepared(prepared));
        Ok(Self { ready, total, written: Some((folder, count)) })
    }

    fn folder_for(&self, job: &BuiltJob, wanted: usize) -> Option<Arc<TempDir>> {
        let (folder, count) = self.written.as_ref()?;
        let has_same_inputs = self.ready.prepared()?.inputs.key == job.prepared.inputs.key;
        (has_same_inputs && *count >= wanted).then(|| Arc::clone(folder))
    }

    /// Whether the input sets come in several parts, and were laid out anew for timing.
    pub fn is_large(&self) -> bool {
        self.written.is_some()
    }

    /// The slot of the run at this position among all runs.
    pub fn slot_at(&self, position: usize) -> usize {
        match self.written {
            Some((_, count)) => position % count,
            None => spread(position, self.total),
        }
    }

    /// The position among the user's input sets of the set in this slot.
    pub fn set_in(&self, slot: usize) -> usize {
        if self.is_large() { spread(slot, self.total) } else { slot }
    }
}

fn held_sets(Prepared { inputs, signature, .. }: &Prepared) -> Result<usize> {
    let mut set_bytes = 1;
    for (input, range) in signature.inputs.iter().zip(&inputs.shapes.ranges) {
        set_bytes += range.max.bytes(input.dtype)?;
    }
    Ok((HELD_BYTES / set_bytes).min(HELD_SETS).clamp(inputs.count, inputs.total))
}

/// Writes the first `count` sets in the order of timing.
fn write(job: &BuiltJob, count: usize) -> Result<TempDir> {
    let Prepared { inputs, signature, .. } = &job.prepared;
    let folder = part_folder()?;
    let mut slots = vec![None; inputs.total];
    for slot in 0..count {
        slots[spread(slot, inputs.total)] = Some(slot);
    }
    let sources = Sources::find(signature, &job.spec)?;
    let mut sets = sources.sets(inputs);
    for slot in slots {
        let Some(set) = sets.next().transpose()? else {
            bail!("the input files changed while they were read"; "run the benchmark again");
        };
        if let Some(slot) = slot {
            write_set(&set_folder(folder.path(), slot), TensorRole::Input, &set).or_help(
                "timing needs room for the input sets; set TRTBENCH_CACHE_DIR to a larger disk",
            )?;
        }
    }
    Ok(folder)
}
