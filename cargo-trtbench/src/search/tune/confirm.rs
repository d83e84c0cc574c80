//! Checks the winner on the input sets that the search did not see.

use trtbench_protocol::error::Result;

use super::{Candidate, MARGINS, Savings, Search};
use crate::store::Checked;

impl Search<'_> {
    /// A winner that fails is searched again with more room, and else gives way to the one before.
    /// `None` where no input set was held out, or nothing has won.
    pub fn confirm(&mut self) -> Result<Option<Checked>> {
        let mut failed = None;
        while let Some(winner) = self.winners.last().cloned().filter(|it| !it.held_out().is_empty())
        {
            let checked = self.check_held_out(&winner)?;
            if checked.passes {
                return Ok(Some(checked));
            }
            self.winners.pop();
            self.closest = Some(winner.clone());
            failed = Some(checked);
            for margin in &MARGINS[1..] {
                if !self.has_time() {
                    break;
                }
                let found = self.make_accurate("", winner.clone(), &Savings::new(), &[*margin]);
                let Some((change, safer)) = self.survive(found)?.flatten() else { break };
                let checked = self.check_held_out(&safer)?;
                if checked.passes {
                    if self.challenge(&change, safer)? {
                        return Ok(Some(checked));
                    }
                    break;
                }
            }
        }
        Ok(failed)
    }

    fn check_held_out(&mut self, candidate: &Candidate) -> Result<Checked> {
        let (checked, _) = self.lab.judge(&candidate.ready, candidate.held_out())?;
        if !checked.passes {
            self.note(
                "checked on other inputs",
                &Candidate { checked, ..candidate.clone() },
                None,
                Some("over the budget"),
            );
        }
        Ok(checked)
    }

    /// How many times as fast the result is as the first candidate. `None` for an emulation.
    pub fn speed_up(&self) -> Result<Option<f64>> {
        let (result, first) = (self.result()?, self.first.as_ref());
        Ok(match first.filter(|it| !it.is_emulated() && !result.is_emulated()) {
            Some(first) if first.recipe != result.recipe => {
                Some(self.lab.duel(first, result).map(|it| it.old_ns / it.new_ns)?)
            }
            _ => None,
        })
    }
}
