//! The live comparison of two candidates.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, error};
use trtbench_runtime::client::Ready;

use super::{Candidate, Lab};
use crate::event::Activity;
use crate::experiment::{Experiment, ExperimentSettings, Other};
use crate::store::{Environment, Verdict};
use crate::suite::{EffortSettings, Entry};

/// A candidate must be faster by more than this to win.
const MARGIN: &str = "p50=+1%";
/// A gain of twice the margin must not be lost because the machine was busy.
const PROMISING: f64 = 1.02;
/// How long a comparison may take, and how long the second one of a promising candidate.
const TIMES: [Duration; 2] = [Duration::from_secs(12), Duration::from_secs(36)];
/// The least processes of each side in that second one, for a narrower interval.
const MORE_PROCESSES: u8 = 12;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Duel {
    pub old_ns: f64,
    pub new_ns: f64,
    verdict: Verdict,
}

impl Duel {
    pub fn is_faster(self) -> bool {
        self.verdict == Verdict::Improved
    }

    /// Whether the new side looks faster, and the times were too unsteady to show it.
    pub fn is_undecided(self) -> bool {
        !self.is_faster() && self.old_ns > PROMISING * self.new_ns
    }
}

impl Lab<'_> {
    /// It is cached, so that a search that was stopped goes on from there.
    pub fn duel(&self, old: &Candidate, new: &Candidate) -> Result<Duel> {
        let (engines, machine) =
            ([old.job()?, new.job()?], Environment::now(self.side.client().used_gpu(), None));
        let (settings, effort) =
            (&engines[0].spec.settings, format!("{:?}", self.settings.effort.effort()));
        let key = Key::new("duels")
            .field("engines", &engines.map(|job| (&job.built.engine.key, &job.prepared.inputs.key)))
            .field(
                "how",
                &(effort, self.settings.effort.processes, settings.launch, settings.conditions),
            )
            .field("machine", &(&machine.gpu, &machine.cpu));
        if let Some(entry) = key.find() {
            return Ok(entry.meta);
        }
        let (duel, is_final) = settle(
            || self.time_left(),
            |time, processes| {
                let processes = processes.max(self.settings.effort.processes);
                self.compare(
                    old,
                    new,
                    time,
                    &EffortSettings { processes, ..self.settings.effort.clone() },
                )
            },
        )?;
        if is_final {
            key.get_or_create(&new.entry.identity.id.0, |_| Ok(duel))?;
        }
        Ok(duel)
    }

    fn compare(
        &self,
        old: &Candidate,
        new: &Candidate,
        time: Duration,
        effort: &EffortSettings,
    ) -> Result<Duel> {
        let (old, new) = (side(old)?, side(new)?);
        let settings = &ExperimentSettings {
            effort: effort.clone(),
            max_time: Some(time),
            force: true,
            ..self.settings.clone()
        };
        let _task = self.side.machine.events.begin(Activity::Comparing, &new.0.identity.id);
        let experiment = Experiment { side: self.side, other: Other::Nothing, settings };
        let row = experiment.compare_pair((&old.0, &old.1), (&new.0, &new.1))?;
        let check = row.comparison.iter().flat_map(|it| &it.checks).find(|it| it.limit == MARGIN);
        check
            .and_then(|it| {
                Some(Duel { old_ns: it.baseline?, new_ns: it.current?, verdict: it.verdict })
            })
            .ok_or_else(|| error!("the comparison gave no times"))
    }
}

fn side(candidate: &Candidate) -> Result<(Entry, Ready)> {
    let mut entry = candidate.entry.clone();
    let job = candidate.job()?;
    let mut prepared = job.prepared.clone();
    entry.spec.settings.limits = vec![MARGIN.to_owned()];
    // Only the time is asked for, and the held-out sets stay unseen.
    (prepared.reference, prepared.decoder, prepared.inputs.count) = (None, None, 1);
    Ok((entry, candidate.ready.with(job.with_prepared(prepared))))
}

/// The duel, and whether it may stand in a later search. One that was hurried or undecided may not.
fn settle(
    time_left: impl Fn() -> Duration,
    compare: impl Fn(Duration, Option<u8>) -> Result<Duel>,
) -> Result<(Duel, bool)> {
    let time = TIMES[0].min(time_left());
    let mut duel = compare(time, None)?;
    if duel.is_undecided() && time_left() >= TIMES[1] {
        duel = compare(TIMES[1], Some(MORE_PROCESSES))?;
    }
    Ok((duel, time == TIMES[0] && !duel.is_undecided()))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::store::Verdict::{Improved, Inconclusive, Unchanged};

    /// Whether it wins, whether that stands, and the seconds that each comparison was given.
    fn settled(gain: f64, verdicts: &[Verdict], seconds_left: u64) -> (bool, bool, Vec<u64>) {
        let given = RefCell::new(Vec::new());
        let compare = |time: Duration, _| {
            given.borrow_mut().push(time.as_secs());
            Ok(Duel { old_ns: gain, new_ns: 1.0, verdict: verdicts[given.borrow().len() - 1] })
        };
        let left = || Duration::from_secs(seconds_left - given.borrow().iter().sum::<u64>());
        let (duel, is_final) = settle(left, compare).unwrap();
        (duel.is_faster(), is_final, given.take())
    }

    #[test]
    fn a_promising_candidate_gets_a_second_and_longer_comparison() {
        assert_eq!(settled(1.28, &[Improved], 100), (true, true, vec![12]));
        assert_eq!(settled(1.28, &[Inconclusive, Improved], 100), (true, true, vec![12, 36]));
        assert_eq!(settled(1.03, &[Unchanged, Improved], 100), (true, true, vec![12, 36]));
        assert_eq!(settled(1.01, &[Inconclusive], 100), (false, true, vec![12]));
    }

    #[test]
    fn what_was_hurried_or_stayed_undecided_is_not_cached() {
        assert_eq!(settled(1.28, &[Inconclusive; 2], 60), (false, false, vec![12, 36]));
        assert_eq!(settled(1.28, &[Inconclusive], 30), (false, false, vec![12]));
        assert_eq!(settled(1.01, &[Inconclusive], 5), (false, false, vec![5]));
    }
}
