//! Checks the winner on the held-out input sets, which the search did not see.

use trtbench_protocol::error::Result;

use super::candidate::Candidate;
use super::pins::MARGINS;
use super::runner::{CandidateOf, CandidateRunner};
use super::state::Search;
use super::steps::Decision;
use crate::store::Checked;

impl<Runner: CandidateRunner> Search<'_, Runner> {
    /// Checks the best candidate on the held-out sets. A winner that fails gives way to a more
    /// accurate variant of itself, or else to the winner before it.
    ///
    /// Returns the last winner's check, or `None` if no input set was held out or nothing has won.
    pub fn confirm(&mut self) -> Result<Option<Checked>> {
        let mut last_failure = None;
        while let Some(winner) = self.winners.last().cloned()
            && !winner.held_out_sets().is_empty()
        {
            let checked = self.check_held_out(&winner)?;
            if checked.passes {
                return Ok(Some(checked));
            }
            last_failure = Some(checked);
            self.winners.pop();
            self.closest = Some(winner.clone());
            if let Some(checked) = self.promote_more_accurate_variant(&winner)? {
                return Ok(Some(checked));
            }
        }
        Ok(last_failure)
    }

    /// Pins more nodes of a failed winner until it passes on the held-out sets. Returns that check if
    /// the variant also beats the current best.
    fn promote_more_accurate_variant(
        &mut self,
        failed: &CandidateOf<Runner>,
    ) -> Result<Option<Checked>> {
        for &margin in &MARGINS[1..] {
            if !self.may_continue() {
                break;
            }
            let attempt = self.pin_until_accurate(failed, &[], &[margin]);
            let Some(variant) = self.tolerate(attempt)?.flatten() else { break };
            let checked = self.check_held_out(&variant.candidate)?;
            if checked.passes {
                let wins = self.promote_if_better(&variant.change, &variant.candidate)?;
                return Ok(wins.then_some(checked));
            }
        }
        Ok(None)
    }

    /// Checks a candidate on the held-out sets, and records a failure as a step.
    fn check_held_out(&mut self, candidate: &CandidateOf<Runner>) -> Result<Checked> {
        let checked = self.runner.check(candidate, candidate.held_out_sets())?;
        if !checked.passes {
            let failed = Candidate { checked, ..candidate.clone() };
            self.log.record("checked on other inputs", &failed, None, Decision::OverBudget);
        }
        Ok(checked)
    }
}
