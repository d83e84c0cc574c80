//! The order of a search: explore each starting recipe, confirm the winner, and fall back if nothing
//! keeps the budget.

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::error::{Error, Result};

use super::pins::AccurateCandidate;
use super::refine::Refining;
use super::runner::{CandidateOf, CandidateRunner};
use super::starts::StartingRecipes;
use super::state::Search;
use super::steps::Decision;
use crate::event::Events;
use crate::store::Tuning;

pub struct SearchResult<Runner: CandidateRunner> {
    /// The best candidate, or the closest one if none keeps the budget.
    pub chosen: CandidateOf<Runner>,
    /// What the search found, or the interrupt or error that ended the search early.
    pub finished: Result<Finished<Runner::Report>>,
}

pub struct Finished<Report> {
    /// The record of the search.
    pub tuning: Tuning,
    /// The chosen candidate's measurement on all the data.
    pub report: Report,
}

/// Runs a whole search. The search fails only if no candidate was built: one that ends early still
/// has its best candidate so far.
pub fn search<Runner: CandidateRunner>(
    runner: &Runner,
    events: &Events,
    recipes: StartingRecipes,
) -> Result<SearchResult<Runner>> {
    let mut search = Search::new(runner, events);
    let searched = search.find_confirmed_winner(recipes);
    let Some(mut chosen) = search.winners.last().or(search.closest.as_ref()).cloned() else {
        let cause = searched.err().or(search.first_error);
        return Err(cause.unwrap_or_else(|| Error::new("no candidate was built")));
    };
    let confirmation = search.confirmation_of(&chosen);
    chosen.is_rejected =
        confirmation.is_some_and(|position| search.confirmations[position].breach.is_some());
    let finished = searched.and_then(|()| search.finish(&chosen));
    Ok(SearchResult { chosen, finished })
}

impl<Runner: CandidateRunner> Search<'_, Runner> {
    fn find_confirmed_winner(&mut self, recipes: StartingRecipes) -> Result<()> {
        for recipe in recipes.starts {
            self.explore(recipe)?;
        }
        self.confirm()?;
        let nothing_keeps_budget = self.winners.is_empty() && self.first.is_some();
        if !nothing_keeps_budget {
            return Ok(());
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
        recipe.cache_size = winner.recipe.cache_size;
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

    /// Draws up the record of the search, and measures the chosen candidate if that is still to do.
    fn finish(mut self, chosen: &CandidateOf<Runner>) -> Result<Finished<Runner::Report>> {
        let position = self.confirmation_of(chosen);
        let confirmation = position.map(|position| self.confirmations.swap_remove(position));
        let held_out = confirmation.as_ref().and_then(|confirmation| confirmation.held_out);
        let report = match confirmation.and_then(|confirmation| confirmation.report) {
            Some(report) => report,
            None => self.runner.measure(chosen)?.report,
        };
        let tuning = Tuning {
            held_out,
            speed_up: self.speed_up(chosen)?,
            share: if chosen.recipe.precision.is_converted() { chosen.share } else { None },
            within_budget: chosen.checked.passes,
            generated_inputs: chosen.has_generated_inputs,
            cut_short: self.cut_short,
            undecided: self.log.undecided,
            steps: self.log.steps,
            original_p50_ns: None,
            plain_session: None,
            context_session: None,
        };
        Ok(Finished { tuning, report })
    }
}
