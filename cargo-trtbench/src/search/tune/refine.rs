//! Tries the builder options and the exact rewrites, one at a time.

use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::Recipe;
use trtbench_graph::rewrite::{self, foldable};
use trtbench_protocol::error::Result;

use super::{Candidate, Search};

enum Change {
    /// A builder option's name, a space and its value.
    Setting(&'static str),
    Fold(String),
    Rewrite(&'static str),
}

impl Change {
    fn name(&self) -> String {
        match self {
            Self::Setting(setting) => format!("--{setting}"),
            Self::Fold(node) => format!("fold `{node}`"),
            Self::Rewrite(name) => (*name).to_owned(),
        }
    }

    /// The recipe of `best` with this change. `None` where the user has set that option, or where
    /// the rewrite has nothing to do.
    fn applied(self, best: &Candidate, model: &Model) -> Result<Option<Recipe>> {
        let (mut recipe, options) = (best.recipe.clone(), &best.job()?.spec.settings.conversion);
        let key = |setting: &str| setting.rsplit_once(['=', ' ']).map(|it| it.0.to_owned());
        match self {
            Self::Setting(new) if recipe.builder.iter().all(|old| key(old) != key(new)) => {
                recipe.builder.push(new.to_owned())
            }
            Self::Fold(node) => recipe.fold.push(node),
            Self::Rewrite(name) if rewrite::fits(model, options, name)? => {
                recipe.rewrites.push(name.to_owned())
            }
            _ => return Ok(None),
        }
        Ok(Some(recipe))
    }
}

impl Search<'_> {
    /// With `is_best`, each gain is a new winner.
    pub(super) fn polish(&mut self, mut best: Candidate, is_best: bool) -> Result<Candidate> {
        let model = Model::read(&best.job()?.prepared.source.path)?;
        let (first, last) =
            best.recipe.backend.map_or((&[][..], &[][..]), |backend| backend.facts().worth_trying);
        let settings = |list: &'static [_]| list.iter().copied().map(Change::Setting);
        let changes = settings(first)
            .chain(foldable(&model)?.into_iter().map(Change::Fold))
            .chain(rewrite::names().map(Change::Rewrite))
            .chain(settings(last));
        for change in changes {
            let (name, is_setting) = (change.name(), matches!(change, Change::Setting(_)));
            let Some(recipe) = self.survive(change.applied(&best, &model))?.flatten() else {
                continue;
            };
            if !self.has_time() {
                break;
            }
            // If the build fails, `make` says why.
            if is_setting && self.lab.repeats(&best, &recipe).unwrap_or(false) {
                self.note(&name, &best, None, Some("the same engine"));
                continue;
            }
            let Some(mut candidate) = self.make(&name, recipe)? else { continue };
            (candidate.share, candidate.attention_share) = (best.share, best.attention_share);
            if self.beats(&name, Some(&best), &candidate)? {
                self.winners.extend(is_best.then(|| candidate.clone()));
                best = candidate;
            }
        }
        Ok(best)
    }
}
