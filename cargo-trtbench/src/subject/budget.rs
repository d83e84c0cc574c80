//! Runs an engine for its outputs alone, and holds some of them to a budget of accuracy.

use std::ops::Range;

use trtbench_graph::accuracy::check_sets;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::spec::Subject;
use trtbench_protocol::study::Budget;
use trtbench_runtime::client::{Access, Client, Ready, Session};

use super::accuracy::scratch;
use crate::store::Checked;
use crate::verdict::Limit;
use crate::verdict::metric::{DRIFT, Needs};

/// The limits on accuracy that a search can see. Any other is checked when the winner is measured.
pub fn budget(limits: &[String]) -> Result<Budget> {
    let mut budget = Budget::default();
    for limit in Limit::parse_all(limits)?.into_iter().filter(|it| !it.relative) {
        if limit.metric.needs == Needs::Task {
            budget.floors.push((limit.metric.name.replace('-', "_"), limit.bound));
        } else if limit.metric.is(&DRIFT) {
            budget.most_drift = Some(limit.bound);
        }
    }
    Ok(budget)
}

/// The job of a benchmark whose accuracy can be checked.
pub fn checked_job(ready: &Ready) -> Result<&BuiltJob> {
    let job = ready.job.engine().filter(|job| job.prepared.reference.is_some());
    job.ok_or_else(
        || error!("`{}` has no accuracy check", ready.job.spec.id; "leave `no-accuracy` out"),
    )
}

/// Also returns the share of the budget that is used.
pub fn judge(
    client: &Client,
    ready: &Ready,
    budget: &Budget,
    sets: Range<usize>,
) -> Result<(Checked, f64)> {
    let (job, folder) = (checked_job(ready)?, scratch()?);
    let mut spec = job.spec.clone();
    spec.settings.subject = Subject::Engine;
    let bare = ready.with(job.with_spec(spec));
    let _lock = client.lock(job.clock, Access::Shared)?;
    Session::start(client, &bare)?.outputs(folder.path())?;
    let accuracy = check_sets(job, folder.path(), sets.clone())?;
    let used = budget.used(&accuracy);
    Ok((Checked { passes: used <= 1.0, drift: accuracy.drift(), sets: sets.len() }, used))
}
