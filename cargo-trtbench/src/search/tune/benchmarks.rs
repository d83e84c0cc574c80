//! Chooses the benchmarks to tune from those that the user selected.

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::Spec;

use crate::suite::Entry;

/// The number of input sets to generate when the user gives none. Half of them are held out.
const GENERATED_SETS: usize = 8;

/// Returns at least one benchmark. The benchmarks differ only in their backend and precision.
pub fn benchmarks_to_tune(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    if let Some(error) = entries.iter().find_map(Entry::error) {
        return Err(error.clone());
    }
    entries.retain(has_onnx_model);
    let Some(first) = entries.first() else {
        bail!(
            "no benchmark has a model to tune";
            "name a model with --model, and choose a backend that runs ONNX"
        );
    };
    if let Some(other) = entries.iter().find(|entry| !has_same_model_and_shape(entry, first)) {
        let ids = quoted([&first.identity.id, &other.identity.id]);
        bail!(
            "`tune` takes one model at one shape, but the benchmarks {ids} differ in model or shape";
            "choose one benchmark with a filter, or with --batch and --dim"
        );
    }
    if first.spec.settings.accuracy.skip {
        bail!("`tune` needs the accuracy check"; "leave `no-accuracy` out");
    }
    for entry in &mut entries {
        prepare_for_tuning(&mut entry.spec);
    }
    Ok(entries)
}

fn has_onnx_model(entry: &Entry) -> bool {
    entry.spec.precision.is_some() && !entry.spec.backend.is_some_and(Backend::is_framework)
}

fn has_same_model_and_shape(left: &Entry, right: &Entry) -> bool {
    left.identity.package == right.identity.package
        && left.identity.target == right.identity.target
        && left.spec.settings.name == right.spec.settings.name
        && left.spec.settings.arguments == right.spec.settings.arguments
        && left.spec.batch == right.spec.batch
        && left.spec.dims == right.spec.dims
        && left.spec.shapes == right.spec.shapes
}

/// Takes the load runs out of a benchmark. Candidates are compared without them.
pub fn remove_load(spec: &mut Spec) {
    spec.settings.streams.clear();
    let serving = &mut spec.settings.serving;
    serving.rates.clear();
    serving.clients.clear();
    serving.arrivals = None;
    serving.arrivals_unit = None;
    serving.capacity = None;
    serving.max_batches.clear();
    serving.max_wait_ns = None;
    serving.duration_ns = None;
}

/// Takes the changes of an earlier recipe out of a benchmark, and gives it enough input sets.
fn prepare_for_tuning(spec: &mut Spec) {
    let settings = &mut spec.settings;
    let conversion = &mut settings.conversion;
    conversion.recipe = None;
    conversion.fold.clear();
    conversion.smooth = None;
    conversion.unquantised.clear();
    conversion.attention = false;
    conversion.rewrites.clear();

    if settings.inputs.files.is_empty() {
        settings.inputs.sets.get_or_insert(GENERATED_SETS);
    }
}
