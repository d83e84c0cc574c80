//! Has the first processes of a side watch what their calls keep, and joins what they saw.

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::record::{Kept, WatchedGrowth};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::Session;

use crate::store::Growth;

/// A leak is the same in every process, so one process looks for it and a second confirms it.
const MAX_WATCHES: usize = 2;

/// What the processes of one side have seen so far.
#[derive(Default)]
pub struct GrowthSoFar {
    host: Vec<Kept>,
    gpu: Vec<Kept>,
    /// The host's memory while many threads called a shared state.
    under_load: Vec<Kept>,
}

impl GrowthSoFar {
    /// Has a process watch the host's memory, if that is still needed. This must come before anything
    /// else that takes memory in the process, and [`Self::add`] must follow it.
    pub fn watch(&self, session: &mut Session, limit: Duration) -> Result<Option<WatchedGrowth>> {
        let is_wanted = self.host.is_empty() || is_open(&self.host) || is_open(&self.gpu);
        if !session.loaded.watches_growth || !is_wanted || self.host.len() >= MAX_WATCHES {
            return Ok(None);
        }
        session.watch_growth(limit).map(Some)
    }

    /// Adds a watch, after the same process has also watched its allocations on the GPU. That slows
    /// the process down, so it comes last. `has_own_card` says that no other program is on the GPU.
    pub fn add(
        &mut self,
        session: &mut Session,
        watched: WatchedGrowth,
        has_own_card: bool,
        limit: Duration,
    ) -> Result<()> {
        self.host.push(watched.host);
        if let Some(card) = watched.card {
            let recorded = session.watch_allocations(limit)?;
            self.gpu.extend(on_gpu(recorded, has_own_card.then_some(card)));
        }
        Ok(())
    }

    /// Whether a further process should watch the host's memory under many callers.
    pub fn wants_load(&self) -> bool {
        let watches = &self.under_load;
        watches.is_empty() || (watches.len() < MAX_WATCHES && watches.iter().any(Kept::is_leak))
    }

    pub fn add_load(&mut self, kept: Kept) {
        self.under_load.push(kept);
    }

    /// The leak under many callers, if it is larger than that of a single caller.
    fn leak_under_load(&self) -> Option<Kept> {
        let alone = joined(&self.host)?;
        joined(&self.under_load).filter(|loaded| loaded.least > alone.most.max(Kept::FINE))
    }

    pub fn summary(&self) -> Option<Growth> {
        let host = self.leak_under_load().or(joined(&self.host))?;
        Some(Growth { host, gpu: joined(&self.gpu) })
    }

    /// Names each leak, so that it shows even where no check fails.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (place, watches) in [("host", &self.host), ("GPU", &self.gpu)] {
            if let Some(leak) = joined(watches).filter(Kept::is_leak) {
                let size = Bytes(leak.bytes as u64);
                warnings.push(WarningCode::Leak.says(format!(
                    "each call keeps {size} of {place} memory; if that is a cache that is still filling, raise --max-time or --warmup"
                )));
            }
        }
        if let Some(leak) = self.leak_under_load() {
            let size = Bytes(leak.bytes as u64);
            let text =
                format!("when many threads call at once, each call keeps {size} of host memory");
            warnings.push(WarningCode::Leak.says(text));
        }
        warnings
    }
}

/// Whether a watch found a leak, or ended while the memory still moved.
fn is_open(watches: &[Kept]) -> bool {
    watches.iter().any(|kept| kept.is_leak() || kept.most > Kept::FINE)
}

/// CUPTI's records are exact. The whole card's memory stands in where there are none, and where it
/// alone shows a leak, as of a buffer that seldom doubles or of memory that is mapped by hand.
fn on_gpu(recorded: Option<Kept>, card: Option<Kept>) -> Option<Kept> {
    match (recorded, card) {
        (Some(recorded), Some(card)) if card.is_leak() && !recorded.is_leak() => Some(card),
        _ => recorded.or(card),
    }
}

/// Joins the watches of one kind of memory. A leak that only one of them saw has 0 as its least size,
/// and so proves no regression.
fn joined(watches: &[Kept]) -> Option<Kept> {
    watches.iter().copied().reduce(|first, second| {
        let has_leak = first.is_leak() || second.is_leak();
        Kept {
            bytes: first.bytes.max(second.bytes),
            least: first.least.min(second.least),
            most: if has_leak { first.most.max(second.most) } else { first.most.min(second.most) },
            resolution: first.resolution.min(second.resolution),
        }
    })
}
