//! Checks a graph that is written for the user in the kind of session that their application has.

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::request::TrySession;
use trtbench_protocol::study::Budget;
use trtbench_runtime::client::{Access, Client};

use crate::store::PlainSession;

/// Runs a job's converted graph on ONNX Runtime's CPU provider, first with the default options.
///
/// Returns `None` where the benchmark's own session is such a plain one. That is not so for an emulated
/// precision, which runs another graph, or for Q/DQ nodes, which run with their fusions turned off.
pub fn try_plain_session(
    client: &Client,
    job: &BuiltJob,
    budget: &Budget,
) -> Result<Option<PlainSession>> {
    let precision = job.precision();
    if !(precision.is_quantised() || precision.is_converted() && job.built.emulated) {
        return Ok(None);
    }
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    let request = TrySession(job.job.clone(), budget.clone());
    Ok(Some(match client.ask(&client.own.program, &job.spec.id.0, request) {
        Ok(needs) => {
            PlainSession { options: needs.options, passes: needs.keeps_budget, error: None }
        }
        Err(error) => {
            client.options.check_interrupt()?;
            let error = Some(error.message().to_owned());
            PlainSession { options: Vec::new(), passes: false, error }
        }
    }))
}
