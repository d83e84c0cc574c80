//! Converts a job's model to the precision that the job asks for, and caches the converted graph.

use std::path::{Path, PathBuf};

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Error, ErrorCode, Result, bail, error};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::record::{Composition, KeptNode};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::cached::{CONVERTER, GRAPH_FILE, side_file_for};
use super::choose::choose_half_nodes;
use super::composition::{composition, shortfall};
use super::conversion::Conversion;
use super::quantize::quantize;
use super::to_half::convert_to_half;
use super::view::View;
use super::{cache_shapes, opset, scales, tidy};
use crate::evaluator::LoadGraph;
use crate::onnx::Model;

const SCALES_FILE: &str = "calibration.cache";

/// The result of a conversion.
#[derive(Default)]
pub struct Converted {
    /// The converted ONNX file, or `None` if the model runs unchanged.
    pub graph: Option<PathBuf>,
    pub composition: Composition,
    /// The scales of a quantised graph, as a TensorRT calibration cache.
    pub calibration_cache: Option<PathBuf>,
    /// Why the accuracy of this graph says nothing about a properly calibrated model.
    pub not_meaningful: Option<String>,
    pub warnings: Vec<Warning>,
}

/// Converts `model` to the job's precision. `model` must be the content of `prepared.graph`, which
/// a recipe may have rewritten.
pub fn convert(model: &Model, job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Converted> {
    let asked = job.precision();
    let original = composition(model);
    let existing = existing_lower_precision(model, &original);
    let mut unchanged = Converted { composition: original, ..Converted::default() };
    if asked == Precision::Native {
        return Ok(unchanged);
    }
    match existing {
        None if asked.is_converted() => convert_fp32_model(model, job, prepared, cpu),
        None => Ok(unchanged),
        Some(existing) if existing == asked => {
            let text = format!("the model is {existing} already, and runs as it is");
            unchanged.warnings.push(WarningCode::AlreadyConverted.says(text));
            Ok(unchanged)
        }
        Some(existing) => bail!(
            "the model is {existing} already, so it cannot run as {asked}";
            "ask for `native` or `{existing}`, or start from the FP32 model"
        ),
    }
}

/// The lower precision that a model was exported in, if any.
fn existing_lower_precision(model: &Model, composition: &Composition) -> Option<Precision> {
    // A model also counts as quantised if only its activations or only its weights have Q/DQ nodes.
    let has_qdq = model.nodes().iter().any(|node| node.op_type == "DequantizeLinear");
    let has_fp8_weights = composition.weights.contains_key(&Precision::Fp8);
    if composition.nodes.contains_key(&Precision::Fp8) || (has_qdq && has_fp8_weights) {
        return Some(Precision::Fp8);
    }
    if composition.nodes.contains_key(&Precision::Int8) || has_qdq {
        return Some(Precision::Int8);
    }
    [Precision::Fp16, Precision::Bf16].into_iter().find(|&half| composition.is_mostly(half))
}

fn convert_fp32_model(
    model: &Model,
    job: &Job,
    prepared: &Prepared,
    cpu: LoadGraph,
) -> Result<Converted> {
    let conversion = Conversion::find(model, job, prepared, cpu)?;
    let key = Key::new("graphs")
        .field("model", &prepared.graph.digest)
        .field("conversion", &conversion)
        .field("converter", &CONVERTER);
    let entry = key.get_or_create(&job.spec.id.0, |folder| {
        write_converted(model.clone(), &conversion, folder)
    })?;
    let mut warnings = Vec::from_iter(conversion.warning);
    let settings = &job.spec.settings;
    if conversion.calibrated.is_some()
        && settings.conversion.calibration.is_empty()
        && !settings.inputs.files.is_empty()
    {
        warnings.push(WarningCode::CalibratedOnInputs.says(
            "the model was calibrated on the inputs that it is checked on, so it may drift further on others; supply --calibration",
        ));
    }
    warnings.extend(shortfall(&entry.meta, conversion.precision));
    Ok(Converted {
        graph: Some(entry.folder.join(GRAPH_FILE)),
        composition: entry.meta,
        calibration_cache: conversion.calibrated.is_some().then(|| entry.folder.join(SCALES_FILE)),
        not_meaningful: conversion.not_meaningful,
        warnings,
    })
}

/// Applies a conversion to a model, and writes the converted graph and its scales into `folder`.
fn write_converted(
    mut model: Model,
    conversion: &Conversion,
    folder: &Path,
) -> Result<Composition> {
    let precision = conversion.precision;
    let side_file = side_file_for(&model);
    let masks = conversion.preprocess(&mut model)?;
    opset::raise(&mut model, required_opset(precision), &conversion.seen.ranks)?;
    opset::raise_for_half_clips(&mut model, &conversion.seen.ranks);

    if let Some((ranges, method)) = &conversion.calibrated {
        let sites = conversion.sites(&model);
        quantize(&mut model, &sites, ranges, precision)?;
        fs_err::write(folder.join(SCALES_FILE), scales::to_text(ranges, *method))?;
        tidy::sweep(&mut model.graph);
    }

    let mut kept_fp32 = Vec::new();
    if let Some(half) = conversion.half {
        let choice = choose_half_nodes(&View::new(&model), &conversion.constraints(half, &masks))?;
        convert_to_half(&mut model, half, &choice.converted)?;
        tidy::sweep(&mut model.graph);
        cache_shapes::declare(&mut model);
        kept_fp32 = choice.kept;
    }

    let composition = Composition { kept_fp32, ..composition(&model) };
    if !composition.nodes.contains_key(&precision) {
        return Err(nothing_to_convert(precision, &composition.kept_fp32));
    }
    model.write(&folder.join(GRAPH_FILE), side_file)?;
    Ok(composition)
}

/// The lowest opset in which a graph of this precision can be written.
fn required_opset(precision: Precision) -> i64 {
    match precision {
        Precision::Bf16 => 22,
        Precision::Fp8 => 19,
        Precision::Int8 => 13,
        _ => 0,
    }
}

fn nothing_to_convert(precision: Precision, kept_fp32: &[KeptNode]) -> Error {
    let example = match kept_fp32.first() {
        Some(kept) => format!("; {} node `{}` stays in FP32: {}", kept.op, kept.node, kept.reason),
        None => String::new(),
    };
    error!(
        "nothing in the graph can be converted to {precision}{example}";
        "measure the model as `fp32` or `native`"
    )
    .with_code(ErrorCode::NothingToConvert)
}
