//! What the bad commit breaks. Every other commit is asked about that, and about nothing else.

use std::collections::BTreeMap;

use super::search::Finding;
use crate::store::{Check, Identity, Results, Row, Verdict};
use crate::suite::Suite;
use crate::verdict::GPU_USE;
use crate::verdict::Outcome;

/// How one benchmark is broken.
struct Fault {
    limits: Vec<String>,
    metrics: Vec<String>,
    accuracy: bool,
}

pub struct Suspicion(BTreeMap<Identity, Fault>);

fn checks(row: &Row) -> impl Iterator<Item = &Check> {
    row.comparison.iter().flat_map(|it| &it.checks)
}

fn is_wrong(row: &Row) -> bool {
    row.is_inaccurate() || row.export_fault().is_some()
}

impl Suspicion {
    /// `None` where the results break nothing.
    pub fn of(bad: &Results) -> Option<Self> {
        let fault = |row: &Row| {
            let broken = checks(row).filter(|check| check.verdict == Verdict::Regressed);
            let metrics = broken.map(|check| check.metric.clone()).collect();
            (
                row.identity.clone(),
                Fault { limits: row.limits.clone(), metrics, accuracy: is_wrong(row) },
            )
        };
        let broken = bad.results.iter().filter(|row| row.outcome() == Outcome::Regressed);
        Some(Self(broken.map(fault).collect())).filter(|it| !it.0.is_empty())
    }

    /// Keeps only the broken benchmarks, with the bad commit's limits in place of their own.
    pub fn narrow(&self, suite: &mut Suite) {
        suite.keep(|identity| self.0.contains_key(identity));
        for entry in &mut suite.entries {
            entry.spec.settings.limits.clone_from(&self.0[&entry.identity].limits);
        }
    }

    /// A commit is good only if it clearly has none of the faults.
    pub fn judge(&self, results: &Results, good: &Suite) -> Finding {
        let mut finding = Finding::Good;
        for (identity, fault) in &self.0 {
            match results
                .results
                .iter()
                .find(|row| row.identity == *identity && row.verdict() != Some(Verdict::Missing))
            {
                Some(row) => match fault.shows_in(row) {
                    Finding::Bad => return Finding::Bad,
                    Finding::Good => {}
                    skipped => finding = skipped,
                },
                None if good.selected.contains(identity) => {
                    finding = Finding::Skipped(format!("it has no `{}`", identity.id))
                }
                // The benchmark was added later.
                None => {}
            }
        }
        finding
    }
}

impl Fault {
    fn shows_in(&self, row: &Row) -> Finding {
        let (id, asked) =
            (&row.identity.id, || checks(row).filter(|it| self.metrics.contains(&it.metric)));
        let is_clear = self
            .metrics
            .iter()
            .all(|metric| metric == GPU_USE || asked().any(|it| it.metric == *metric))
            && asked().all(|check| check.verdict != Verdict::Inconclusive)
            && (!self.accuracy
                || row.accuracy.as_ref().is_some_and(|it| it.unknown().next().is_none()));
        match &row.error {
            Some(error) => Finding::Skipped(format!("`{id}` fails: {error}")),
            None if self.accuracy && is_wrong(row)
                || asked().any(|it| it.verdict == Verdict::Regressed) =>
            {
                Finding::Bad
            }
            None if is_clear => Finding::Good,
            None => Finding::Skipped(format!("`{id}` is inconclusive")),
        }
    }
}
