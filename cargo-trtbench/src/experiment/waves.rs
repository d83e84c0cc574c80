//! Asks a meter for waves of processes, and looks at the results until the stopping rule is met.

use trtbench_protocol::error::Result;

use super::meter::{Failure, Measured, Meter};
use super::schedule::Schedule;
use super::stopping::{Progress, Stopping};
use crate::store::Environment;
use crate::verdict::{self, Observed, Old, Rules};

/// What the measurements are for.
pub struct Question<'a> {
    /// What to compare with where the meter has no old side.
    pub stored: Old<'a>,
    pub environment: &'a Environment,
    /// How many benchmarks share the risk of a false alarm.
    pub benchmarks: usize,
    pub force: bool,
    /// Whether the results will be a baseline.
    pub saving: bool,
    /// Whether an unsteady baseline gets more processes than the schedule has.
    pub may_steady: bool,
}

impl Question<'_> {
    /// The rows as they stand, with the verdict of this look.
    fn answer(&self, meter: &impl Meter, look: usize) -> Measured {
        let (Measured { old, new }, environment) = (meter.rows(), self.environment);
        let rules =
            Rules { live: old.is_some(), benchmarks: self.benchmarks, look, force: self.force };
        let other = match &old {
            Some(row) => Old::Live(Observed { row, environment }, meter.outputs_moved()),
            None => self.stored.clone(),
        };
        let new = verdict::conclude(&other, new, environment, rules);
        Measured { old: old.or_else(|| Some(self.stored.observed()?.row.clone())), new }
    }
}

pub fn measure(
    meter: &mut impl Meter,
    schedule: &Schedule,
    stopping: &Stopping,
    question: &Question,
) -> Result<Measured, Failure> {
    let mut done = 0;
    loop {
        let (processes, before) = (schedule.next_wave(done), meter.elapsed());
        meter.measure(processes, &schedule.workload)?;
        done += processes;
        let Some(look) = schedule.look(done) else { continue };
        let last_wave = meter.elapsed() - before;
        let mut measured = question.answer(meter, look);
        let unsteady = question
            .saving
            .then(|| verdict::unsteadiness(&measured.new, question.benchmarks))
            .flatten();
        let progress = Progress {
            look,
            open: measured.new.comparison.as_ref().is_some_and(|it| it.open),
            wants_steadier: unsteady.is_some() && question.may_steady,
            spent: meter.elapsed(),
            last_wave,
        };
        if !stopping.goes_on(progress) {
            measured.new.warnings.extend(unsteady);
            return Ok(measured);
        }
    }
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::warning::WarningCode;

    use super::super::scripted::Script;
    use crate::store::Verdict;
    use crate::suite::EffortSettings;

    /// Every process of a side has the same times, but for a share that alternates in sign.
    fn times(slowdown: f64, scatter: f64) -> impl FnMut(usize) -> Vec<u64> {
        let mut signs = [1.0, 1.0];
        move |side| {
            signs[side] *= -1.0;
            vec![(1e6 * (1.0 + slowdown * side as f64 + scatter * signs[side])) as u64; 20]
        }
    }

    #[test]
    fn a_clear_verdict_takes_one_wave() {
        for (slowdown, verdict) in
            [(0.0, Verdict::Unchanged), (0.02, Verdict::Regressed), (-0.02, Verdict::Improved)]
        {
            let (row, waves) = Script::live().run(times(slowdown, 0.0005));
            assert_eq!((row.verdict(), waves), (Some(verdict), vec![6]));
        }
    }

    #[test]
    fn an_open_verdict_gets_waves_until_it_is_clear_or_they_or_the_time_run_out() {
        let (row, waves) = Script::live().run(times(0.02, 0.01));
        assert!(row.verdict() == Some(Verdict::Regressed) && (2..10).contains(&waves.len()));
        let (row, waves) = Script::live().run(times(0.005, 0.01));
        assert_eq!((row.verdict(), waves), (Some(Verdict::Inconclusive), vec![6; 10]));
        let (row, waves) = Script { seconds_a_wave: 25, ..Script::live() }.run(times(0.005, 0.01));
        assert_eq!((row.verdict(), waves), (Some(Verdict::Inconclusive), vec![6; 2]));
    }

    #[test]
    fn a_plain_run_has_one_wave_of_the_processes_that_were_asked_for() {
        let waves = |effort| Script { effort, ..Script::default() }.run(times(0.0, 0.1)).1;
        assert_eq!(waves(EffortSettings::default()), [3]);
        assert_eq!(waves(EffortSettings { quick: true, ..EffortSettings::default() }), [1]);
        assert_eq!(
            waves(EffortSettings { processes: Some(14), ..EffortSettings::default() }),
            [6, 6, 2]
        );
    }

    #[test]
    fn an_unsteady_baseline_gets_more_processes_and_then_a_warning() {
        let saving = || Script { saving: true, ..Script::default() };
        let (row, waves) = saving().run(times(0.0, 0.001));
        assert_eq!((row.warnings, waves), (vec![], vec![6, 2]));
        let (unsteady, waves) = saving().run(times(0.0, 0.1));
        assert_eq!((unsteady.warnings[0].code, waves.len()), (WarningCode::UnsteadyBaseline, 11));
        let effort = EffortSettings { processes: Some(4), ..EffortSettings::default() };
        assert_eq!(Script { effort, ..saving() }.run(times(0.0, 0.1)).1, [4]);
    }

    #[test]
    fn a_stored_baseline_gets_about_as_many_processes_as_it_had() {
        for (processes, looks) in [(8, 4), (38, 7)] {
            let effort = EffortSettings { processes: Some(processes), ..EffortSettings::default() };
            let (row, _) = Script { effort, ..Script::default() }.run(times(0.0, 0.1));
            let (row, waves) =
                Script { stored: Some(row), ..Script::default() }.run(times(0.0, 0.1));
            assert_eq!((row.verdict(), waves.len()), (Some(Verdict::Inconclusive), looks));
        }
    }
}
