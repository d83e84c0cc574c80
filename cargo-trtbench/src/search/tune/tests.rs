//! Tests the policy of `tune` on scripted candidates.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use trtbench_graph::recipe::{Flaw, Recipe};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::study::PinSelection;

use super::candidate::Candidate;
use super::comparison::SpeedComparison;
use super::runner::{Breach, CandidateOf, CandidateRunner, GroupSaving, Measurement};
use super::{SearchResult, StartingRecipes, search};
use crate::event::{Event, Events};
use crate::store::{Checked, Tuning, Verdict};
use crate::verdict::Outcome;

/// What happens to a scripted candidate.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    HalvesTime,
    DoublesTime,
    BreaksBudget,
    BreaksBudgetOnHeldOutSets,
    BreaksBudgetOnAllData,
    BreaksOtherLimit,
    FailsToBuild,
    UsesUpTime,
    IsInterrupted,
}
use Effect::*;

/// A model whose candidates behave as scripted. A candidate has the effects of all its changes.
#[derive(Default)]
struct ScriptedRunner {
    /// The effects of converting to FP16. FP32 has none.
    fp16: Vec<Effect>,
    /// The foldable nodes, each with the effects of folding it.
    folds: Vec<(&'static str, Vec<Effect>)>,
    /// Whether pinning a node makes any candidate accurate.
    pins_help: bool,
    is_out_of_time: Cell<bool>,
    is_interrupted: Cell<bool>,
}

impl ScriptedRunner {
    fn with_folds(folds: &[(&'static str, &[Effect])]) -> Self {
        let folds = folds.iter().map(|&(node, effects)| (node, effects.to_vec())).collect();
        Self { folds, ..Self::default() }
    }

    fn effects_of(&self, recipe: &Recipe) -> Vec<Effect> {
        let mut all = Vec::new();
        if recipe.precision == Precision::Fp16 {
            all.extend(&self.fp16);
        }
        for (node, effects) in &self.folds {
            if recipe.fold.iter().any(|folded| folded == node) {
                all.extend(effects);
            }
        }
        if self.pins_help && !recipe.keep_fp32.is_empty() {
            all.retain(|effect| {
                !matches!(effect, BreaksBudget | BreaksBudgetOnHeldOutSets | BreaksBudgetOnAllData)
            });
        }
        all
    }
}

fn nanos(effects: &[Effect]) -> f64 {
    let factors = effects.iter().map(|effect| match effect {
        HalvesTime => 0.5,
        DoublesTime => 2.0,
        _ => 1.0,
    });
    1000.0 * factors.product::<f64>()
}

impl CandidateRunner for ScriptedRunner {
    type Engine = Vec<Effect>;
    type Report = Recipe;

    fn build(&self, recipe: Recipe) -> Result<CandidateOf<Self>> {
        let effects = self.effects_of(&recipe);
        if effects.contains(&UsesUpTime) {
            self.is_out_of_time.set(true);
        }
        if effects.contains(&IsInterrupted) {
            self.is_interrupted.set(true);
        }
        if effects.contains(&FailsToBuild) {
            bail!("the builder refused the graph");
        }
        let passes = !effects.contains(&BreaksBudget);
        Ok(Candidate {
            recipe,
            engine: effects,
            is_emulated: false,
            is_rejected: false,
            has_generated_inputs: false,
            checked: Checked { passes, drift: None, sets: 2 },
            budget_used: if passes { 0.5 } else { 2.0 },
            share: None,
            attention_share: 0.0,
        })
    }

    fn builds_same_plan(&self, _: &CandidateOf<Self>, _: &Recipe) -> Result<bool> {
        Ok(false)
    }

    fn check_held_out(&self, candidate: &CandidateOf<Self>) -> Result<Option<Checked>> {
        let passes = !candidate.engine.contains(&BreaksBudgetOnHeldOutSets);
        Ok(Some(Checked { passes, drift: None, sets: 2 }))
    }

    fn measure(&self, candidate: &CandidateOf<Self>) -> Result<Measurement<Recipe>> {
        let breach = candidate.engine.iter().find_map(|effect| match effect {
            BreaksBudgetOnAllData => Some(Breach::Accuracy),
            BreaksOtherLimit => Some(Breach::Other),
            _ => None,
        });
        Ok(Measurement { breach, report: candidate.recipe.clone() })
    }

    fn compare(&self, old: &CandidateOf<Self>, new: &CandidateOf<Self>) -> Result<SpeedComparison> {
        let old_ns = nanos(&old.engine);
        let new_ns = nanos(&new.engine);
        let verdict = if new_ns < old_ns { Verdict::Improved } else { Verdict::Unchanged };
        Ok(SpeedComparison { old_ns, new_ns, verdict })
    }

    fn select_pins(
        &self,
        _: &CandidateOf<Self>,
        _: f64,
        _: &[GroupSaving],
    ) -> Result<PinSelection> {
        let pins = vec!["pinned".to_owned()];
        Ok(PinSelection { calibrator: None, smooth: None, pins, share: 0.8, attention_share: 0.0 })
    }

    fn quantisable_nodes(&self, _: &CandidateOf<Self>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn has_quantisable_attention(&self, _: &CandidateOf<Self>) -> Result<bool> {
        Ok(false)
    }

    fn foldable_nodes(&self, _: &CandidateOf<Self>) -> Result<Vec<String>> {
        Ok(self.folds.iter().map(|(node, _)| node.to_string()).collect())
    }

    fn rewrite_fits(&self, _: &CandidateOf<Self>, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn cache_size_to_try(&self, _: &CandidateOf<Self>) -> Result<Option<usize>> {
        Ok(None)
    }

    fn time_left(&self) -> Duration {
        if self.is_out_of_time.get() { Duration::ZERO } else { Duration::from_secs(60) }
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted.get() {
            bail!("interrupted");
        }
        Ok(())
    }
}

/// Searches from FP16, with FP32 as the fallback.
fn search_with_events(
    runner: &ScriptedRunner,
    events: &Events,
) -> Result<SearchResult<ScriptedRunner>> {
    let recipes = StartingRecipes {
        starts: vec![Recipe::plain(Precision::Fp16, Backend::OrtCpu)],
        fallbacks: vec![Recipe::plain(Precision::Fp32, Backend::OrtCpu)],
    };
    search(runner, events, recipes)
}

/// The chosen recipe and the record of a search that is expected to finish.
fn finished_search(runner: &ScriptedRunner) -> (Recipe, Tuning) {
    let result = search_with_events(runner, &Events::new(|_| {})).unwrap();
    let finished = result.finished.unwrap();
    assert_eq!(finished.report, result.chosen.recipe, "another candidate was measured");
    (result.chosen.recipe, finished.tuning)
}

/// Lists each step of a search as the change that was tried and its outcome.
fn steps(tuning: &Tuning) -> Vec<(&str, &str)> {
    let steps = tuning.steps.iter();
    steps.map(|step| (step.change.as_str(), step.note.as_deref().unwrap_or("kept"))).collect()
}

#[test]
fn a_faster_accurate_candidate_wins_and_a_slower_one_does_not() {
    let runner = ScriptedRunner::with_folds(&[("a", &[HalvesTime]), ("b", &[DoublesTime])]);
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.fold, ["a"]);
    assert_eq!(
        steps(&tuning),
        [("plain fp16", "kept"), ("fold `a`", "kept"), ("fold `b`", "not clearly faster")]
    );
    assert_eq!(tuning.steps[0].p50_ns, Some(1000.0));
    assert_eq!(tuning.speed_up, Some(2.0));
    assert!(tuning.held_out.unwrap().passes && !tuning.cut_short);
}

#[test]
fn a_faster_candidate_over_the_budget_does_not_win() {
    let runner = ScriptedRunner::with_folds(&[("a", &[HalvesTime, BreaksBudget])]);
    let (recipe, tuning) = finished_search(&runner);
    assert!(recipe.fold.is_empty());
    assert_eq!(steps(&tuning), [("plain fp16", "kept"), ("fold `a`", "over the budget")]);
    assert_eq!(tuning.speed_up, None);
}

#[test]
fn a_winner_that_fails_on_the_held_out_sets_gives_way_to_the_winner_before() {
    let runner = ScriptedRunner::with_folds(&[
        ("a", &[HalvesTime]),
        ("b", &[HalvesTime, BreaksBudgetOnHeldOutSets]),
    ]);
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.fold, ["a"]);
    assert!(recipe.keep_fp32.is_empty());
    assert_eq!(
        steps(&tuning)[2..4],
        [("fold `b`", "kept"), ("checked on other inputs", "over the budget")]
    );
    assert!(tuning.held_out.unwrap().passes);
}

#[test]
fn a_winner_that_fails_on_the_held_out_sets_is_kept_with_pins_that_fix_it() {
    let mut runner = ScriptedRunner::with_folds(&[("a", &[HalvesTime, BreaksBudgetOnHeldOutSets])]);
    runner.pins_help = true;
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.fold, ["a"]);
    assert_eq!(recipe.keep_fp32, ["pinned"]);
    assert_eq!(steps(&tuning).last(), Some(&("fp16, 1 left out", "kept")));
    assert_eq!(tuning.share, Some(0.8));
    assert!(tuning.held_out.unwrap().passes);
}

#[test]
fn a_winner_that_fails_on_all_the_data_gives_way_to_the_next_safer_candidate() {
    let mut runner = ScriptedRunner::with_folds(&[("a", &[HalvesTime, BreaksBudgetOnAllData])]);
    assert_eq!(finished_search(&runner).0, Recipe::plain(Precision::Fp16, Backend::OrtCpu));
    runner.pins_help = true;
    let (recipe, _) = finished_search(&runner);
    assert!(recipe.fold == ["a"] && recipe.keep_fp32 == ["pinned"]);

    runner.fp16 = vec![BreaksOtherLimit];
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.precision, Precision::Fp32);
    assert!(steps(&tuning).contains(&("fp16 on all data and limits", "over the budget")));
}

#[test]
fn a_slower_precision_is_chosen_if_the_winner_breaks_a_limit() {
    let runner = ScriptedRunner { fp16: vec![HalvesTime, BreaksOtherLimit], ..Default::default() };
    let plain = |precision| Recipe::plain(precision, Backend::OrtCpu);
    let starts = vec![plain(Precision::Fp16), plain(Precision::Bf16)];
    let recipes = StartingRecipes { starts, fallbacks: Vec::new() };
    let chosen = search(&runner, &Events::new(|_| {}), recipes).unwrap().chosen;
    assert!(chosen.recipe.precision == Precision::Bf16 && !chosen.is_rejected);
}

#[test]
fn fp32_is_the_fallback_even_when_the_time_is_up() {
    let runner = ScriptedRunner { fp16: vec![BreaksBudget, UsesUpTime], ..Default::default() };
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.precision, Precision::Fp32);
    assert_eq!(
        steps(&tuning),
        [
            ("plain fp16", "over the budget"),
            ("fp16, 1 left out", "over the budget"),
            ("plain fp32", "kept")
        ]
    );
    assert!(tuning.keeps_budget() && tuning.cut_short);
}

#[test]
fn a_search_that_runs_out_of_time_tries_nothing_new_and_still_confirms() {
    let runner =
        ScriptedRunner::with_folds(&[("a", &[HalvesTime, UsesUpTime]), ("b", &[HalvesTime])]);
    let (recipe, tuning) = finished_search(&runner);
    assert_eq!(recipe.fold, ["a"]);
    assert_eq!(steps(&tuning), [("plain fp16", "kept"), ("fold `a`", "kept")]);
    assert!(tuning.cut_short && tuning.held_out.unwrap().passes);
}

#[test]
fn an_interrupted_search_gives_its_best_so_far_as_unconfirmed() {
    let runner =
        ScriptedRunner::with_folds(&[("a", &[HalvesTime]), ("b", &[HalvesTime, IsInterrupted])]);
    let result = search_with_events(&runner, &Events::new(|_| {})).unwrap();
    assert_eq!(result.finished.err().unwrap().message(), "interrupted");
    let recipe = result.chosen.final_recipe(Outcome::Failed);
    assert_eq!(recipe.fold, ["a"]);
    assert_eq!(recipe.flaw, Some(Flaw::Unconfirmed));
}

#[test]
fn a_candidate_that_fails_to_build_gets_a_warning_and_the_search_goes_on() {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&warnings);
    let events = Events::new(move |event| {
        if let Event::Warning(text) = event {
            received.lock().unwrap().push(text.to_owned());
        }
    });
    let runner = ScriptedRunner::with_folds(&[("a", &[FailsToBuild]), ("b", &[HalvesTime])]);
    let result = search_with_events(&runner, &events).unwrap();
    assert_eq!(result.chosen.recipe.fold, ["b"]);
    assert_eq!(
        steps(&result.finished.unwrap().tuning)[1],
        ("fold `a`", "the builder refused the graph")
    );
    assert_eq!(
        *warnings.lock().unwrap(),
        ["a candidate is left out: the builder refused the graph"]
    );
}

#[test]
fn a_search_that_builds_nothing_fails_with_the_first_error() {
    let runner = ScriptedRunner { fp16: vec![FailsToBuild], ..Default::default() };
    let error = search_with_events(&runner, &Events::new(|_| {})).err().unwrap();
    assert_eq!(error.message(), "the builder refused the graph");
}
