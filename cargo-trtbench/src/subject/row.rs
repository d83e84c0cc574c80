//! Fills in the parts of a benchmark's row that are known before anything is measured.

use trtbench_protocol::backend::Framework;
use trtbench_protocol::job::{Prepared, Runnable};
use trtbench_protocol::record::Provenance;
use trtbench_protocol::spec::Conditions;

use super::kinds::kind_of;
use super::{given, load_options};
use crate::side::python::Python;
use crate::store::{ModelInfo, Row};
use crate::suite::Entry;

/// Makes a row from the benchmark's declaration alone.
pub fn blank_row(entry: &Entry) -> Row {
    let spec = &entry.spec;
    let framework =
        Python::framework(spec).map(Framework::name).or(entry.in_folder.then_some("onnx"));
    let mut warnings = entry.warnings.clone();
    if let Ok(benchmark) = entry.benchmark() {
        warnings.extend(kind_of(spec).unused_options(&benchmark));
    }
    warnings.extend(load_options::unshared_state(spec));
    let conditions = spec.settings.conditions;
    let arguments = spec.settings.arguments.iter();
    Row {
        warnings,
        identity: entry.identity.clone(),
        backend: spec.backend.map(String::from),
        precision: spec.precision,
        batch: spec.batch,
        args: arguments.map(|argument| (argument.name.clone(), argument.to_json())).collect(),
        subject: spec.settings.subject.into(),
        conditions: (conditions != Conditions::default()).then_some(conditions),
        limits: spec.settings.limits.clone(),
        demands: entry.demands.clone(),
        source: framework
            .map(|name| Provenance { framework: name.to_owned(), ..Provenance::default() }),
        ..Row::default()
    }
}

/// Makes a row that also holds what preparing the model and building the engine have found.
pub fn built_row(entry: &Entry, runnable: &Runnable) -> Row {
    let blank = blank_row(entry);
    let Some(job) = runnable.engine() else { return blank };
    let Prepared { source, inputs, provenance, composition, .. } = &job.prepared;
    Row {
        model: Some(ModelInfo { path: source.path.clone(), hash: source.digest.clone() }),
        batch: inputs.shapes.batch,
        input_sets: Some(inputs.total),
        backend_options: Some(given::backend_options(&entry.spec.settings.build)),
        emulated: job.built.emulated,
        without_tf32: job.prepared.without_tf32,
        source: provenance.clone().or(blank.source),
        composition: composition.clone(),
        engine: Some(job.built.engine.clone()),
        ..blank
    }
}
