//! Creates ONNX Runtime sessions from a job's options.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use trtbench_graph::evaluator::Evaluation;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::{Dim, Job, PreparedJob};
use trtbench_protocol::limits;

use super::library;
use super::providers::Provider;
use super::setup::Setup;
use crate::backend::engines::blame;

/// Creates the session that is measured, on `provider`.
pub fn open(provider: &dyn Provider, setup: &Setup) -> Result<Session> {
    let job = setup.job;
    let options = &job.spec.settings.build;
    let facts = provider.facts();
    let mut builder = recording_builder()?;
    if let Some(file) = setup.compile_to {
        // An ONNX file holds at most 2 GB, so a larger engine is written beside it.
        let embeds = if fits_in_context_model(job) { "1" } else { "0" };
        builder = builder
            .with_config_entry("ep.context_enable", "1")?
            .with_config_entry("ep.context_embed_mode", embeds)?
            .with_config_entry("ep.context_file_path", file.to_string_lossy())?;
    }
    if setup.profiled {
        let file_prefix = format!("trtbench-profile-{}", std::process::id());
        builder = builder.with_profiling(std::env::temp_dir().join(file_prefix))?;
    }
    if let Some(threads) = options.threads {
        builder = builder.with_intra_threads(threads)?;
    }
    if !facts.compiles {
        if facts.simulates_qdq && job.precision().is_quantised() {
            builder = without_qdq_rewrites(builder)?;
        }
        builder = with_plugins(builder, job)?;
        if let Some(level) = options.optimization_level {
            builder = builder.with_optimization_level(optimization_level(level)?)?;
        }
    }
    // Known sizes let ONNX Runtime fold the shape arithmetic away, as a static TensorRT engine does.
    if !setup.leaves_sizes_open {
        for (name, size) in agreed_sizes(job) {
            builder = builder.with_dimension_override(name, size as i64)?;
        }
    }
    provider
        .register(&mut builder, setup)
        .context(format_args!("cannot start {}", facts.name()))
        .or_help("check the provider options, and run `cargo trtbench doctor`")?;
    commit(builder, setup.model)
}

/// Starts a session that records which provider takes each node.
pub fn recording_builder() -> Result<SessionBuilder> {
    let builder = Session::builder(&library::environment()?)?;
    Ok(builder.with_config_entry("session.record_ep_graph_assignment_info", "1")?)
}

/// Whether the job's engine can be expected to fit inside an ONNX file.
pub fn fits_in_context_model(job: &PreparedJob) -> bool {
    job.prepared.graph.bytes.0 < limits::PROTOBUF_FILE.0 * 3 / 4
}

/// Creates a CPU session that only computes outputs and is never timed.
pub fn open_to_evaluate(graph: &Path, job: &Job, evaluation: Evaluation) -> Result<Session> {
    let level = if evaluation == Evaluation::Plain {
        GraphOptimizationLevel::Disable
    } else {
        GraphOptimizationLevel::All
    };
    let mut builder = Session::builder(&library::environment()?)?
        .with_optimization_level(level)?
        .with_memory_pattern(false)?;
    if let Evaluation::Configured(entries) = evaluation {
        for (key, value) in entries {
            builder = builder.with_config_entry(key, value)?;
        }
    }
    if job.spec.backend.is_some_and(|backend| backend.facts().has_custom_operators) {
        builder = with_plugins(builder, job)?;
    }
    commit(builder, graph)
}

/// Makes ONNX Runtime run the graph's Q/DQ nodes as they are written.
fn without_qdq_rewrites(builder: SessionBuilder) -> Result<SessionBuilder> {
    // ONNX Runtime's fused quantised kernels take no FP8, and on AVX2 they overflow with symmetric
    // INT8 weights.
    let builder = builder.with_config_entry("session.disable_quant_qdq", "1")?;
    // These two optimisers drop a `Relu` or `Clip` before an FP8 `QuantizeLinear`, as if FP8 were
    // an integer type.
    let optimizers = "ReluQuantRewrite;ClipQuantRewrite";
    Ok(builder.with_config_entry("optimization.disable_specified_optimizers", optimizers)?)
}

/// Registers the job's plugins as libraries of custom operators.
fn with_plugins(mut builder: SessionBuilder, job: &Job) -> Result<SessionBuilder> {
    for plugin in &job.spec.settings.build.plugins {
        builder = builder
            .with_operator_library(plugin)
            .context(format_args!("cannot load the plugin `{}`", plugin.display()))?;
    }
    Ok(builder)
}

/// Loads `graph` into a session. If ONNX Runtime refuses, the error names the node at fault.
pub fn commit(mut builder: SessionBuilder, graph: &Path) -> Result<Session> {
    builder
        .commit_from_file(graph)
        .map_err(|error| blame("ONNX Runtime", graph, &error.to_string(), "try another backend"))
}

fn optimization_level(level: u8) -> Result<GraphOptimizationLevel> {
    Ok(match level {
        0 => GraphOptimizationLevel::Disable,
        1 => GraphOptimizationLevel::Level1,
        2 => GraphOptimizationLevel::Level2,
        3 => GraphOptimizationLevel::All,
        _ => bail!("ONNX Runtime has no optimisation level {level}"; "use 0 to 3"),
    })
}

/// The name and size of each named dimension that has the same size in every input and every run.
pub fn agreed_sizes(job: &PreparedJob) -> Vec<(&str, usize)> {
    let prepared = &job.prepared;
    if !prepared.inputs.shapes.is_static() {
        return Vec::new();
    }
    let mut sizes_by_name: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (input, shape) in prepared.signature.inputs.iter().zip(&prepared.inputs.shapes.run) {
        let Some(dims) = &input.dims else { continue };
        for (dim, &size) in dims.iter().zip(shape.iter()) {
            if let Dim::Named(name) = dim {
                sizes_by_name.entry(name).or_default().insert(size);
            }
        }
    }
    let mut agreed = Vec::new();
    for (name, sizes) in sizes_by_name {
        if sizes.len() == 1
            && let Some(&size) = sizes.first()
        {
            agreed.push((name, size));
        }
    }
    agreed
}
