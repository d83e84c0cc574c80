//! The record of a search: one step for each candidate, with what became of the candidate.

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::Error;

use super::candidate::Candidate;
use super::comparison::SpeedComparison;
use crate::store::Step;

/// What the search decided about a candidate.
#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Kept,
    OverBudget,
    /// The candidate is emulated, and an earlier winner has a real time.
    Emulated,
    /// The candidate is emulated, and has no more in the lower precision than the best one has.
    ConvertsLess,
    /// The candidate is the first on its backend, and is refined before it is compared with the best.
    StartOnBackend,
    /// A builder option gave the same plan as before.
    SamePlan,
    /// The candidate is so much slower than the best that no variant of it is tried.
    FarSlower,
    NotClearlyFaster,
    /// The comparison failed, or its times were too unsteady to show a gain.
    Undecided,
}

impl Decision {
    /// The text that the results give for a candidate that was not kept.
    fn note(self) -> Option<&'static str> {
        match self {
            Self::Kept => None,
            Self::OverBudget => Some("over the budget"),
            Self::Emulated => Some("emulated, so its time says nothing"),
            Self::ConvertsLess => Some("converts less"),
            Self::StartOnBackend => Some("the start on this backend"),
            Self::SamePlan => Some("the same engine"),
            Self::FarSlower => Some("slower"),
            Self::NotClearlyFaster => Some("not clearly faster"),
            Self::Undecided => Some("undecided"),
        }
    }
}

#[derive(Default)]
pub struct StepLog {
    pub steps: Vec<Step>,
    /// The changes whose comparison gave no answer.
    pub undecided: Vec<String>,
}

impl StepLog {
    /// Records a candidate that was built, with its comparison if it was timed.
    pub fn record<Engine>(
        &mut self,
        change: &str,
        candidate: &Candidate<Engine>,
        comparison: Option<SpeedComparison>,
        decision: Decision,
    ) {
        // The first winner has no time until another candidate is compared with it.
        if let Some(comparison) = comparison
            && let Some(best) = self.steps.iter_mut().rfind(|step| step.kept)
        {
            best.p50_ns.get_or_insert(comparison.old_ns);
        }
        if decision == Decision::Undecided {
            self.undecided.push(change.to_owned());
        }
        self.steps.push(Step {
            p50_ns: comparison.map(|comparison| comparison.new_ns),
            speed_up: comparison.map(SpeedComparison::speed_up),
            drift: candidate.checked.drift,
            share: candidate.share,
            kept: decision == Decision::Kept,
            note: decision.note().map(str::to_owned),
            ..unmeasured_step(change, &candidate.recipe)
        });
    }

    /// Records a candidate that failed in its measurement on all the data.
    pub fn record_broken_limit(&mut self, recipe: &Recipe) {
        let change = format!("{} on all data and limits", recipe.precision);
        let note = Decision::OverBudget.note().map(str::to_owned);
        self.steps.push(Step { note, ..unmeasured_step(&change, recipe) });
    }

    /// Records a recipe that could not be built or checked.
    pub fn record_failure(&mut self, change: &str, recipe: &Recipe, error: &Error) {
        let note = Some(error.message().to_owned());
        self.steps.push(Step { note, ..unmeasured_step(change, recipe) });
    }
}

/// The backend to show for a recipe. Every recipe of a search names one.
pub fn backend_of(recipe: &Recipe) -> Backend {
    recipe.backend.unwrap_or(Backend::OrtCpu)
}

fn unmeasured_step(change: &str, recipe: &Recipe) -> Step {
    Step {
        change: change.to_owned(),
        backend: backend_of(recipe),
        precision: recipe.precision,
        p50_ns: None,
        speed_up: None,
        drift: None,
        share: None,
        kept: false,
        note: None,
    }
}
