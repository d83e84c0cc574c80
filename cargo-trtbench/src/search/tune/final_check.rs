//! Measures a candidate that is to be the result: on all the data, under its load, against every
//! limit, and in the kind of session that an application has.

use std::time::Duration;

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Accuracy;
use trtbench_protocol::spec::Judge;
use trtbench_protocol::study::Budget;
use trtbench_protocol::warning::WarningCode;

use super::built::{BuiltBenchmark, Harness};
use super::runner::{Breach, Measurement};
use crate::experiment::{Experiment, ExperimentSettings, OldSide};
use crate::store::{Comparison, PlainSession, Results, Row, Status, Tuning, Verdict};
use crate::subject::try_plain_session;
use crate::verdict::metric::Needs;
use crate::verdict::{Limit, Metric, Outcome};

/// How long the comparison with the original may take to decide a limit on a change in time.
const COMPARISON_TIME: Duration = Duration::from_secs(20);

pub struct FinalCheck<'a> {
    pub harness: Harness<'a>,
    pub budget: &'a Budget,
    /// The limits on the command line.
    pub flag_limits: &'a [Limit],
}

/// What the final check found. The results have one row.
pub struct FinalReport {
    results: Results,
    plain_session: Option<PlainSession>,
    original_p50_ns: Option<f64>,
}

impl FinalReport {
    /// Adds to a recipe what its model needs in a session, and drops the limits that had nothing to check.
    pub fn complete(&self, recipe: &mut Recipe) {
        if let Some(session) = &self.plain_session {
            recipe.session_options.clone_from(&session.options);
            recipe.needs_gpu = session.error.is_some();
        }
        let row = &self.results.results[0];
        if row.status == Status::Ok {
            let applies = |limit: Limit| limit.metric.applies_to(row);
            recipe.limits.retain(|text| text.parse().is_ok_and(applies));
        }
    }

    /// The results, with the record of the search in their row.
    pub fn results(&self, tuning: Tuning) -> Results {
        let mut results = self.results.clone();
        results.results[0].tuning = Some(Tuning {
            plain_session: self.plain_session.clone(),
            original_p50_ns: self.original_p50_ns,
            ..tuning
        });
        results
    }
}

impl FinalCheck<'_> {
    pub fn measure(&self, candidate: &BuiltBenchmark) -> Result<Measurement<FinalReport>> {
        let job = candidate.job()?;
        let mut results = self.harness.measure(&candidate.entry)?;
        let row = &mut results.results[0];
        let mut plain_session = None;
        let mut original_p50_ns = None;
        let mut fails_in_plain_session = false;
        if row.status == Status::Ok {
            self.check_changes(candidate, row)?;
            for cause in
                row.accuracy.iter().flat_map(|found| unchecked(job, found)).collect::<Vec<_>>()
            {
                amend(row, |comparison| comparison.without_check(cause));
            }
            plain_session = try_plain_session(self.harness.side.client(), job, self.budget)?;
            // The session runs on the CPU, so it does not overrule what a GPU has shown.
            fails_in_plain_session = job.clock == Clock::Wall
                && row.outcome() < Outcome::Regressed
                && job.prepared.inputs.count == job.prepared.inputs.total
                && plain_session.as_ref().is_some_and(|run| !run.passes && run.error.is_none());
            if fails_in_plain_session {
                let cause =
                    "the written model misses the budget in a plain session, whatever its options";
                amend(row, |comparison| {
                    comparison.without_check(cause.to_owned()).at_best(Verdict::Regressed)
                });
            }
            if row.emulated {
                original_p50_ns = self.harness.measure_original(&candidate.entry)?.p50();
            }
        }
        let breach = if fails_in_plain_session { Some(Breach::Accuracy) } else { breach_of(row) };
        Ok(Measurement { breach, report: FinalReport { results, plain_session, original_p50_ns } })
    }

    /// Checks the limits on a change, by a live comparison with the original model.
    fn check_changes(&self, candidate: &BuiltBenchmark, row: &mut Row) -> Result<()> {
        let mut limits = Vec::new();
        for limit in Limit::parse_all(&row.limits)?.into_iter().filter(Limit::needs_old_side) {
            if row.emulated && is_on_time(&limit) {
                self.note_emulated_time(&limit, row);
            } else {
                limits.push(limit);
            }
        }
        if limits.is_empty() {
            return Ok(());
        }

        let original = self.harness.build_original(&candidate.entry)?;
        let mut entry = candidate.entry.clone();
        entry.spec.settings.limits = limits.iter().map(|limit| limit.text.clone()).collect();
        // All other figures are exact after the first wave.
        let time =
            if limits.iter().any(is_on_time) { COMPARISON_TIME } else { Duration::from_millis(1) };
        let settings = &ExperimentSettings {
            max_time: Some(time),
            force: true,
            ..self.harness.settings.clone()
        };
        let experiment =
            Experiment { side: self.harness.side, old_side: OldSide::Nothing, settings };
        let compared = experiment
            .compare_pair((&original.entry, &original.ready), (&entry, &candidate.ready))?;

        let checks = compared.comparison.map(|comparison| comparison.checks).unwrap_or_default();
        for limit in &limits {
            if let Some(check) = checks.iter().find(|check| check.limit == limit.text) {
                amend(row, |mut comparison| {
                    comparison.checks.push(check.clone());
                    comparison.at_best(check.verdict)
                });
            } else if limit.metric.applies_to(row) {
                let cause =
                    format!("the limit `{}` could not be checked against the original", limit.text);
                amend(row, |comparison| comparison.without_check(cause));
            }
        }
        Ok(())
    }

    /// An emulation cannot keep a limit on a change in time. One in a file waits for a comparison, as
    /// it does in `run`. A flag was meant for this search, which then stays unconfirmed.
    fn note_emulated_time(&self, limit: &Limit, row: &mut Row) {
        let text = format!(
            "the limit `{}` is not checked, since this backend only emulates the precision",
            limit.text
        );
        if self.flag_limits.contains(limit) {
            amend(row, |comparison| comparison.without_check(format!("{text}; tune on a GPU")));
        } else {
            row.warnings.push(WarningCode::IdleLimit.says(text));
        }
    }
}

fn is_on_time(limit: &Limit) -> bool {
    limit.metric.is_noisy || limit.metric.needs == Needs::Capacity
}

fn amend(row: &mut Row, change: impl FnOnce(Comparison) -> Comparison) {
    let comparison = row.comparison.take().unwrap_or(Comparison::bare(Verdict::Unchanged));
    row.comparison = Some(change(comparison));
}

/// Lists what would have passed the accuracy check with any values, without the user's consent.
fn unchecked(job: &BuiltJob, accuracy: &Accuracy) -> Vec<String> {
    let prepared = &job.prepared;
    let is_original = prepared.graph.digest == prepared.source.digest && job.clock == Clock::Wall;
    if is_original {
        return Vec::new();
    }
    let options = &job.spec.settings.accuracy;
    let mut wanted: Vec<&String> = prepared.signature.outputs.iter().collect();
    wanted.retain(|name| options.judge_of(name) != Some(Judge::Ignore));
    let mut causes = Vec::new();
    for name in wanted {
        let fix = match accuracy.outputs.iter().find(|output| output.name == *name) {
            None => "a reference",
            Some(output) if accuracy.excuses(output) => "a tolerance of its own",
            Some(_) => continue,
        };
        causes.push(format!(
            "output `{name}` was held to no budget; give it {fix}, or pass `--judge {name}=ignore`"
        ));
    }
    causes
}

fn breach_of(row: &Row) -> Option<Breach> {
    if row.outcome() < Outcome::Regressed {
        return None;
    }
    let checks = row.comparison.iter().flat_map(|comparison| &comparison.checks);
    let broken = checks.filter(|check| check.verdict == Verdict::Regressed);
    let breaks_accuracy_limit =
        broken.filter_map(|check| check.metric.parse::<Metric>().ok()).any(|metric| {
            matches!(
                metric.needs,
                Needs::AccuracyCheck | Needs::Task | Needs::OwnMetric | Needs::Outputs
            )
        });
    Some(if row.is_inaccurate() || breaks_accuracy_limit {
        Breach::Accuracy
    } else {
        Breach::Other
    })
}
