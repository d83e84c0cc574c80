//! The real runner of candidates, which builds, checks and times them in worker processes.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use trtbench_graph::accuracy::default_tolerance;
use trtbench_graph::recipe::Recipe;
use trtbench_graph::{precision, rewrite};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::cache::Key;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{BuiltJob, Decoder};
use trtbench_protocol::record::Accuracy;
use trtbench_protocol::request::Select;
use trtbench_protocol::study::{Budget, PinSelection, StudyRequest};
use trtbench_runtime::client::Access;

use super::built::{BuiltBenchmark, Harness};
use super::candidate::Candidate;
use super::comparison::{SpeedComparison, compare_with_retry, winning_limit};
use super::final_check::{FinalCheck, FinalReport};
use super::runner::{CandidateOf, CandidateRunner, GroupSaving, Measurement};
use super::split::Split;
use super::starts::tolerance_text;
use crate::event::Activity;
use crate::experiment::{Experiment, ExperimentSettings, OldSide};
use crate::store::{Checked, Environment};
use crate::subject::budget::{EngineOutputs, against_budget};
use crate::suite::{EffortSettings, Entry};
use crate::verdict::Limit;

/// The cache folder that holds the comparisons of candidates.
const COMPARISON_CACHE: &str = "duels";
/// Kernels for attention work on tiles of up to this many tokens.
const CACHE_SIZE_STEP: usize = 64;

pub struct WorkerRunner<'a> {
    harness: Harness<'a>,
    /// The benchmark in each precision and on each backend that may be tried.
    entries: &'a [Entry],
    budget: Budget,
    /// The limits on the command line.
    flag_limits: &'a [Limit],
    /// No new candidate is tried after this moment.
    deadline: Instant,
    /// All candidates have the same input sets, which are split once.
    split: OnceCell<Split>,
}

impl<'a> WorkerRunner<'a> {
    pub fn new(
        harness: Harness<'a>,
        entries: &'a [Entry],
        budget: Budget,
        flag_limits: &'a [Limit],
        deadline: Instant,
    ) -> Self {
        Self { harness, entries, budget, flag_limits, deadline, split: OnceCell::new() }
    }

    fn build_engine(&self, recipe: &Recipe) -> Result<BuiltBenchmark> {
        let on_backend = self.entries.iter().find(|entry| entry.spec.backend == recipe.backend);
        let Some(entry) = on_backend else {
            bail!("none of the selected benchmarks runs on the candidate's backend");
        };
        self.harness.build(entry, recipe)
    }

    fn split(&self, engine: &BuiltBenchmark) -> Result<&Split> {
        if let Some(split) = self.split.get() {
            return Ok(split);
        }
        let split = Split::of(&engine.job()?.prepared.inputs)?;
        Ok(self.split.get_or_init(|| split))
    }

    /// The accuracy of a candidate on one half of the input sets.
    fn accuracy_on(
        &self,
        half: &[usize],
        recipe: &Recipe,
        engine: &BuiltBenchmark,
    ) -> Result<Accuracy> {
        let outputs = EngineOutputs::compute(self.harness.side.client(), &engine.ready)?;
        let mut accuracy = outputs.accuracy(half)?;
        // The few items that a candidate gets wrong may all lie in one half. Unless the search fitted
        // the candidate to the data, both halves together give the better estimate of its scores.
        let misses_budget = self.budget.used(&accuracy) > 1.0;
        if misses_budget && !self.budget.floors.is_empty() && !self.is_fitted(recipe) {
            let all: Vec<usize> = (0..engine.job()?.prepared.inputs.count).collect();
            accuracy.metrics = outputs.accuracy(&all)?.metrics;
        }
        Ok(accuracy)
    }

    /// Whether the search chose a recipe's pins or calibration by their accuracy.
    fn is_fitted(&self, recipe: &Recipe) -> bool {
        let given = &self.entries[0].spec.settings.conversion;
        recipe.keep_fp32 != given.keep_fp32
            || !recipe.unquantised.is_empty()
            || recipe.smooth.is_some()
            || recipe.calibrator.is_some() && given.calibrator.is_none()
    }

    /// The cache key of a comparison: the two engines, how they are measured, and the machine.
    fn comparison_key(&self, old: &BuiltJob, new: &BuiltJob) -> Key {
        let engines = [old, new].map(|job| {
            let further = job.prepared.decoder.iter().flat_map(Decoder::further_engines);
            let further = Vec::from_iter(further.map(|(_, job)| &job.built.engine.key));
            (&job.built.engine.key, further, &job.prepared.inputs.key)
        });
        let effort = &self.harness.settings.effort;
        let effort_text = format!("{:?}", effort.effort());
        let settings = &old.spec.settings;
        let method = (effort_text, effort.processes, settings.launch, settings.conditions);
        let machine = Environment::now(self.harness.side.client().used_gpu(), None);
        Key::new(COMPARISON_CACHE)
            .field("engines", &engines)
            .field("how", &method)
            .field("order of the sets", &"spread")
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
        let processes = least_processes.max(self.harness.settings.effort.processes);
        let settings = &ExperimentSettings {
            effort: EffortSettings { processes, ..self.harness.settings.effort.clone() },
            max_time: Some(time),
            force: true,
            ..self.harness.settings.clone()
        };
        let id = &new.entry.identity.id;
        let _task = self.harness.side.machine.events.begin(Activity::Comparing, id);
        let experiment =
            Experiment { side: self.harness.side, old_side: OldSide::Nothing, settings };
        let row = experiment.compare_pair((&old.entry, &old.ready), (&new.entry, &new.ready))?;
        if let Some(comparison) = &row.comparison
            && let Some(check) =
                comparison.checks.iter().find(|check| check.limit == winning_limit(&new.entry.spec))
            && let (Some(before), Some(now)) = (check.baseline, check.current)
        {
            let as_time = |value: f64| if row.generation.is_some() { 1e9 / value } else { value };
            let [old_ns, new_ns] = [before, now].map(as_time);
            return Ok(SpeedComparison { old_ns, new_ns, verdict: check.verdict });
        }
        bail!("the comparison of two candidates for `{id}` gave no times");
    }
}

impl CandidateRunner for WorkerRunner<'_> {
    type Engine = BuiltBenchmark;
    type Report = FinalReport;

    fn build(&self, mut recipe: Recipe) -> Result<CandidateOf<Self>> {
        let mut engine = self.build_engine(&recipe)?;
        // A run excuses such a model from a default tolerance, so the recipe has to state one.
        let job = engine.job()?;
        if job.prepared.not_meaningful.is_some()
            && !job.spec.settings.accuracy.tolerances.contains_key("")
        {
            recipe.tolerance.push(tolerance_text("", default_tolerance(recipe.precision)));
            engine = self.build_engine(&recipe)?;
        }
        let job = engine.job()?;
        let inputs = &job.prepared.inputs;
        let seen = &self.split(&engine)?.seen;
        let accuracy = self.accuracy_on(seen, &recipe, &engine)?;
        let has_input_files = !self.entries[0].spec.settings.inputs.files.is_empty();
        Ok(Candidate {
            recipe,
            is_emulated: job.built.emulated,
            has_generated_inputs: !inputs.generated.is_empty() && !has_input_files,
            checked: against_budget(&accuracy, &self.budget, seen.len()),
            budget_used: self.budget.used(&accuracy),
            is_rejected: false,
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

    fn check_held_out(&self, candidate: &CandidateOf<Self>) -> Result<Option<Checked>> {
        let held_out = &self.split(&candidate.engine)?.held_out;
        if held_out.is_empty() {
            return Ok(None);
        }
        let accuracy = self.accuracy_on(held_out, &candidate.recipe, &candidate.engine)?;
        Ok(Some(against_budget(&accuracy, &self.budget, held_out.len())))
    }

    fn measure(&self, candidate: &CandidateOf<Self>) -> Result<Measurement<FinalReport>> {
        let check = FinalCheck {
            harness: self.harness,
            budget: &self.budget,
            flag_limits: self.flag_limits,
        };
        check.measure(&candidate.engine)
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
        let client = self.harness.side.client();
        let job = start.engine.job()?;
        let request = StudyRequest {
            budget: self.budget.clone(),
            sets: self.split(&start.engine)?.seen.clone(),
            margin,
            time: self.time_left() / 4,
            savings: savings.to_vec(),
        };
        let _lock = client.lock(Clock::Wall, Access::Shared)?;
        let _task = self.harness.side.machine.events.begin(Activity::Searching, &job.spec.id);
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

    fn cache_size_to_try(&self, candidate: &CandidateOf<Self>) -> Result<Option<usize>> {
        let prepared = &candidate.engine.job()?.prepared;
        let growing = prepared.decoder.as_ref().filter(|decoder| decoder.fixed_cache.is_none());
        Ok(growing.map(|decoder| {
            let longest_prompt = prepared.inputs.shapes.ranges[decoder.ids].max[1];
            (longest_prompt + decoder.tokens).next_multiple_of(CACHE_SIZE_STEP)
        }))
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn check_interrupt(&self) -> Result<()> {
        self.harness.side.machine.check_interrupt()
    }
}
