//! Asks a meter for waves of processes, and looks at the results until the stopping rule is met.

use trtbench_protocol::error::Result;

use super::meter::{Failure, Measured, Meter};
use super::schedule::Schedule;
use super::stopping::{Progress, Stopping};
use crate::store::Environment;
use crate::verdict::{self, Observed, Old, Rules};

/// What a verdict needs besides the measurements.
pub struct VerdictContext<'a> {
    /// What to compare with where the meter has no old side.
    pub stored: Old<'a>,
    pub environment: &'a Environment,
    /// How many benchmarks share the risk of a false alarm.
    pub benchmarks: usize,
    /// Whether to compare even what was not measured alike.
    pub force: bool,
    /// Whether the results will be a baseline.
    pub saving: bool,
    /// Whether an unsteady baseline may get more processes than the schedule has.
    pub may_extend_baseline: bool,
}

impl VerdictContext<'_> {
    /// Returns the meter's current rows, with the verdict of this look in the new row.
    fn judge(&self, meter: &impl Meter, look: usize) -> Measured {
        let Measured { old, new } = meter.rows();
        let environment = self.environment;
        let rules =
            Rules { live: old.is_some(), benchmarks: self.benchmarks, look, force: self.force };
        let old_side = match &old {
            Some(row) => Old::Live(Observed { row, environment }, meter.output_change()),
            None => self.stored.clone(),
        };
        let new = verdict::conclude(&old_side, new, environment, rules);
        let old = old.or_else(|| self.stored.observed().map(|stored| stored.row.clone()));
        Measured { old, new }
    }
}

/// Measures waves until the stopping rule is met, and returns the rows with their verdict.
pub fn measure(
    meter: &mut impl Meter,
    schedule: &Schedule,
    stopping: &Stopping,
    context: &VerdictContext,
) -> Result<Measured, Failure> {
    let mut finished_processes = 0;
    loop {
        let processes = schedule.next_wave(finished_processes);
        let wave_start = meter.elapsed();
        meter.measure(processes, &schedule.workload)?;
        finished_processes += processes;
        let Some(look) = schedule.look(finished_processes) else { continue };
        let last_wave = meter.elapsed() - wave_start;
        let mut measured = context.judge(meter, look);
        let unsteady_warning = if context.saving {
            verdict::unsteadiness(&measured.new, context.benchmarks)
        } else {
            None
        };
        let progress = Progress {
            look,
            undecided: measured.new.comparison.as_ref().is_some_and(|comparison| comparison.open),
            wants_steadier: unsteady_warning.is_some() && context.may_extend_baseline,
            spent: meter.elapsed(),
            last_wave,
        };
        if !stopping.wants_another_wave(progress) {
            measured.new.warnings.extend(unsteady_warning);
            return Ok(measured);
        }
    }
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::warning::WarningCode;

    use super::super::scripted::Script;
    use super::super::sides::{SideId, Sides};
    use crate::store::Verdict;
    use crate::suite::EffortSettings;

    /// Scripts 1 ms for the old side and `slowdown` more for the new one. The processes of a side
    /// are in turn faster and slower than that, by the share `scatter`.
    fn times(slowdown: f64, scatter: f64) -> impl FnMut(SideId) -> Vec<u64> {
        let mut signs = Sides { old: Some(1.0), new: 1.0 };
        move |side| {
            signs[side] *= -1.0;
            let slowdown = if side == SideId::New { slowdown } else { 0.0 };
            let time = 1e6 * (1.0 + slowdown + scatter * signs[side]);
            vec![time as u64; 20]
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
    fn an_undecided_verdict_gets_waves_until_it_is_clear_or_the_looks_or_the_time_run_out() {
        let (row, waves) = Script::live().run(times(0.02, 0.01));
        assert!(row.verdict() == Some(Verdict::Regressed) && (2..10).contains(&waves.len()));
        let (row, waves) = Script::live().run(times(0.005, 0.01));
        assert_eq!((row.verdict(), waves), (Some(Verdict::Inconclusive), vec![6; 10]));
        let slow = Script { seconds_per_wave: 25, ..Script::live() };
        let (row, waves) = slow.run(times(0.005, 0.01));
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
            let against_stored = Script { stored: Some(row), ..Script::default() };
            let (row, waves) = against_stored.run(times(0.0, 0.1));
            assert_eq!((row.verdict(), waves.len()), (Some(Verdict::Inconclusive), looks));
        }
    }
}
