//! Reports which execution provider runs each node of a session.

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::warning::{Warning, WarningCode};

use super::providers::{Cpu, Facts, Provider};
use super::raw::AssignedNode;
use crate::backend::interface::Notes;

/// The operators that ONNX Runtime deliberately moves to the CPU when they only compute shapes.
const SHAPE_ARITHMETIC: &[&str] = &[
    "Shape",
    "Size",
    "Gather",
    "Slice",
    "Concat",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Cast",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Equal",
    "Where",
    "ReduceProd",
    "Transpose",
    "Split",
    "Identity",
    "Sqrt",
    "Floor",
    "Ceil",
];

/// Counts the nodes that each provider took, and warns of work that the `chosen` provider left to
/// another. Fails if the chosen provider took no node at all.
pub fn check(chosen: &Facts, nodes: &[AssignedNode]) -> Result<Notes> {
    let mut notes = Notes::default();
    for node in nodes {
        *notes.providers.entry(node.provider.clone()).or_default() += 1;
    }
    if !is_cpu(chosen.name()) && !notes.providers.contains_key(chosen.name()) {
        bail!(
            "{} took no node of the model, so nothing would run on `{}`", chosen.name(), chosen.backend;
            "see the log for its reasons, or name the backend that you want"
        );
    }
    for provider in notes.providers.keys() {
        if provider == chosen.name() {
            continue;
        }
        let Some(warning) = fallback_warning(provider, nodes) else { continue };
        notes.warnings.push(warning);
        if is_cpu(provider) {
            notes.no_graph = Some("some nodes run on the CPU".to_owned());
        }
    }
    Ok(notes)
}

/// The warning that nodes fell back to `provider`, or `None` if those nodes only compute shapes.
fn fallback_warning(provider: &str, nodes: &[AssignedNode]) -> Option<Warning> {
    let fallen_back: Vec<&AssignedNode> =
        nodes.iter().filter(|node| node.provider == provider && !computes_shapes(node)).collect();
    if fallen_back.is_empty() {
        return None;
    }
    let examples = quoted(fallen_back.iter().take(3).map(|node| label(node)));
    let code =
        if is_cpu(provider) { WarningCode::NodesOnCpu } else { WarningCode::NodesOnOtherProvider };
    Some(code.says(format!(
        "{} of {} nodes run on {provider}, such as {examples}",
        fallen_back.len(),
        nodes.len()
    )))
}

fn is_cpu(provider: &str) -> bool {
    provider == Cpu.facts().name()
}

fn computes_shapes(node: &AssignedNode) -> bool {
    is_cpu(&node.provider) && SHAPE_ARITHMETIC.contains(&node.op.as_str())
}

/// The node's operator, followed by its name if it has one.
fn label(node: &AssignedNode) -> String {
    format!("{} {}", node.op, node.name).trim().to_owned()
}
