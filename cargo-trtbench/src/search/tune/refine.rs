//! Tries builder options, exact rewrites and quantised attention on a candidate, one at a time.

use trtbench_graph::recipe::Recipe;
use trtbench_graph::rewrite;
use trtbench_protocol::error::Result;

use super::runner::{CandidateOf, CandidateRunner};
use super::state::Search;
use super::steps::Decision;

/// One change to a recipe that leaves the model's results as they are.
enum Change {
    /// Sets a builder option. The text is the option's name, a space and its value.
    BuilderOption(&'static str),
    /// Folds the named convolution.
    Fold(String),
    /// Applies the named rewrite.
    Rewrite(&'static str),
    /// Gives a decoder a KV cache of this size.
    CacheSize(usize),
}

impl Change {
    fn name(&self) -> String {
        match self {
            Self::BuilderOption(setting) => format!("--{setting}"),
            Self::Fold(node) => format!("fold `{node}`"),
            Self::Rewrite(name) => (*name).to_owned(),
            Self::CacheSize(size) => format!("--cache-size {size}"),
        }
    }

    /// The recipe of `best` with this change. Returns `None` if the user has already set the builder
    /// option, or if the rewrite has nothing to do.
    fn apply_to<Runner: CandidateRunner>(
        &self,
        best: &CandidateOf<Runner>,
        runner: &Runner,
    ) -> Result<Option<Recipe>> {
        let mut recipe = best.recipe.clone();
        match self {
            Self::BuilderOption(setting) => {
                if recipe.builder.iter().any(|known| option_key(known) == option_key(setting)) {
                    return Ok(None);
                }
                recipe.builder.push((*setting).to_owned());
            }
            Self::CacheSize(size) => recipe.cache_size = Some(*size),
            Self::Fold(node) => recipe.fold.push(node.clone()),
            Self::Rewrite(name) => {
                if !runner.rewrite_fits(best, name)? {
                    return Ok(None);
                }
                recipe.rewrites.push((*name).to_owned());
            }
        }
        Ok(Some(recipe))
    }
}

/// A builder option without its value, such as `provider-option prefer_nhwc`.
fn option_key(setting: &str) -> Option<&str> {
    setting.rsplit_once(['=', ' ']).map(|(key, _value)| key)
}

/// Which candidate is being refined.
#[derive(Clone, Copy, PartialEq)]
pub enum Refining {
    /// The best candidate of the search, so each gain is a new winner.
    OverallBest,
    /// The start on another backend, which has yet to be compared with the best candidate.
    OtherBackend,
}

impl<Runner: CandidateRunner> Search<'_, Runner> {
    /// Tries each change on a candidate, and returns the candidate with all the changes that won.
    pub fn refine(
        &mut self,
        mut best: CandidateOf<Runner>,
        refining: Refining,
    ) -> Result<CandidateOf<Runner>> {
        for change in self.changes_to_try(&best)? {
            let applied = change.apply_to(&best, self.runner);
            let Some(recipe) = self.tolerate(applied)?.flatten() else { continue };
            if !self.may_continue() {
                break;
            }
            let name = change.name();
            // A build error is ignored here, because `try_build` meets it again and reports it.
            if matches!(change, Change::BuilderOption(_))
                && self.runner.builds_same_plan(&best, &recipe).unwrap_or(false)
            {
                self.log.record(&name, &best, None, Decision::SamePlan);
                continue;
            }
            let Some(mut candidate) = self.try_build(&name, recipe)? else { continue };
            candidate.share = best.share;
            candidate.attention_share = best.attention_share;
            if self.is_better(&name, Some(&best), &candidate)? {
                if refining == Refining::OverallBest {
                    self.winners.push(candidate.clone());
                }
                best = candidate;
            }
        }
        Ok(best)
    }

    /// The changes in the order to try them. The backend says which of its builder options come
    /// before the changes to the graph, and which come after.
    fn changes_to_try(&self, start: &CandidateOf<Runner>) -> Result<Vec<Change>> {
        let backend_options = start.recipe.backend.map(|backend| backend.facts().worth_trying);
        let (early_options, late_options) = backend_options.unwrap_or_default();
        let mut changes =
            Vec::from_iter(self.runner.cache_size_to_try(start)?.map(Change::CacheSize));
        changes.extend(early_options.iter().copied().map(Change::BuilderOption));
        changes.extend(self.runner.foldable_nodes(start)?.into_iter().map(Change::Fold));
        changes.extend(rewrite::names().map(Change::Rewrite));
        changes.extend(late_options.iter().copied().map(Change::BuilderOption));
        Ok(changes)
    }

    /// Tries a quantised candidate with its attention quantised too. The change is tried even on a
    /// candidate that has lost, because the change may put that candidate ahead.
    pub fn try_quantised_attention(&mut self, start: &CandidateOf<Runner>) -> Result<()> {
        let precision = start.recipe.precision;
        let applies = precision.is_quantised() && self.runner.has_quantisable_attention(start)?;
        if !applies || !self.may_continue() {
            return Ok(());
        }
        let change = format!("{precision}, attention too");
        let recipe = Recipe { attention: true, ..start.recipe.clone() };
        if let Some(mut candidate) = self.try_build(&change, recipe)? {
            candidate.share = start.share.map(|share| share + start.attention_share);
            self.promote_if_better(&change, &candidate)?;
        }
        Ok(())
    }
}
