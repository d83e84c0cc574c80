//! A candidate of the search: a recipe that has been built and checked for accuracy.

use trtbench_graph::recipe::{Flaw, Recipe};

use crate::store::Checked;
use crate::verdict::Outcome;

#[derive(Clone)]
pub struct Candidate<Engine> {
    pub recipe: Recipe,
    /// What the runner built from the recipe. The policy never looks inside.
    pub engine: Engine,
    /// Whether the backend only emulates the precision, so that the candidate's time says nothing.
    pub is_emulated: bool,
    /// Whether the inputs were generated because the user gave no input files.
    pub has_generated_inputs: bool,
    /// The accuracy check on the input sets that the search sees.
    pub checked: Checked,
    /// The share of the accuracy budget that the candidate uses on the input sets that the search sees.
    pub budget_used: f64,
    /// Whether the candidate failed on the held-out sets, or on all the data.
    pub is_rejected: bool,
    /// The share of the multiply-adds that run in the lower precision, once they have been counted.
    pub share: Option<f64>,
    /// How much `share` would grow if attention were quantised too.
    pub attention_share: f64,
}

impl<Engine> Candidate<Engine> {
    /// The recipe to write for this candidate, given the outcome of its final measurement.
    pub fn final_recipe(&self, outcome: Outcome) -> Recipe {
        let flaw = match outcome {
            Outcome::Fine => None,
            Outcome::Regressed => Some(Flaw::OverBudget),
            Outcome::Inconclusive | Outcome::Failed if self.checked.passes && !self.is_rejected => {
                Some(Flaw::Unconfirmed)
            }
            Outcome::Inconclusive | Outcome::Failed => Some(Flaw::OverBudget),
        };
        let backend = if self.is_emulated { None } else { self.recipe.backend };
        Recipe { flaw, backend, generated_inputs: self.has_generated_inputs, ..self.recipe.clone() }
    }
}
