//! Confirms the winner: first on the held-out input sets, which the search did not see, and then on
//! all the data and against every limit.

use trtbench_protocol::error::Result;

use super::candidate::Candidate;
use super::pins::MARGINS;
use super::runner::{Breach, CandidateOf, CandidateRunner};
use super::state::{Confirmation, Search};
use super::steps::Decision;

impl<Runner: CandidateRunner> Search<'_, Runner> {
    /// Leaves a confirmed candidate as the last winner, or else no winner. A winner that fails gives
    /// way to a more accurate variant of itself, to the winner before it, or at last to a runner-up.
    pub fn confirm(&mut self) -> Result<()> {
        loop {
            if self.winners.is_empty() {
                self.winners.extend(self.runners_up.pop());
            }
            let Some(winner) = self.winners.last().cloned() else { return Ok(()) };
            let Some(breach) = self.find_breach(&winner)? else { return Ok(()) };
            self.winners.pop();
            self.closest = Some(winner.clone());
            if breach == Breach::Accuracy {
                self.promote_more_accurate_variant(&winner)?;
            }
        }
    }

    /// Pins more nodes of a failed winner until it is confirmed. The variant becomes the best
    /// candidate if it also beats the winner before.
    fn promote_more_accurate_variant(&mut self, failed: &CandidateOf<Runner>) -> Result<()> {
        for &margin in &MARGINS[1..] {
            if !self.may_continue() {
                break;
            }
            let attempt = self.pin_until_accurate(failed, &[], &[margin]);
            let Some(variant) = self.tolerate(attempt)?.flatten() else { break };
            if self.find_breach(&variant.candidate)?.is_none() {
                self.promote_if_better(&variant.change, &variant.candidate)?;
                break;
            }
        }
        Ok(())
    }

    /// The position of a candidate's checks in `confirmations`, if it has had any.
    pub fn confirmation_of(&self, candidate: &CandidateOf<Runner>) -> Option<usize> {
        self.confirmations.iter().position(|known| known.recipe == candidate.recipe)
    }

    /// Checks a candidate unless that has been done, and records a failure as a step.
    fn find_breach(&mut self, candidate: &CandidateOf<Runner>) -> Result<Option<Breach>> {
        if let Some(position) = self.confirmation_of(candidate) {
            return Ok(self.confirmations[position].breach);
        }
        let held_out = self.runner.check_held_out(candidate)?;
        let mut report = None;
        let breach = if let Some(checked) = held_out.filter(|checked| !checked.passes) {
            let failed = Candidate { checked, ..candidate.clone() };
            self.log.record("checked on other inputs", &failed, None, Decision::OverBudget);
            Some(Breach::Accuracy)
        } else {
            let measurement = self.runner.measure(candidate)?;
            if measurement.breach.is_some() {
                self.log.record_broken_limit(&candidate.recipe);
            }
            report = Some(measurement.report);
            measurement.breach
        };
        let recipe = candidate.recipe.clone();
        self.confirmations.push(Confirmation { recipe, held_out, report, breach });
        Ok(breach)
    }
}
