//! The state of a search, and the two moves that all its stages use: building a candidate, and
//! deciding whether a candidate wins.

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::error::{Error, ErrorCode, Result};

use super::candidate::Candidate;
use super::comparison::SpeedComparison;
use super::runner::{Breach, CandidateOf, CandidateRunner};
use super::steps::{Decision, StepLog, backend_of};
use crate::event::{Event, Events};
use crate::store::Checked;

/// The checks that a candidate gets before it becomes the result.
pub struct Confirmation<Report> {
    pub recipe: Recipe,
    pub held_out: Option<Checked>,
    /// The measurement on all the data. A candidate that fails on the held-out sets gets none.
    pub report: Option<Report>,
    pub breach: Option<Breach>,
}

pub struct Search<'a, Runner: CandidateRunner> {
    pub runner: &'a Runner,
    pub events: &'a Events,
    pub log: StepLog,
    /// The first candidate that was built. The final speed-up is measured against this candidate.
    pub first: Option<CandidateOf<Runner>>,
    /// Every candidate that was the best at some point. The current best is the last.
    pub winners: Vec<CandidateOf<Runner>>,
    /// The accurate candidates that lost. One of them may keep a limit that every winner breaks.
    pub runners_up: Vec<CandidateOf<Runner>>,
    /// The checks of each candidate that was to be the result.
    pub confirmations: Vec<Confirmation<Runner::Report>>,
    /// The candidate that is closest to keeping the budget, which is the result if nothing wins.
    pub closest: Option<CandidateOf<Runner>>,
    /// The error to report if no candidate could be built.
    pub first_error: Option<Error>,
    /// Whether something was left untried because the time ran out.
    pub cut_short: bool,
}

impl<'a, Runner: CandidateRunner> Search<'a, Runner> {
    pub fn new(runner: &'a Runner, events: &'a Events) -> Self {
        Self {
            runner,
            events,
            log: StepLog::default(),
            first: None,
            winners: Vec::new(),
            runners_up: Vec::new(),
            confirmations: Vec::new(),
            closest: None,
            first_error: None,
            cut_short: false,
        }
    }

    /// Whether there is time to try something more. If there is none, the search is marked as cut short.
    pub fn may_continue(&mut self) -> bool {
        if self.runner.time_left().is_zero() {
            self.cut_short = true;
        }
        !self.cut_short
    }

    /// Turns a candidate's failure into a warning and `None`. Only an interrupt ends the search.
    pub fn tolerate<T>(&mut self, attempt: Result<T>) -> Result<Option<T>> {
        self.runner.check_interrupt()?;
        match attempt {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                if error.code() != ErrorCode::NothingToConvert {
                    self.events.warn(format_args!("a candidate is left out: {}", error.message()));
                }
                self.first_error.get_or_insert(error);
                Ok(None)
            }
        }
    }

    /// Builds and checks a recipe. If that fails, the failure is recorded and the result is `None`.
    pub fn try_build(
        &mut self,
        change: &str,
        recipe: Recipe,
    ) -> Result<Option<CandidateOf<Runner>>> {
        self.events.send(Event::TryingCandidate { change, backend: backend_of(&recipe) });
        let built = self.runner.build(recipe.clone());
        if let Err(error) = &built {
            self.log.record_failure(change, &recipe, error);
        }
        let Some(candidate) = self.tolerate(built)? else { return Ok(None) };
        if self.closest.as_ref().is_none_or(|closest| candidate.budget_used < closest.budget_used) {
            self.closest = Some(candidate.clone());
        }
        Ok(Some(candidate))
    }

    /// Makes a candidate the best if it beats the current best, and returns whether it did.
    pub fn promote_if_better(
        &mut self,
        change: &str,
        candidate: &CandidateOf<Runner>,
    ) -> Result<bool> {
        let best = self.winners.last().cloned();
        let wins = self.is_better(change, best.as_ref(), candidate)?;
        if wins {
            self.winners.push(candidate.clone());
        } else if candidate.checked.passes {
            self.runners_up.push(candidate.clone());
        }
        Ok(wins)
    }

    /// Whether `new` keeps the budget and beats `old`. The decision is recorded as a step.
    pub fn is_better(
        &mut self,
        change: &str,
        old: Option<&CandidateOf<Runner>>,
        new: &CandidateOf<Runner>,
    ) -> Result<bool> {
        let mut comparison = None;
        let decision = match old {
            _ if !new.checked.passes => Decision::OverBudget,
            None => Decision::Kept,
            Some(old) if old.is_emulated => decide_without_times(old, new),
            Some(old) => {
                comparison = self.tolerate(self.runner.compare(old, new))?;
                decide_by_times(comparison)
            }
        };
        self.log.record(change, new, comparison, decision);
        let wins = decision == Decision::Kept;
        if wins {
            let p50_ns = comparison.map(|comparison| comparison.new_ns);
            self.events.send(Event::NewBest { change, p50_ns });
        }
        Ok(wins)
    }
}

/// Decides by a live comparison, which is `None` if the comparison failed.
fn decide_by_times(comparison: Option<SpeedComparison>) -> Decision {
    match comparison {
        Some(comparison) if comparison.is_faster() => Decision::Kept,
        Some(comparison) if !comparison.is_undecided() => Decision::NotClearlyFaster,
        _ => Decision::Undecided,
    }
}

/// Decides against an emulated candidate. Any real engine wins, and another emulation wins if it
/// has more of its work in a lower precision.
fn decide_without_times<Engine>(old: &Candidate<Engine>, new: &Candidate<Engine>) -> Decision {
    if new.is_emulated && expected_gain(new) <= expected_gain(old) {
        Decision::ConvertsLess
    } else {
        Decision::Kept
    }
}

/// Ranks emulated candidates by their share of multiply-adds in the lower precision, where an 8-bit
/// one counts twice. Quantised attention breaks the tie between shares that were not counted.
fn expected_gain<Engine>(candidate: &Candidate<Engine>) -> (f64, bool) {
    let weight = if candidate.recipe.precision.is_quantised() { 2.0 } else { 1.0 };
    (candidate.share.unwrap_or(1.0) * weight, candidate.recipe.attention)
}
