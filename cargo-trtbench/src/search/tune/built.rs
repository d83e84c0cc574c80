//! Builds the benchmark that a recipe describes, and measures it as `run` would.

use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::Recipe;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::spec::{Precision, Subject};
use trtbench_runtime::client::Ready;

use super::benchmarks::remove_load;
use super::comparison::winning_limit;
use crate::experiment::{Experiment, ExperimentSettings, OldSide};
use crate::side::Side;
use crate::store::{Results, Row};
use crate::subject::budget::guarded_job;
use crate::subject::{Purpose, build_one};
use crate::suite::{Entry, Suite};

/// A benchmark with a recipe applied, and the engine that was built for it.
#[derive(Clone)]
pub struct BuiltBenchmark {
    pub entry: Entry,
    pub ready: Ready,
}

impl BuiltBenchmark {
    pub fn job(&self) -> Result<&BuiltJob> {
        guarded_job(&self.ready)
    }

    /// Reads the original model, without the recipe's changes.
    pub fn source_model(&self) -> Result<Model> {
        Model::read(&self.job()?.prepared.source.path)
    }

    pub fn plan_digest(&self) -> Result<Digest> {
        Digest::of_file(&self.job()?.built.path)
    }

    /// A copy that is only timed: the bare engine, with no load and no accuracy check.
    pub fn for_timing(&self) -> Result<Self> {
        let mut entry = self.entry.clone();
        entry.spec.settings.limits = vec![winning_limit(&entry.spec).to_owned()];
        entry.spec.settings.subject = Subject::Engine;
        remove_load(&mut entry.spec);
        let mut spec = self.job()?.spec.clone();
        spec.settings.subject = Subject::Engine;
        remove_load(&mut spec);
        let job = self.job()?.with_spec(spec);
        let mut prepared = job.prepared.clone();
        prepared.reference = None;
        if prepared.decoder.is_some() {
            // A generation takes long, and every prompt has the same steps.
            prepared.inputs.count = 1;
        }
        // Candidates are timed on the first part alone, since further parts would be read for each.
        prepared.inputs.total = prepared.inputs.count;
        Ok(Self { entry, ready: self.ready.with(job.with_prepared(prepared)) })
    }
}

/// Where and how benchmarks are built and measured.
#[derive(Clone, Copy)]
pub struct Harness<'a> {
    pub side: &'a Side,
    pub suite: &'a Suite,
    pub settings: &'a ExperimentSettings,
}

impl Harness<'_> {
    /// Builds `entry` in the recipe's precision, with the recipe applied.
    pub fn build(self, entry: &Entry, recipe: &Recipe) -> Result<BuiltBenchmark> {
        let mut entry = in_precision(entry, recipe.precision);
        recipe.apply(&mut entry.spec)?;
        let ready = build_one(self.side, &entry, Purpose::Measuring)?;
        Ok(BuiltBenchmark { entry, ready })
    }

    /// Builds the model of `entry` as the user gave it.
    pub fn build_original(self, entry: &Entry) -> Result<BuiltBenchmark> {
        let entry = original_of(entry);
        let ready = build_one(self.side, &entry, Purpose::Measuring)?;
        Ok(BuiltBenchmark { entry, ready })
    }

    /// Measures one benchmark on all its data, and checks its absolute limits.
    pub fn measure(self, entry: &Entry) -> Result<Results> {
        let experiment =
            Experiment { side: self.side, old_side: OldSide::Nothing, settings: self.settings };
        let results = experiment.run(&self.suite.with_only(entry.clone()));
        self.side.machine.check_interrupt()?;
        Ok(results)
    }

    /// Measures the model of `entry` as the user gave it, with no load and no limits.
    pub fn measure_original(self, entry: &Entry) -> Result<Row> {
        let mut original = original_of(entry);
        original.spec.settings.limits.clear();
        remove_load(&mut original.spec);
        let row = self.measure(&original)?.results.remove(0);
        if let Some(error) = &row.error {
            bail!("cannot measure the original model: {error}");
        }
        Ok(row)
    }
}

fn in_precision(entry: &Entry, precision: Precision) -> Entry {
    let mut entry = entry.clone();
    let spec = &mut entry.spec;
    let declared_precision = spec.precision.replace(precision);
    if let (Some(backend), Some(declared)) = (spec.backend, declared_precision) {
        spec.id = spec.id.in_precision(backend.name(), declared, precision);
    }
    entry.identity.id = spec.id.clone();
    entry
}

fn original_of(entry: &Entry) -> Entry {
    let mut original = in_precision(entry, Precision::Native);
    original.spec.settings.serving.cache_size = None;
    original.spec.settings.conversion = Default::default();
    original
}
