//! Runs an engine for its outputs alone, and checks chosen input sets against an accuracy budget.

use tempfile::TempDir;
use trtbench_graph::accuracy::{check_sets, unguarded_outputs};
use trtbench_protocol::error::{Result, bail, error, quoted};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Accuracy;
use trtbench_protocol::spec::Subject;
use trtbench_protocol::study::Budget;
use trtbench_runtime::client::{Access, Client, Ready, Session};

use super::accuracy::scratch;
use crate::store::Checked;
use crate::verdict::Limit;
use crate::verdict::metric::{DRIFT, Needs};

/// Collects the absolute limits on accuracy, which a search can check for each candidate. All other
/// limits are checked when the winner is measured.
pub fn budget(limits: &[String]) -> Result<Budget> {
    let mut budget = Budget::default();
    for limit in Limit::parse_all(limits)?.into_iter().filter(|limit| !limit.relative) {
        if limit.metric.needs == Needs::Task {
            budget.floors.push((limit.metric.name.replace('-', "_"), limit.bound));
        } else if limit.metric.is(&DRIFT) {
            budget.most_drift = Some(limit.bound);
        }
    }
    Ok(budget)
}

/// Returns a benchmark's job, or an error if it has no reference to check its accuracy against.
pub fn checked_job(ready: &Ready) -> Result<&BuiltJob> {
    let job = ready.job.engine().filter(|job| job.prepared.reference.is_some());
    job.ok_or_else(
        || error!("`{}` has no accuracy check", ready.job.spec.id; "remove the option `no-accuracy`"),
    )
}

/// Returns a benchmark's job, or an error if a search could ruin one of its outputs unnoticed.
pub fn guarded_job(ready: &Ready) -> Result<&BuiltJob> {
    let job = checked_job(ready)?;
    let unguarded = unguarded_outputs(job);
    if !unguarded.is_empty() {
        bail!(
            "random numbers or rounding alone move {} so far that no accuracy budget can be checked", quoted(unguarded);
            "give the model real inputs that turn its noise off, set a `--tolerance`, or leave the output out with `--judge NAME=ignore`"
        );
    }
    Ok(job)
}

/// The outputs of a bare engine for the input sets of its job.
pub struct EngineOutputs<'a> {
    job: &'a BuiltJob,
    folder: TempDir,
}

impl<'a> EngineOutputs<'a> {
    pub fn compute(client: &Client, ready: &'a Ready) -> Result<Self> {
        let job = checked_job(ready)?;
        let folder = scratch()?;
        let mut spec = job.spec.clone();
        spec.settings.subject = Subject::Engine;
        let bare_engine = ready.with(job.with_spec(spec));
        let _lock = client.lock(job.clock, Access::Shared)?;
        Session::start(client, &bare_engine)?.outputs(folder.path())?;
        Ok(Self { job, folder })
    }

    /// The accuracy on the input sets with these indices.
    pub fn accuracy(&self, sets: &[usize]) -> Result<Accuracy> {
        check_sets(self.job, self.folder.path(), sets)
    }
}

/// Holds the accuracy on so many input `sets` against a budget.
pub fn against_budget(accuracy: &Accuracy, budget: &Budget, sets: usize) -> Checked {
    Checked { passes: budget.used(accuracy) <= 1.0, drift: accuracy.drift(), sets }
}
