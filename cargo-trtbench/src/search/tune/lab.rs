//! Builds and checks candidates for a search.

use std::ops::Range;
use std::time::{Duration, Instant};

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::request::Select;
use trtbench_protocol::study::{Budget, PinSelection, StudyRequest};
use trtbench_runtime::client::{Access, Ready};

use crate::event::Activity;
use crate::experiment::ExperimentSettings;
use crate::side::Side;
use crate::store::Checked;
use crate::subject::budget::{checked_job, judge};
use crate::subject::{Purpose, build_one};
use crate::suite::Entry;

#[derive(Clone)]
pub struct Candidate {
    pub recipe: Recipe,
    pub entry: Entry,
    pub ready: Ready,
    /// On the input sets that the search sees, with the share of the budget that it uses there.
    pub checked: Checked,
    pub used: f64,
    /// That of the multiply-adds in its precision, once they have been counted.
    pub share: Option<f64>,
    /// What quantising attention would add to that.
    pub attention_share: f64,
}

pub struct Lab<'a> {
    pub side: &'a Side,
    /// The benchmark in each precision and on each backend that may be tried.
    pub entries: &'a [Entry],
    pub settings: &'a ExperimentSettings,
    pub budget: Budget,
    pub deadline: Instant,
}

impl Candidate {
    pub fn job(&self) -> Result<&BuiltJob> {
        checked_job(&self.ready)
    }

    pub fn is_emulated(&self) -> bool {
        self.ready.job.engine().is_some_and(|job| job.built.emulated)
    }

    /// The input sets that the search does not see.
    pub fn held_out(&self) -> Range<usize> {
        self.checked.sets..self.ready.prepared().map_or(0, |it| it.inputs.count)
    }
}

impl Lab<'_> {
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn build(&self, recipe: &Recipe) -> Result<(Entry, Ready)> {
        let on_backend = self.entries.iter().find(|it| it.spec.backend == recipe.backend);
        let mut entry = on_backend.cloned().ok_or_else(|| error!("the recipe has no backend"))?;
        let spec = &mut entry.spec;
        if let Some((backend, own)) = spec.backend.zip(spec.precision.replace(recipe.precision)) {
            spec.id = spec.id.in_precision(backend.name(), own, recipe.precision);
        }
        recipe.apply(spec)?;
        entry.identity.id = spec.id.clone();
        let ready = build_one(self.side, &entry, Purpose::Measuring)?;
        Ok((entry, ready))
    }

    /// Whether the recipe builds the very plan of `known`, which then needs no check and no timing.
    pub fn repeats(&self, known: &Candidate, recipe: &Recipe) -> Result<bool> {
        if !recipe.backend.is_some_and(|it| it.opens_plans()) {
            return Ok(false);
        }
        let digest = |ready: &Ready| Digest::of_file(&checked_job(ready)?.built.path);
        Ok(digest(&self.build(recipe)?.1)? == digest(&known.ready)?)
    }

    pub fn make(&self, recipe: Recipe) -> Result<Candidate> {
        let (entry, ready) = self.build(&recipe)?;
        let seen = checked_job(&ready)?.prepared.inputs.count.div_ceil(2);
        let (checked, used) = self.judge(&ready, 0..seen)?;
        Ok(Candidate { recipe, entry, ready, checked, used, share: None, attention_share: 0.0 })
    }

    pub fn judge(&self, ready: &Ready, sets: Range<usize>) -> Result<(Checked, f64)> {
        judge(self.side.client(), ready, &self.budget, sets)
    }

    /// Asks an emulation for the calibration and the pins that keep `margin` of the budget.
    pub fn select(
        &self,
        start: &Candidate,
        margin: f64,
        savings: &[(Vec<String>, f64)],
    ) -> Result<PinSelection> {
        let (client, job) = (self.side.client(), start.job()?);
        let question = StudyRequest {
            budget: self.budget.clone(),
            sets: start.checked.sets,
            margin,
            time: self.time_left() / 4,
            savings: savings.to_vec(),
        };
        let (_lock, _spinner) = (
            client.lock(Clock::Wall, Access::Shared)?,
            self.side.machine.events.begin(Activity::Searching, &job.spec.id),
        );
        client.ask(&client.own.program, &job.spec.id.0, Select(job.job.clone(), question))
    }
}
