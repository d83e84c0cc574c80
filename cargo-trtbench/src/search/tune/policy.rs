//! The order of a search: explore each starting recipe, confirm the winner, and fall back if nothing
//! keeps the budget.

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::error::{Error, Result};

use super::candidate::Candidate;
use super::pins::AccurateCandidate;
use super::refine::Refining;
use super::runner::{CandidateOf, CandidateRunner};
use super::starts::StartingRecipes;
use super::state::Search;
use super::steps::Decision;
use crate::event::Events;
use crate::store::{Checked, Tuning};

pub struct SearchResult<Engine> {
    /// The best candidate, or the closest one if none keeps the budget.
    pub chosen: Candidate<Engine>,
    /// The record of the search, or the interrupt or error that ended the search early.
    pub tuning: Result<Tuning>,
}

/// Runs a whole search. The search fails only if no candidate was built: one that ends early still
/// has its best candidate so far.
pub fn search<Runner: CandidateRunner>(
    runner: &Runner,
    events: &Events,
    recipes: StartingRecipes,
) -> Result<SearchResult<Runner::Engine>> {
    let mut search = Search::new(runner, events);
    let held_out = search.find_confirmed_winner(recipes);
    let Some(chosen) = search.winners.last().or(search.closest.as_ref()).cloned() else {
        let cause = held_out.err().or(search.first_error);
        return Err(cause.unwrap_or_else(|| Error::new("no candidate was built")));
    };
    let tuning = held_out.and_then(|held_out| search.into_record(&chosen, held_out));
    Ok(SearchResult { chosen, tuning })
}

impl<Runner: CandidateRunner> Search<'_, Runner> {
    /// Returns the check on the held-out sets, if there was one.
    fn find_confirmed_winner(&mut self, recipes: StartingRecipes) -> Result<Option<Checked>> {
        for recipe in recipes.starts {
            self.explore(recipe)?;
        }
        let held_out = self.confirm()?;
        let nothing_keeps_budget = self.winners.is_empty() && self.first.is_some();
        if !nothing_keeps_budget || recipes.fallbacks.is_empty() {
            return Ok(held_out);
        }
        // The fallbacks are tried as they are, even when the time is up.
        for recipe in recipes.fallbacks {
            let change = format!("plain {}", recipe.precision);
            if let Some(candidate) = self.try_build(&change, recipe)? {
                self.promote_if_better(&change, &candidate)?;
            }
        }
        self.confirm()
    }

    /// Searches from the plain recipe of one precision on one backend.
    fn explore(&mut self, mut recipe: Recipe) -> Result<()> {
        if self.first.is_some() && !self.may_continue() {
            return Ok(());
        }
        let is_refined = self.inherit_winning_changes(&mut recipe);
        let precision = recipe.precision;
        let change = if is_refined { precision.to_string() } else { format!("plain {precision}") };
        let Some(start) = self.try_build(&change, recipe)? else { return Ok(()) };
        self.first.get_or_insert_with(|| start.clone());
        if start.is_emulated && self.winners.iter().any(|winner| !winner.is_emulated) {
            self.log.record(&change, &start, None, Decision::Emulated);
            return Ok(());
        }
        let attempt = self.make_accurate(&change, start);
        let Some(AccurateCandidate { change, mut candidate }) = self.tolerate(attempt)?.flatten()
        else {
            return Ok(());
        };
        if is_refined || candidate.is_emulated {
            self.promote_if_better(&change, &candidate)?;
        } else {
            candidate = self.refine_and_promote(&change, candidate)?;
        }
        self.try_quantised_attention(&candidate)
    }

    /// Copies into `recipe` the changes that have already won on its backend, so that they are not
    /// tried again. Returns whether the backend has had a winner with a real time.
    fn inherit_winning_changes(&self, recipe: &mut Recipe) -> bool {
        let mut timed_winners = self.winners.iter().filter(|winner| !winner.is_emulated);
        let Some(winner) = timed_winners.rfind(|winner| winner.recipe.backend == recipe.backend)
        else {
            return false;
        };
        recipe.fold.clone_from(&winner.recipe.fold);
        recipe.rewrites.clone_from(&winner.recipe.rewrites);
        recipe.builder.clone_from(&winner.recipe.builder);
        recipe.keep_fp32.clone_from(&winner.recipe.keep_fp32);
        true
    }

    /// Refines the first accurate candidate on a backend, and makes it the best if it wins.
    fn refine_and_promote(
        &mut self,
        change: &str,
        start: CandidateOf<Runner>,
    ) -> Result<CandidateOf<Runner>> {
        if self.winners.is_empty() {
            // With nothing to beat, any accurate candidate wins.
            self.promote_if_better(change, &start)?;
            return self.refine(start, Refining::OverallBest);
        }
        // The candidate may win only once it is refined, so the comparison with the best comes last.
        self.log.record(change, &start, None, Decision::StartOnBackend);
        let refined = self.refine(start, Refining::OtherBackend)?;
        self.promote_if_better("the best on this backend", &refined)?;
        Ok(refined)
    }

    /// How many times as fast `chosen` is as the first candidate. Returns `None` if the two are the
    /// same, or if either is emulated.
    fn speed_up(&self, chosen: &CandidateOf<Runner>) -> Result<Option<f64>> {
        let Some(first) = &self.first else { return Ok(None) };
        if first.is_emulated || chosen.is_emulated || first.recipe == chosen.recipe {
            return Ok(None);
        }
        Ok(Some(self.runner.compare(first, chosen)?.speed_up()))
    }

    fn into_record(
        self,
        chosen: &CandidateOf<Runner>,
        held_out: Option<Checked>,
    ) -> Result<Tuning> {
        Ok(Tuning {
            held_out,
            speed_up: self.speed_up(chosen)?,
            share: if chosen.recipe.precision.is_converted() { chosen.share } else { None },
            within_budget: chosen.checked.passes,
            generated_inputs: chosen.has_generated_inputs,
            cut_short: self.cut_short,
            undecided: self.log.undecided,
            steps: self.log.steps,
        })
    }
}
