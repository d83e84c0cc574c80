//! Exports a built engine or its calibration for the user's application.

use std::path::{Path, PathBuf};

use trtbench_graph::context_model::plan_name;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::BuiltJob;

use super::file_set::FileSet;

/// The name of the file that holds a model's weights. The name derives from the model's, so that
/// two models in one folder never share a weights file.
pub(super) fn weights_name(model_name: &str) -> String {
    format!("{}.data", model_name.strip_suffix(".onnx").unwrap_or(model_name))
}

/// Adds an ONNX graph to a file set. The weights from all its external data files go into one file
/// beside the graph. The file of a context model's engine is named after the graph too.
pub(super) fn add_graph(set: &mut FileSet, name: &str, graph: &Path) -> Result<()> {
    let mut model = Model::read(graph)?;
    if model.side_files().is_empty() {
        return set.add_copy(name, graph);
    }
    let mut plan_count = 0;
    for node in &mut model.graph.node {
        let Some(file) = node.engine_file() else { continue };
        let number = if plan_count == 0 { String::new() } else { format!(".{plan_count}") };
        let plan = plan_name(&format!("{name}{number}"));
        set.add_copy(&plan, &files::folder_of(graph).join(file))?;
        *node = node.clone().with_engine_file(&plan);
        plan_count += 1;
    }
    let has_weights_file = model.tensors().iter().any(|tensor| tensor.side_file().is_some());
    let weights = has_weights_file.then(|| weights_name(name));
    if let Some(weights) = &weights {
        set.add(weights);
    }
    model.write(&set.add(name), weights.as_deref())
}

/// The files of a job's model and of its reference model, which no export may replace.
pub(super) fn sources(job: &BuiltJob) -> impl Iterator<Item = PathBuf> {
    let reference = job.spec.settings.accuracy.reference_model.iter();
    job.prepared.source.files().chain(reference.flat_map(|model| Model::files_of(model)))
}

/// Starts a set whose main file is `destination`, or the file that it links to.
fn begin(job: &BuiltJob, destination: &Path) -> Result<(FileSet, String)> {
    let real: PathBuf = destination.canonicalize().unwrap_or_else(|_| destination.to_owned());
    let name = files::name(&real);
    let set = FileSet::begin(files::folder_of(&real), &name, sources(job))?;
    Ok((set, name))
}

/// Writes the plan or the ONNX graph that a job's backend loads.
pub fn export_engine(job: &BuiltJob, destination: &Path) -> Result<()> {
    let engine = &job.built.path;
    let is_graph = files::extension(engine) == "onnx";
    if is_graph && matches!(&*files::extension(destination), "plan" | "engine" | "trt") {
        bail!(
            "this backend loads an ONNX graph, which `{}` would pass off as a plan", destination.display();
            "pass `--backend tensorrt`, or end the name in .onnx"
        );
    }
    let (mut set, name) = begin(job, destination)?;
    if job.built.side_files.is_empty() {
        set.add_copy(&name, engine)?;
    } else {
        add_graph(&mut set, &name, engine)?;
    }
    set.commit()
}

/// Writes the context model at `model`, which holds the job's engine.
pub fn export_context_model(job: &BuiltJob, model: &Path, destination: &Path) -> Result<()> {
    if files::extension(destination) != "onnx" {
        bail!("`--for ort` writes an ONNX file, and `{}` is not named like one", destination.display(); "end the name in .onnx, or in / for a folder");
    }
    let (mut set, name) = begin(job, destination)?;
    add_graph(&mut set, &name, model)?;
    set.commit()
}

/// Writes the scales of an INT8 or FP8 job, as a TensorRT calibration cache.
pub fn export_calibration(job: &BuiltJob, destination: &Path) -> Result<()> {
    let Some(scales) = &job.prepared.calibration_cache else {
        bail!("the model came with its scales, so nothing was calibrated"; "leave --save-calibration out");
    };
    let (mut set, name) = begin(job, destination)?;
    set.add_copy(&name, scales)?;
    set.commit()
}
