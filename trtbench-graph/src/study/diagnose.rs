//! Finds which nodes cause the error of a lower precision, why they do, and which to keep in FP32.

use trtbench_protocol::error::Result;
use trtbench_protocol::job::PreparedJob;
use trtbench_protocol::study::{Cause, Findings, StudyRequest};

use super::emulation::{Emulation, WorstCase};
use super::explain::{Explanation, explain};
use super::fix;
use super::rank::{self, NodeError};
use crate::evaluator::LoadGraph;

/// The nodes with the largest errors get an explanation, up to this many.
const MOST_EXPLAINED: usize = 10;
/// The findings list at most this many nodes.
const MOST_LISTED: usize = 200;

/// Ranks the nodes of a job's model by the error that each causes in the job's precision.
pub fn diagnose(job: &PreparedJob, question: &StudyRequest, cpu: LoadGraph) -> Result<Findings> {
    let mut emulation = Emulation::load(job, question, cpu)?;
    let all = emulation.all_switches();
    let used_in_fp32 = emulation.budget_used(&[])?;
    let used_when_lowered = emulation.budget_used(&all)?;

    emulation.choose_worst_inputs(&all)?;
    let total_error = emulation.output_error(&all)?;
    let intermediate_errors = emulation.intermediate_errors(&all)?;
    let errors =
        rank::node_errors(all.len(), question.time, &mut |nodes| emulation.output_error(nodes))?;
    let mut worst_first = all.clone();
    worst_first.sort_by(|&left, &right| errors[right].error.total_cmp(&errors[left].error));

    let mut pins = Vec::new();
    if used_when_lowered > 1.0 && used_in_fp32 <= 1.0 {
        let target = fix::budget_target(used_in_fp32, question.margin);
        pins = fix::fewest_pins(&worst_first, &mut |pins| {
            Ok(emulation.budget_used(&fix::without_pins(&all, pins))? <= target)
        })?;
    }
    let keep_fp32 = emulation.labels(&pins);

    let worst_case = emulation.unload();
    Ok(Findings {
        nodes: all.len(),
        error: if_finite(total_error),
        passes: used_when_lowered <= 1.0,
        passes_in_fp32: used_in_fp32 <= 1.0,
        causes: causes(&worst_case, worst_first, &errors, cpu)?,
        shown: intermediate_errors
            .into_iter()
            .map(|(position, error)| (position, if_finite(error)))
            .collect(),
        keep_fp32,
    })
}

/// Lists the nodes that cause an error, and explains the worst of them.
fn causes(
    worst_case: &WorstCase,
    mut worst_first: Vec<usize>,
    errors: &[NodeError],
    cpu: LoadGraph,
) -> Result<Vec<Cause>> {
    worst_first.retain(|&position| errors[position].error > 0.0);
    worst_first.truncate(MOST_LISTED);
    let to_explain = &worst_first[..worst_first.len().min(MOST_EXPLAINED)];
    let mut explanations = explain(worst_case, to_explain, cpu)?.into_iter();

    let mut suspects = Vec::new();
    for position in worst_first {
        let explanation = explanations.next();
        suspects.push(Suspect { position, measured: errors[position], explanation });
    }
    suspects.sort_by(|left, right| {
        let by_blame = right.blame().total_cmp(&left.blame());
        by_blame.then(right.is_origin().cmp(&left.is_origin()))
    });
    Ok(suspects.into_iter().map(|suspect| suspect.into_cause(worst_case)).collect())
}

/// A node that causes an error when it is lowered.
struct Suspect {
    /// The position of the node among the switches.
    position: usize,
    measured: NodeError,
    explanation: Option<Explanation>,
}

impl Suspect {
    fn is_origin(&self) -> bool {
        self.explanation.as_ref().is_some_and(|explanation| explanation.is_origin)
    }

    /// The weight by which suspects are sorted. A troublesome value is rounded both by its producer
    /// and by its readers, so all show a similar error. The origin counts double, to come first.
    fn blame(&self) -> f64 {
        if self.is_origin() { self.measured.error * 2.0 } else { self.measured.error }
    }

    fn into_cause(self, worst_case: &WorstCase) -> Cause {
        let node = &worst_case.switches[self.position].node;
        Cause {
            node: node.label().to_owned(),
            op: node.op_type.clone(),
            position: self.position,
            error: if_finite(self.measured.error),
            measured_among: self.measured.group_size,
            reason: self.explanation.as_ref().map(|explanation| explanation.reason),
            detail: self.explanation.map(|explanation| explanation.detail),
        }
    }
}

/// JSON has no NaN or infinity, so the findings hold `None` for such a value.
fn if_finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}
