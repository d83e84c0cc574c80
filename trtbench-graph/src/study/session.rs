//! Runs a converted graph as an application would load it, to find the session options that it needs.
//!
//! ONNX Runtime's default optimisations break some graphs. They fuse FP8 Q/DQ nodes into kernels that
//! take integers only, and drop a `Relu` before an FP8 `QuantizeLinear`.

use trtbench_protocol::cache;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, PreparedJob};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::study::{Budget, SessionNeeds};

use crate::accuracy::{check, from_model};
use crate::decoding::Decoding;
use crate::evaluator::{Evaluation, LoadGraph};

/// Fused INT8 kernels can overflow on an x86 CPU without VNNI. A run on another CPU cannot show that,
/// so INT8 is never tried without a remedy. This one fails to load where two nodes share their weights.
const NO_OVERFLOW: (&str, &str) = ("session.x64quantprecision", "1");
const NO_QDQ_FUSION: (&str, &str) = ("session.disable_quant_qdq", "1");
const KEEP_ACTIVATIONS: (&str, &str) =
    ("optimization.disable_specified_optimizers", "ReluQuantRewrite;ClipQuantRewrite");
const NO_OPTIMISATION: &str = "graph_optimization_level=ORT_DISABLE_ALL";

/// Where the graph misses its budget even as it is written, a session may use this many times as much
/// of the budget, since fused nodes round a little differently.
const FUSION_ALLOWANCE: f64 = 1.1;

/// Finds the mildest session options with which the job's converted graph keeps the budget on the CPU
/// provider. Fails if that provider cannot run the graph at all.
pub fn session_needs(job: &PreparedJob, budget: &Budget, cpu: LoadGraph) -> Result<SessionNeeds> {
    let job = &with_reference(job, cpu)?;
    let usual = if job.precision() == Precision::Int8 {
        Evaluation::Configured(&[NO_OVERFLOW])
    } else {
        Evaluation::Optimised
    };

    let mut tried = Vec::new();
    for session in [
        usual,
        Evaluation::Configured(&[NO_QDQ_FUSION]),
        Evaluation::Configured(&[NO_QDQ_FUSION, KEEP_ACTIVATIONS]),
    ] {
        // A session that cannot load or run the graph is passed over.
        let Ok(used) = budget_used(job, session, budget, cpu) else { continue };
        if used <= 1.0 {
            return Ok(SessionNeeds { options: options_of(session), keeps_budget: true });
        }
        tried.push((session, used));
    }

    let as_written = budget_used(job, Evaluation::Plain, budget, cpu)?;
    let keeps_budget = as_written <= 1.0;
    tried.retain(|&(_, used)| !keeps_budget && used <= FUSION_ALLOWANCE * as_written);
    let session = tried.first().map_or(Evaluation::Plain, |&(session, _)| session);
    Ok(SessionNeeds { options: options_of(session), keeps_budget })
}

/// Gives a job that was only built the original model's outputs as its reference, and no task.
fn with_reference(job: &PreparedJob, cpu: LoadGraph) -> Result<PreparedJob> {
    if job.prepared.reference.is_some() {
        return Ok(job.clone());
    }
    let mut spec = job.spec.clone();
    let options = &mut spec.settings.accuracy;
    options.labels = None;
    options.task = None;
    options.task_output = None;
    let reference = Some(from_model(job, &job.prepared, cpu)?);
    Ok(job.with_spec(spec).with_prepared(Prepared { reference, ..job.prepared.clone() }))
}

/// The share of the budget that the graph uses in one kind of session.
fn budget_used(
    job: &PreparedJob,
    session: Evaluation,
    budget: &Budget,
    cpu: LoadGraph,
) -> Result<f64> {
    let prepared = &job.prepared;
    let graph = prepared.emulates.as_ref().unwrap_or(&prepared.graph);
    let mut evaluate = cpu(&graph.path, session)?;
    let folder = cache::temporary_folder(".study")?;
    for index in 0..prepared.inputs.count {
        let outputs = Decoding::checked_outputs(prepared, index, &mut evaluate)?;
        write_set(&set_folder(folder.path(), index), TensorRole::Output, &outputs)?;
    }
    Ok(budget.used(&check(job, folder.path())?))
}

fn options_of(session: Evaluation) -> Vec<String> {
    match session {
        Evaluation::Plain => vec![NO_OPTIMISATION.to_owned()],
        Evaluation::Optimised => Vec::new(),
        Evaluation::Configured(entries) => {
            entries.iter().map(|(key, value)| format!("{key}={value}")).collect()
        }
    }
}
