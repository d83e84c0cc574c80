//! Gives a revision the benchmarks that it lacks, from today's bench files.

use std::collections::{BTreeMap, BTreeSet};

use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::files;

use super::entry::Entry;
use super::selection::Selection;
use super::{plan, revision};
use crate::event::Event;
use crate::side::cargo::Project;
use crate::side::{Attempt, BenchName, Loan, Revision, Side, Tree};
use crate::store::Identity;

/// Which benchmarks a revision is to take from today's bench files.
#[derive(Default)]
pub struct Borrow {
    pub wanted: BTreeSet<Identity>,
    /// Whether today's file replaces the revision's own for these, even where that has them.
    pub replaces_own: bool,
    /// Whether no benchmark of the revision's own bench files is needed.
    pub skips_own: bool,
    /// What must come from today even if the revision has a version of its own.
    pub pinned: BTreeSet<Loan>,
}

impl Borrow {
    /// Borrows those of today's benchmarks that the revision lacks.
    pub fn where_lacking(today: &BTreeSet<Identity>) -> Self {
        Self { wanted: today.clone(), ..Self::default() }
    }
}

/// What came of borrowing one benchmark.
#[derive(Clone)]
pub enum Borrowed {
    /// The benchmark runs on the old code. `upgraded` are the old code's dependencies that could not
    /// keep their locked versions.
    Runs { upgraded: Vec<String> },
    /// The benchmark does not fit the old code, for this reason, and so is new.
    Unfit(String),
    /// The old code itself fails.
    Failed(Error),
}

/// The benchmarks of today's bench files in an old revision.
#[derive(Default)]
pub struct Borrowing {
    /// The wanted benchmarks, and every broken declaration, whose ids may not be the usual ones.
    pub entries: Vec<Entry>,
    pub outcomes: BTreeMap<Identity, Borrowed>,
}

/// Borrows the `wanted` benchmarks. If the revision has compiled benches of its own, a second copy
/// of it is used, so that nothing of today's reaches those.
pub fn borrow(
    side: &mut Side,
    current: &Side,
    selection: &Selection,
    wanted: &BTreeSet<Identity>,
    has_own_benches: bool,
) -> Result<Borrowing> {
    let Some(today) = current.project() else { return Ok(Borrowing::default()) };
    let compile = |side: &mut Side| compile_and_plan(side, today, selection, wanted);
    let result = if has_own_benches { side.in_twin(current, compile) } else { compile(side) };
    side.machine.check_interrupt()?;
    let mut borrowing = result.unwrap_or_else(|error| {
        let failed = |identity: &Identity| (identity.clone(), Borrowed::Failed(error.clone()));
        Borrowing { entries: Vec::new(), outcomes: wanted.iter().map(failed).collect() }
    });
    // The old code is known to compile, so the fault lies with what today's bench brought along.
    if has_own_benches {
        for outcome in borrowing.outcomes.values_mut() {
            if let Borrowed::Failed(error) = outcome {
                *outcome = does_not_compile(error.message());
            }
        }
    }
    Ok(borrowing)
}

fn does_not_compile(reason: &str) -> Borrowed {
    Borrowed::Unfit(format!("today's bench file does not compile against the old code: {reason}"))
}

fn bench_name(identity: &Identity) -> BenchName {
    (identity.package.clone().unwrap_or_default(), identity.target.clone().unwrap_or_default())
}

fn compile_and_plan(
    side: &mut Side,
    today: &Project,
    selection: &Selection,
    wanted: &BTreeSet<Identity>,
) -> Result<Borrowing> {
    let Tree::Revision(old) = &mut side.tree else { return Ok(Borrowing::default()) };
    side.machine.events.send(Event::CompilingBorrowed { commit: &old.commit });
    let names = Vec::from_iter(wanted.iter().map(bench_name).collect::<BTreeSet<_>>());
    let mut binaries = Vec::new();
    let mut by_target = BTreeMap::new();
    for (name, attempt) in old.compile_borrowed(today, &names)? {
        let outcome = match attempt {
            Attempt::Compiled { binary, upgraded } => {
                binaries.push(binary);
                Borrowed::Runs { upgraded }
            }
            Attempt::Refused(reason) => does_not_compile(&reason),
            Attempt::Failed(error) => Borrowed::Failed(error),
        };
        by_target.insert(name, outcome);
    }
    let targets = revision::list(&side.machine, &binaries, old)?;
    let mut entries = plan::entries(side, targets, &selection.overrides)?;

    let mut outcomes = BTreeMap::new();
    if let Tree::Revision(old) = &side.tree {
        entries.retain(|entry| {
            let reason = lacks_model(entry, old);
            if let Some(reason) = &reason
                && wanted.contains(&entry.identity)
            {
                outcomes.insert(entry.identity.clone(), Borrowed::Unfit(reason.clone()));
            }
            reason.is_none() && (wanted.contains(&entry.identity) || entry.error().is_some())
        });
    }
    for identity in wanted {
        let is_declared = entries.iter().any(|entry| entry.identity == *identity);
        let outcome = match by_target.get(&bench_name(identity)) {
            Some(Borrowed::Runs { .. }) if !is_declared => {
                Borrowed::Unfit("today's bench file does not declare it on the old code".to_owned())
            }
            Some(outcome) => outcome.clone(),
            None => continue,
        };
        outcomes.entry(identity.clone()).or_insert(outcome);
    }
    Ok(Borrowing { entries, outcomes })
}

/// Why a benchmark of a bare model has no old side: all that it would time there is today's model.
fn lacks_model(entry: &Entry, old: &Revision) -> Option<String> {
    if entry.spec.settings.subject.is_users_code() {
        return None;
    }
    let mut source = entry.spec.settings.source.clone()?;
    let model = source.path_mut()?;
    let original = old.original(model)?;
    let is_own = model.canonicalize().is_ok_and(|real| !old.loans.contains(&Loan::File(real)));
    (!is_own).then(|| format!("the old side has no model `{}`", files::near(&original)))
}
