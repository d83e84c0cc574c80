//! Finds the old side of each benchmark.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::spec::BenchId;
use trtbench_runtime::client::Ready;

use crate::side::Side;
use crate::store::{Identity, Indexed, Row, Verdict};
use crate::subject::{Purpose, blank_row, build_all};
use crate::suite::{Entry, Suite};
use crate::verdict::{self, Old};

/// What a suite is compared with.
pub enum Other<'a> {
    Nothing,
    Stored(&'a Indexed<'a>),
    Live(&'a Side, &'a Suite),
    /// An old side whose benchmarks could not even be listed.
    Failed(&'a Error),
}

/// The old side of one benchmark.
pub enum OldBenchmark<'a> {
    Stored(Old<'a>),
    Live(&'a Entry, Box<Ready>),
    Failed(Error),
}

/// What the benchmarks of one declaration have in common.
fn declared_as(entry: &Entry) -> (&Option<String>, &Option<String>, &str) {
    (&entry.identity.package, &entry.identity.target, &entry.spec.settings.name)
}

impl<'a> Other<'a> {
    /// Stored results as the old side of `suite`. They must have one of its benchmarks.
    pub fn stored(stored: &'a Indexed<'a>, suite: &Suite) -> Result<Self> {
        suite.require_overlap(stored.results.iter().map(|row| &row.identity))?;
        Ok(Self::Stored(stored))
    }

    /// An old side to measure in turns with `suite`. It must have one of its benchmarks, unless a
    /// fault in a declaration may have changed its ids.
    pub fn live(side: &'a Side, old: &'a Suite, suite: &Suite) -> Result<Self> {
        if old.broken.is_empty() {
            suite.require_overlap(&old.selected)?;
        }
        Ok(Self::Live(side, old))
    }

    /// One for each entry, built.
    pub fn benchmarks_for(&self, suite: &Suite) -> Vec<OldBenchmark<'a>> {
        let entries = suite.entries.iter();
        let (side, old) = match *self {
            Self::Nothing => return entries.map(|_| OldBenchmark::Stored(Old::NotAsked)).collect(),
            Self::Stored(stored) => {
                return entries
                    .map(|it| OldBenchmark::Stored(Old::stored(stored, &it.identity)))
                    .collect();
            }
            Self::Failed(error) => {
                return entries.map(|_| OldBenchmark::Failed(error.clone())).collect();
            }
            Self::Live(side, old) => (side, old),
        };
        let by_identity: HashMap<&Identity, &Entry> =
            old.entries.iter().map(|it| (&it.identity, it)).collect();
        // A declaration that failed has not set its sizes, so its ids are not the usual ones.
        let broken: HashMap<_, _> = old.broken.iter().map(|it| (declared_as(it), it)).collect();
        let twins: Vec<Option<&Entry>> = entries
            .map(|it| by_identity.get(&it.identity).or(broken.get(&declared_as(it))).copied())
            .collect();
        let to_build: Vec<Entry> = twins.iter().flatten().map(|&it| it.clone()).collect();
        let mut built = build_all(side, &to_build, Purpose::Measuring).into_iter();
        let rival = |twin: Option<_>| match twin.and_then(|twin| Some((twin, built.next()?))) {
            Some((twin, Ok(ready))) => OldBenchmark::Live(twin, Box::new(ready)),
            Some((_, Err(error))) => OldBenchmark::Failed(error),
            None => OldBenchmark::Stored(Old::Absent),
        };
        twins.into_iter().map(rival).collect()
    }

    /// The old id of a model that has changed, and that no longer has any of its old ids.
    pub fn former_id(&self, suite: &Suite, entry: &Entry, row: &Row) -> Option<BenchId> {
        let model = row.model.as_ref().filter(|_| row.verdict() == Some(Verdict::New))?;
        let old: Vec<(&Identity, bool)> = match self {
            Self::Nothing | Self::Failed(_) => return None,
            // A baseline keeps only the file's name.
            Self::Stored(stored) => {
                let name = &entry.spec.settings.name;
                let same = |it: &'a Row| {
                    let old = it
                        .model
                        .as_ref()
                        .filter(|old| old.path.file_name() == model.path.file_name())?;
                    it.identity
                        .id
                        .is_variant_of(name)
                        .then_some((&it.identity, old.hash != model.hash))
                };
                stored.results.iter().filter_map(same).collect()
            }
            // The old revision repeats each file's whole path.
            Self::Live(_, old) => {
                let same = |it: &'a Entry| {
                    let mut source = it.spec.settings.source.clone()?;
                    let path = source.path_mut().filter(|it| {
                        model.path.strip_prefix("/").is_ok_and(|own| it.ends_with(own))
                    })?;
                    Some((
                        &it.identity,
                        Digest::of_file(path).ok()? != Digest::of_file(&model.path).ok()?,
                    ))
                };
                old.entries.iter().filter_map(same).collect()
            }
        };
        let all_gone = old.iter().all(|(identity, _)| !suite.selected.contains(identity));
        old.into_iter()
            .find(|(_, changed)| all_gone && *changed)
            .map(|(identity, _)| identity.id.clone())
    }

    /// A row for each benchmark that only the other side has.
    pub fn missing(&self, suite: &Suite) -> Vec<Row> {
        let absent = |row: &Row| suite.lacks(&row.identity).then(|| verdict::missing(row));
        match self {
            Self::Nothing | Self::Failed(_) => Vec::new(),
            Self::Stored(stored) => stored.results.iter().filter_map(absent).collect(),
            Self::Live(_, old) => {
                let ours: HashSet<_> = suite.entries.iter().map(declared_as).collect();
                let stood_in =
                    |it: &&Entry| it.error().is_some() && ours.contains(&declared_as(it));
                old.entries
                    .iter()
                    .filter(|it| !stood_in(it))
                    .filter_map(|it| absent(&blank_row(it)))
                    .collect()
            }
        }
    }
}

impl<'a> OldBenchmark<'a> {
    pub fn live(&self) -> Option<(&Entry, &Ready)> {
        if let Self::Live(entry, ready) = self { Some((entry, ready)) } else { None }
    }

    pub fn ready(&self) -> Option<&Ready> {
        self.live().map(|(_, ready)| ready)
    }

    /// What a rival that is not measured now has to compare with.
    pub fn stored(&self) -> Old<'a> {
        match self {
            Self::Stored(old) => old.clone(),
            Self::Live(..) => Old::Absent,
            Self::Failed(error) => Old::Failed(error.clone()),
        }
    }

    pub fn is_compared(&self) -> bool {
        matches!(self, Self::Live(..) | Self::Stored(Old::Stored(_)))
    }

    pub fn stored_processes(&self) -> usize {
        self.stored().observed().map_or(0, |old| old.row.processes.len())
    }
}
