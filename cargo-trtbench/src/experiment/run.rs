//! Builds and measures each benchmark of a suite, and produces its row of the results.

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_runtime::client::{Monitor, Ready};

use super::borrowed;
use super::commands::CommandMeter;
use super::load::CapacitySearch;
use super::load_plan::LoadPlan;
use super::meter::{Failure, Measured};
use super::old_side::{OldBenchmark, OldSide};
use super::passes::{self, Wanted};
use super::processes::ProcessMeter;
use super::schedule::{Purpose, Schedule};
use super::sides::SideId;
use super::stopping::{MAX_TIME, Stopping};
use super::waves::{self, VerdictContext};
use super::work::add_work;
use crate::event::{Activity, Event};
use crate::side::Side;
use crate::store::{Environment, Results, Row, Status, SuiteDigests};
use crate::subject::{self, blank_row, build_all};
use crate::suite::{EffortSettings, Entry, Suite, digests};
use crate::verdict::{self, Limit};

#[derive(Clone)]
pub struct ExperimentSettings {
    pub effort: EffortSettings,
    /// How long one benchmark may be measured for a clear verdict.
    pub max_time: Option<Duration>,
    /// Whether to compare the sides even if they were measured differently.
    pub force: bool,
    /// Whether the results will be a baseline.
    pub saving: bool,
    pub search_capacity: CapacitySearch,
}

pub struct Experiment<'a> {
    /// The new side of a comparison, or the only side of a plain run.
    pub side: &'a Side,
    pub old_side: OldSide<'a>,
    pub settings: &'a ExperimentSettings,
}

/// One benchmark of the new side, built.
struct NewBenchmark<'a> {
    entry: &'a Entry,
    ready: &'a Ready,
    environment: &'a Environment,
    /// How many benchmarks share the risk of a false alarm.
    benchmarks: usize,
    /// Whether a sample of the input sets is enough, as for one of many candidates in a search.
    samples_inputs: bool,
}

impl Experiment<'_> {
    pub fn run(&self, suite: &Suite) -> Results {
        let machine = &self.side.machine;
        let suite_digests = self.digests_of(suite);
        let build = || build_all(self.side, &suite.entries, subject::Purpose::Measuring);
        let on_gpu = suite.entries.iter().any(Entry::is_on_gpu);
        let built = if on_gpu { Monitor::start_during(build) } else { build() };
        let old_benchmarks = self.old_side.benchmarks_for(suite);
        let environment = &Environment {
            builds: suite.builds(),
            ..Environment::now(machine.client.used_gpu(), self.side.git.clone())
        };
        let benchmarks = suite.selected.len();
        let mut rows = Vec::new();
        for ((entry, ready), old) in suite.entries.iter().zip(built).zip(old_benchmarks) {
            let measured = machine.check_interrupt().and(ready).and_then(|ready| {
                let _task = machine.events.begin(Activity::Measuring, &entry.identity.id);
                self.benchmark(
                    &NewBenchmark {
                        entry,
                        ready: &ready,
                        environment,
                        benchmarks,
                        samples_inputs: false,
                    },
                    old,
                )
            });
            let mut row = measured.unwrap_or_else(|error| match machine.check_interrupt() {
                Ok(()) => blank_row(entry).ended(Status::Failed, &error),
                Err(interrupted) => blank_row(entry).ended(Status::Skipped, &interrupted),
            });
            if let Some(outcome) = self.old_side.borrowed(&entry.identity) {
                row.comparison = row.comparison.map(|found| borrowed::annotate(found, outcome));
            }
            if let Some(id) = self.old_side.former_id(suite, entry, &row) {
                let cause = format!(
                    "the model and all its benchmark ids changed together (one was `{id}`), so none of its old benchmarks can be compared; rename them in a separate commit, or pass --allow-inconclusive once"
                );
                row.comparison = row.comparison.map(|comparison| comparison.without_check(cause));
            }
            self.old_side.add_differences(entry, &mut row);
            machine.events.send(Event::RowFinished(&row));
            rows.push(row);
        }
        rows.extend(self.old_side.missing(suite));
        verdict::refuse_changed_arguments(&mut rows);
        Results {
            shard: suite.shard,
            suite: suite_digests,
            left_out: suite.left_out.clone(),
            ..Results::new(environment.clone(), rows)
        }
    }

    /// For a shard, hashes all that the other shards of its suite must share with it.
    fn digests_of(&self, suite: &Suite) -> SuiteDigests {
        if suite.shard.is_none() {
            return SuiteDigests::new();
        }
        let old_side = match self.old_side {
            OldSide::Nothing | OldSide::Failed(_) => digests::of_value(&()),
            OldSide::Stored(stored) => digests::of_value(&stored.results),
            OldSide::Live(_, old) => digests::of_value(&digests::of_entries(&old.entries)),
        };
        let flags = (format!("{:?}", self.settings.effort.effort()), self.settings.force);
        let commit = self.side.git.as_ref().map(|git| &git.commit);
        let mut all = suite.digests.clone();
        if let OldSide::Live(side, _) = self.old_side
            && !side.variation.variables.is_empty()
        {
            all.insert("--against-env".to_owned(), side.variation.digest());
        }
        all.insert("old side".to_owned(), old_side);
        all.insert("flags for measuring".to_owned(), digests::of_value(&flags));
        all.insert("commit".to_owned(), digests::of_value(&commit));
        all
    }

    /// Measures two built benchmarks in turns, until the limits of the new one have a verdict.
    pub fn compare_pair(&self, old: (&Entry, &Ready), new: (&Entry, &Ready)) -> Result<Row> {
        let environment = &Environment::now(self.side.client().used_gpu(), None);
        let (entry, ready) = new;
        let new = NewBenchmark { entry, ready, environment, benchmarks: 1, samples_inputs: true };
        let old = OldBenchmark::Live(old.0, Box::new(old.1.clone()));
        let limits = Limit::parse_all(&entry.spec.settings.limits)?;
        let measured = self.measure(&new, &old, &limits, &self.settings.effort);
        Ok(measured.map_err(|failure| failure.error)?.new)
    }

    fn benchmark(&self, new: &NewBenchmark, mut old: OldBenchmark) -> Result<Row> {
        let effort = self.settings.effort.or(new.entry.effort.as_ref());
        let limits = Limit::parse_all(&new.entry.spec.settings.limits)?;
        let mut measured = self.measure(new, &old, &limits, &effort);
        // If the old side fails on the way, the new one is measured again alone.
        if let Err(Failure { side: SideId::Old, error }) = &measured
            && old.ready().is_some()
        {
            self.side.machine.check_interrupt()?;
            old = OldBenchmark::Failed(error.clone());
            measured = self.measure(new, &old, &limits, &effort);
        }
        let mut measured = measured.map_err(|failure| failure.error)?;
        let wanted = Wanted { by_user: effort.profile_layers, for_baseline: self.settings.saving };
        passes::run(self.side.client(), &mut measured, new.ready, old.ready(), wanted)?;
        add_work(self.side, new.entry, new.ready, new.environment, &mut measured.new)?;
        Ok(measured.new)
    }

    fn measure(
        &self,
        new: &NewBenchmark,
        old: &OldBenchmark,
        limits: &[Limit],
        effort: &EffortSettings,
    ) -> Result<Measured, Failure> {
        let NewBenchmark { entry, ready, environment, benchmarks, samples_inputs } = *new;
        let ExperimentSettings { force, saving, search_capacity, .. } = *self.settings;
        let live = old.ready().is_some();
        let max_time = self.settings.max_time.unwrap_or(MAX_TIME);
        let purpose = Purpose { live, compared: old.is_compared(), saving };
        let mut schedule =
            Schedule::new(&entry.spec, ready.job.clock, limits, effort, purpose, max_time);
        if samples_inputs {
            schedule.workload.pass_time = None;
        }
        let stopping = Stopping::new(old.stored_processes(), live, max_time);
        let may_extend_baseline = effort.processes.is_none();
        let context = VerdictContext {
            stored: old.stored(),
            environment,
            benchmarks,
            force,
            saving,
            may_extend_baseline,
        };
        if entry.spec.settings.subject.is_command() {
            let mut meter =
                CommandMeter::new(&self.side.machine, old.live(), (entry, ready), effort)?;
            return waves::measure(&mut meter, &schedule, &stopping, &context);
        }
        let is_replicated = purpose.compared || saving || effort.processes.is_some();
        let load_plan = LoadPlan::new(limits, is_replicated, max_time);
        let mut meter = ProcessMeter::new(
            &self.side.machine,
            old.live(),
            (entry, ready),
            load_plan,
            schedule.reach(),
        )?;
        if let Some(stored) = context.stored.observed() {
            meter.replay_like(stored.row);
        }
        meter.find_capacities(search_capacity)?;
        waves::measure(&mut meter, &schedule, &stopping, &context)
    }
}
