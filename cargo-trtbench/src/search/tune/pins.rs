//! Chooses the nodes to leave out of the lower precision (the pins): nodes in which the precision
//! saves no time, and nodes that break the accuracy budget.

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::error::Result;
use trtbench_protocol::study::PinSelection;

use super::runner::{CandidateOf, CandidateRunner, GroupSaving};
use super::state::Search;
use super::steps::Decision;
use crate::event::Event;

/// The shares of the budget that the emulation aims for, in turn, until a real run keeps the budget.
pub const MARGINS: [f64; 3] = [0.9, 0.7, 0.4];
/// The number of parts of a graph in which the saving of a quantised precision is timed.
const GROUPS: usize = 4;
/// A quantised graph that takes this many times as long as the best candidate is given up. Leaving
/// some of its parts in floats would not make it win.
const HOPELESS_SLOWDOWN: f64 = 1.3;

/// A candidate that keeps the accuracy budget, with the description of its step in the search.
pub struct AccurateCandidate<Runner: CandidateRunner> {
    pub change: String,
    pub candidate: CandidateOf<Runner>,
}

impl<Runner: CandidateRunner> Search<'_, Runner> {
    /// Turns the first candidate of a precision into one that keeps the budget. Returns `None` if no
    /// such candidate is found, or if the precision is too slow to win.
    pub fn make_accurate(
        &mut self,
        change: &str,
        mut start: CandidateOf<Runner>,
    ) -> Result<Option<AccurateCandidate<Runner>>> {
        let mut savings = Vec::new();
        if !start.is_emulated && start.recipe.precision.is_quantised() {
            if self.is_hopeless(change, &start)? {
                return Ok(None);
            }
            (start, savings) = self.time_groups(start)?;
        }
        if start.checked.passes {
            return Ok(Some(AccurateCandidate { change: change.to_owned(), candidate: start }));
        }
        self.log.record(change, &start, None, Decision::OverBudget);
        self.pin_until_accurate(&start, &savings, &MARGINS)
    }

    /// Whether a quantised candidate is far slower than the best. If so, that is recorded as a step.
    fn is_hopeless(&mut self, change: &str, start: &CandidateOf<Runner>) -> Result<bool> {
        let Some(best) = self.winners.last() else { return Ok(false) };
        let comparison = self.runner.compare(best, start)?;
        let is_hopeless = comparison.new_ns > HOPELESS_SLOWDOWN * comparison.old_ns;
        if is_hopeless {
            self.log.record(change, start, Some(comparison), Decision::FarSlower);
        }
        Ok(is_hopeless)
    }

    /// Times a quantised graph with each group of nodes left in floats, which counts the casts too.
    /// In the returned candidate, the groups that are faster in floats stay in floats.
    fn time_groups(
        &mut self,
        start: CandidateOf<Runner>,
    ) -> Result<(CandidateOf<Runner>, Vec<GroupSaving>)> {
        let nodes = self.runner.quantisable_nodes(&start)?;
        let group_size = nodes.len().div_ceil(GROUPS).max(1);
        let mut savings = Vec::new();
        let mut recipe = start.recipe.clone();
        for group in nodes.chunks(group_size) {
            let is_whole_graph = group.len() == nodes.len();
            if is_whole_graph || !self.may_continue() {
                break;
            }
            let precision = recipe.precision;
            self.events.send(Event::TimingPart { precision, first_node: &group[0] });
            let in_floats = Recipe { unquantised: group.to_vec(), ..start.recipe.clone() };
            let comparison = self.runner.compare(&start, &self.runner.build(in_floats)?)?;
            if comparison.is_faster() {
                recipe.unquantised.extend_from_slice(group);
            }
            let saved_ns = (comparison.new_ns - comparison.old_ns).max(1.0);
            savings.push((group.to_vec(), saved_ns));
        }
        let is_partly_in_floats = (1..nodes.len()).contains(&recipe.unquantised.len());
        let candidate = if is_partly_in_floats { self.runner.build(recipe)? } else { start };
        Ok((candidate, savings))
    }

    /// Asks the emulation for pins at each margin in turn, until a real run keeps the budget.
    pub fn pin_until_accurate(
        &mut self,
        start: &CandidateOf<Runner>,
        savings: &[GroupSaving],
        margins: &[f64],
    ) -> Result<Option<AccurateCandidate<Runner>>> {
        if !start.recipe.precision.is_converted() {
            return Ok(None);
        }
        for &margin in margins {
            let selection = self.runner.select_pins(start, margin, savings)?;
            let recipe = with_selection(&start.recipe, &selection);
            let change = describe(&recipe, selection.pins.len());
            let Some(mut candidate) = self.try_build(&change, recipe)? else { break };
            candidate.share = Some(selection.share);
            candidate.attention_share = selection.attention_share;
            if candidate.checked.passes {
                return Ok(Some(AccurateCandidate { change, candidate }));
            }
            self.log.record(&change, &candidate, None, Decision::OverBudget);
            if !self.may_continue() {
                break;
            }
        }
        Ok(None)
    }
}

fn with_selection(start: &Recipe, selection: &PinSelection) -> Recipe {
    let mut recipe = start.clone();
    if recipe.precision.is_quantised() {
        recipe.set_calibrator(selection.calibrator);
        recipe.smooth = selection.smooth;
        recipe.unquantised.extend_from_slice(&selection.pins);
    } else {
        recipe.keep_fp32.extend_from_slice(&selection.pins);
    }
    recipe
}

/// Describes a step of the search, such as "int8, calibrated by max, 2 left out".
fn describe(recipe: &Recipe, new_pins: usize) -> String {
    let mut parts = vec![recipe.precision.to_string()];
    if recipe.precision.is_quantised()
        && let Some(method) = &recipe.calibrator
    {
        parts.push(format!("calibrated by {method}"));
    }
    if let Some(share) = recipe.smooth {
        parts.push(format!("outliers moved by {share}"));
    }
    if recipe.attention {
        parts.push("attention too".to_owned());
    }
    if new_pins > 0 {
        let pins =
            if recipe.precision.is_quantised() { &recipe.unquantised } else { &recipe.keep_fp32 };
        let more = if pins.len() > new_pins { " more" } else { "" };
        parts.push(format!("{new_pins}{more} left out"));
    }
    parts.join(", ")
}
