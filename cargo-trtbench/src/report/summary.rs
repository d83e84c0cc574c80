//! Short descriptions of a benchmark or a machine that several reports share.

use trtbench_protocol::device::Clock;
use trtbench_protocol::record::Agreement;
use trtbench_protocol::spec::{Launch, Precision};
use trtbench_protocol::warning::WarningCode;

use crate::store::{Environment, Identity, Indexed, Row, SubjectKind};

/// Explains `outputs` and `drift` if the results show both, because they are easy to confuse.
pub fn legend(results: &Indexed) -> Option<String> {
    let shows_both = |row: &Row| {
        let has_outputs = row.comparison.iter().any(|comparison| comparison.outputs.is_some());
        has_outputs && row.accuracy.is_some() && row.model.is_some()
    };
    let text = "`outputs` is the distance between the two sides; `drift` is a side's distance \
        from its own model in FP32, or from its reference files";
    results.results.iter().any(shows_both).then(|| text.to_owned())
}

/// Finds the same benchmark on the same backend in another precision.
pub fn in_precision<'a>(results: &'a Indexed, row: &Row, other: Precision) -> Option<&'a Row> {
    let backend = row.backend.as_ref()?;
    let precision = row.precision?;
    if precision == other {
        return None;
    }
    let id = row.identity.id.in_precision(backend, precision, other);
    results.find(&Identity { id, ..row.identity.clone() })
}

/// Says how a benchmark was timed, with every condition that changes what its time means.
pub fn timing_method(row: &Row) -> String {
    let method = match (row.clock, row.launch) {
        (None, _) => return String::new(),
        _ if row.subject == SubjectKind::Criterion => "criterion",
        (Some(Clock::Wall), _) => "wall",
        (_, Some(Launch::Graph)) => "graph",
        _ => "stream",
    };
    [vec![method], timing_conditions(row)].concat().join(", ")
}

/// The conditions under which a benchmark was timed, where they are not the usual ones.
pub fn timing_conditions(row: &Row) -> Vec<&'static str> {
    let mut labels = Vec::new();
    if row.gated == Some(false) {
        labels.push("ungated");
    }
    if row.emulated {
        labels.push("emulated");
    }
    if row.without_tf32 {
        labels.push("no TF32");
    }
    if let Some(conditions) = row.conditions {
        if conditions.cold_l2 {
            labels.push("cold L2");
        }
        if conditions.idle_gap_ns.is_some() {
            labels.push("after a gap");
        }
    }
    labels
}

/// Describes a machine and its libraries, such as `NVIDIA H100, driver 580.65, onnxruntime 1.30.0`.
pub fn machine(environment: &Environment) -> String {
    let mut parts = Vec::new();
    if let Some(gpu) = &environment.gpu {
        parts.push(gpu.name.clone());
        if let Some(driver) = &gpu.driver {
            parts.push(format!("driver {driver}"));
        }
    } else if let Some(cpu) = &environment.cpu {
        parts.push(cpu.clone());
    }
    for (name, version) in &environment.libraries {
        parts.push(format!("{name} {version}"));
    }
    parts.join(", ")
}

/// Says in one line that the compiler may not be the one that the user expects. `doctor` has the remedy.
pub fn machine_note(results: &Indexed) -> Option<String> {
    let mut warnings = results.results.iter().flat_map(|row| &row.warnings);
    let warning = warnings.find(|warning| warning.code == WarningCode::OtherCompiler)?;
    warning.text.split(';').next().map(str::to_owned)
}

/// Says in a word or two how an output compares with its reference.
pub fn agreement(outcome: Agreement) -> &'static str {
    match outcome {
        Agreement::Same => "same",
        Agreement::Unknown => "not known",
        Agreement::ValuesDiffer => "values differ",
        Agreement::ShapeDiffers => "shape differs",
        Agreement::TypeDiffers => "type differs",
    }
}

/// The name under which a stage or an NVTX range is shown.
pub fn stage_name(name: &str) -> &str {
    if name.is_empty() { "(outside all)" } else { name }
}
