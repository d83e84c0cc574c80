//! The real runner of candidates, which builds, checks and times them in worker processes.

use std::ops::Range;
use std::time::{Duration, Instant};

use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::Recipe;
use trtbench_graph::{precision, rewrite};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::request::Select;
use trtbench_protocol::study::{Budget, PinSelection, StudyRequest};
use trtbench_runtime::client::{Access, Ready};

use super::candidate::Candidate;
use super::comparison::{SpeedComparison, WINNING_LIMIT, compare_with_retry};
use super::runner::{CandidateOf, CandidateRunner, GroupSaving};
use crate::event::Activity;
use crate::experiment::{Experiment, ExperimentSettings, OldSide};
use crate::side::Side;
use crate::store::{Checked, Environment, Results, Tuning};
use crate::subject::budget::{budget, guarded_job, judge};
use crate::subject::{Purpose, build_one};
use crate::suite::{EffortSettings, Entry, Suite};

/// The cache folder that holds the comparisons of candidates.
const COMPARISON_CACHE: &str = "duels";

/// A benchmark with a recipe applied, and the engine that was built for it.
#[derive(Clone)]
pub struct BuiltBenchmark {
    entry: Entry,
    ready: Ready,
}

impl BuiltBenchmark {
    pub fn job(&self) -> Result<&BuiltJob> {
        guarded_job(&self.ready)
    }

    /// Reads the original model, without the recipe's changes.
    fn source_model(&self) -> Result<Model> {
        Model::read(&self.job()?.prepared.source.path)
    }

    fn plan_digest(&self) -> Result<Digest> {
        Digest::of_file(&self.job()?.built.path)
    }

    /// A copy that is only timed. The copy has no accuracy check and only the first input set, so
    /// the held-out sets stay unseen.
    fn for_timing(&self) -> Result<Self> {
        let mut entry = self.entry.clone();
        entry.spec.settings.limits = vec![WINNING_LIMIT.to_owned()];
        let job = self.job()?;
        let mut prepared = job.prepared.clone();
        prepared.reference = None;
        prepared.decoder = None;
        prepared.inputs.count = 1;
        prepared.inputs.total = 1;
        Ok(Self { entry, ready: self.ready.with(job.with_prepared(prepared)) })
    }
}

pub struct WorkerRunner<'a> {
    side: &'a Side,
    /// The benchmark in each precision and on each backend that may be tried.
    entries: &'a [Entry],
    settings: &'a ExperimentSettings,
    budget: Budget,
    /// No new candidate is tried after this moment.
    deadline: Instant,
}

impl<'a> WorkerRunner<'a> {
    /// Creates a runner whose accuracy budget comes from the limits of the first entry.
    pub fn new(
        side: &'a Side,
        entries: &'a [Entry],
        settings: &'a ExperimentSettings,
        deadline: Instant,
    ) -> Result<Self> {
        let budget = budget(&entries[0].spec.settings.limits)?;
        Ok(Self { side, entries, settings, budget, deadline })
    }

    /// Measures the chosen candidate as the suite's only benchmark, which checks all its limits.
    /// The row of the results also holds the record of the search.
    pub fn measure(&self, mut suite: Suite, chosen: &BuiltBenchmark, tuning: Tuning) -> Results {
        suite.selected = [chosen.entry.identity.clone()].into();
        suite.entries = vec![chosen.entry.clone()];
        let experiment =
            Experiment { side: self.side, old_side: OldSide::Nothing, settings: self.settings };
        let mut results = experiment.run(&suite);
        results.results[0].tuning = Some(tuning);
        results
    }

    fn build_engine(&self, recipe: &Recipe) -> Result<BuiltBenchmark> {
        let on_backend = self.entries.iter().find(|entry| entry.spec.backend == recipe.backend);
        let Some(mut entry) = on_backend.cloned() else {
            bail!("none of the selected benchmarks runs on the candidate's backend");
        };
        let spec = &mut entry.spec;
        let declared_precision = spec.precision.replace(recipe.precision);
        if let (Some(backend), Some(declared)) = (spec.backend, declared_precision) {
            spec.id = spec.id.in_precision(backend.name(), declared, recipe.precision);
        }
        recipe.apply(spec)?;
        entry.identity.id = spec.id.clone();
        let ready = build_one(self.side, &entry, Purpose::Measuring)?;
        Ok(BuiltBenchmark { entry, ready })
    }

    /// The cache key of a comparison: the two engines, how they are measured, and the machine.
    fn comparison_key(&self, old: &BuiltJob, new: &BuiltJob) -> Key {
        let engines = [old, new].map(|job| (&job.built.engine.key, &job.prepared.inputs.key));
        let effort = &self.settings.effort;
        let effort_text = format!("{:?}", effort.effort());
        let settings = &old.spec.settings;
        let method = (effort_text, effort.processes, settings.launch, settings.conditions);
        let machine = Environment::now(self.side.client().used_gpu(), None);
        Key::new(COMPARISON_CACHE)
            .field("engines", &engines)
            .field("how", &method)
            .field("machine", &(&machine.gpu, &machine.cpu))
    }

    fn compare_once(
        &self,
        old: &BuiltBenchmark,
        new: &BuiltBenchmark,
        time: Duration,
        least_processes: Option<u8>,
    ) -> Result<SpeedComparison> {
        let old = old.for_timing()?;
        let new = new.for_timing()?;
        let processes = least_processes.max(self.settings.effort.processes);
        let settings = &ExperimentSettings {
            effort: EffortSettings { processes, ..self.settings.effort.clone() },
            max_time: Some(time),
            force: true,
            ..self.settings.clone()
        };
        let id = &new.entry.identity.id;
        let _task = self.side.machine.events.begin(Activity::Comparing, id);
        let experiment = Experiment { side: self.side, old_side: OldSide::Nothing, settings };
        let row = experiment.compare_pair((&old.entry, &old.ready), (&new.entry, &new.ready))?;
        if let Some(comparison) = &row.comparison
            && let Some(check) = comparison.checks.iter().find(|check| check.limit == WINNING_LIMIT)
            && let (Some(old_ns), Some(new_ns)) = (check.baseline, check.current)
        {
            return Ok(SpeedComparison { old_ns, new_ns, verdict: check.verdict });
        }
        bail!("the comparison of two candidates for `{id}` gave no times");
    }
}

impl CandidateRunner for WorkerRunner<'_> {
    type Engine = BuiltBenchmark;

    fn build(&self, recipe: Recipe) -> Result<CandidateOf<Self>> {
        let engine = self.build_engine(&recipe)?;
        let job = engine.job()?;
        let inputs = &job.prepared.inputs;
        let seen_sets = 0..inputs.count.div_ceil(2);
        let (checked, budget_used) =
            judge(self.side.client(), &engine.ready, &self.budget, seen_sets)?;
        let has_input_files = !self.entries[0].spec.settings.inputs.files.is_empty();
        Ok(Candidate {
            recipe,
            is_emulated: job.built.emulated,
            input_sets: inputs.count,
            has_generated_inputs: !inputs.generated.is_empty() && !has_input_files,
            checked,
            budget_used,
            share: None,
            attention_share: 0.0,
            engine,
        })
    }

    fn builds_same_plan(&self, known: &CandidateOf<Self>, recipe: &Recipe) -> Result<bool> {
        if !recipe.backend.is_some_and(Backend::opens_plans) {
            return Ok(false);
        }
        Ok(self.build_engine(recipe)?.plan_digest()? == known.engine.plan_digest()?)
    }

    fn check(&self, candidate: &CandidateOf<Self>, sets: Range<usize>) -> Result<Checked> {
        let (checked, _) = judge(self.side.client(), &candidate.engine.ready, &self.budget, sets)?;
        Ok(checked)
    }

    /// Comparisons are cached, so that a search that was stopped continues where it ended.
    fn compare(&self, old: &CandidateOf<Self>, new: &CandidateOf<Self>) -> Result<SpeedComparison> {
        let key = self.comparison_key(old.engine.job()?, new.engine.job()?);
        if let Some(cached) = key.find() {
            return Ok(cached.meta);
        }
        let (comparison, is_reusable) = compare_with_retry(
            || self.time_left(),
            |time, processes| self.compare_once(&old.engine, &new.engine, time, processes),
        )?;
        if is_reusable {
            key.get_or_create(&new.engine.entry.identity.id.0, |_| Ok(comparison))?;
        }
        Ok(comparison)
    }

    fn select_pins(
        &self,
        start: &CandidateOf<Self>,
        margin: f64,
        savings: &[GroupSaving],
    ) -> Result<PinSelection> {
        let client = self.side.client();
        let job = start.engine.job()?;
        let request = StudyRequest {
            budget: self.budget.clone(),
            sets: start.checked.sets,
            margin,
            time: self.time_left() / 4,
            savings: savings.to_vec(),
        };
        let _lock = client.lock(Clock::Wall, Access::Shared)?;
        let _task = self.side.machine.events.begin(Activity::Searching, &job.spec.id);
        client.ask(&client.own.program, &job.spec.id.0, Select(job.job.clone(), request))
    }

    fn quantisable_nodes(&self, candidate: &CandidateOf<Self>) -> Result<Vec<String>> {
        precision::quantisable(&candidate.engine.source_model()?)
    }

    fn has_quantisable_attention(&self, candidate: &CandidateOf<Self>) -> Result<bool> {
        let options = &candidate.engine.job()?.spec.settings.conversion;
        precision::has_quantisable_attention(&candidate.engine.source_model()?, options)
    }

    fn foldable_nodes(&self, candidate: &CandidateOf<Self>) -> Result<Vec<String>> {
        rewrite::foldable(&candidate.engine.source_model()?)
    }

    fn rewrite_fits(&self, candidate: &CandidateOf<Self>, name: &str) -> Result<bool> {
        let options = &candidate.engine.job()?.spec.settings.conversion;
        rewrite::fits(&candidate.engine.source_model()?, options, name)
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn check_interrupt(&self) -> Result<()> {
        self.side.machine.check_interrupt()
    }
}
