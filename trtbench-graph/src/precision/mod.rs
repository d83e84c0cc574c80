//! Rewrites an FP32 graph into a lower precision, for every backend that runs ONNX.
//!
//! `tidy` and `masks` prepare the graph, `probe` and `calibrate` run it on samples, `opset` and
//! `quantize` insert Q/DQ nodes at the `sites`, and `choose` and `halve` convert the rest to 16 bits.
//! `emulate` makes the result round on a CPU as it would on a GPU.

mod branches;
pub(crate) mod calibrate;
mod choose;
mod composition;
pub(crate) mod conversion;
mod emulate;
pub(crate) mod expose;
mod halve;
mod histogram;
mod masks;
mod operators;
pub(crate) mod opset;
mod ort_table;
pub(crate) mod pins;
pub(crate) mod probe;
mod quantize;
pub(crate) mod scales;
pub(crate) mod sites;
pub(crate) mod switches;
pub(crate) mod tidy;
mod variance;
pub(crate) mod view;

use std::path::{Path, PathBuf};

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{ErrorCode, Result, bail, error};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::record::Composition;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::warning::{Warning, WarningCode};

use self::composition::composition;
use self::conversion::Conversion;
pub use self::emulate::emulated;
pub use self::sites::{has_attention, quantisable};
use self::view::View;
use crate::evaluator::LoadGraph;
use crate::onnx::Model;

/// A hash of the source of all that changes a graph, from `build.rs`.
pub(crate) const CONVERTER: &str = env!("TRTBENCH_CONVERTER");
pub(crate) const GRAPH_FILE: &str = "model.onnx";
const SCALES_FILE: &str = "calibration.cache";

#[derive(Default)]
pub struct Converted {
    /// `None` where the model runs as it is.
    pub graph: Option<PathBuf>,
    pub composition: Composition,
    pub calibration_cache: Option<PathBuf>,
    /// Why the accuracy says nothing about a properly calibrated model.
    pub not_meaningful: Option<String>,
    pub warnings: Vec<Warning>,
}

/// `model` is `prepared.graph`, which may have been rewritten.
pub fn convert(model: &Model, job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Converted> {
    let (asked, found) = (job.precision(), composition(model));
    let quantised = [Precision::Fp8, Precision::Int8]
        .into_iter()
        .find(|it| found.nodes.contains_key(it) || has_qdq(model, &found, *it));
    let halved = [Precision::Fp16, Precision::Bf16].into_iter().find(|it| found.is_mostly(*it));
    let as_it_is =
        |warnings| Ok(Converted { composition: found.clone(), warnings, ..Converted::default() });
    match quantised.or(halved) {
        _ if asked == Precision::Native => return as_it_is(Vec::new()),
        None if !asked.is_converted() => return as_it_is(Vec::new()),
        Some(has) if has == asked => {
            return as_it_is(vec![
                WarningCode::AlreadyConverted
                    .says(format!("the model is {has} already, and runs as it is")),
            ]);
        }
        Some(has) => {
            bail!("the model is {has} already, so it cannot run as {asked}"; "ask for `native` or `{has}`, or start from the FP32 model")
        }
        None => {}
    }
    let conversion = Conversion::find(model, job, prepared, cpu)?;
    let key = Key::new("graphs")
        .field("model", &prepared.graph.digest)
        .field("conversion", &conversion)
        .field("converter", &CONVERTER);
    let entry =
        key.get_or_create(&job.spec.id.0, |folder| rewrite(model.clone(), &conversion, folder))?;
    Ok(Converted {
        graph: Some(entry.folder.join(GRAPH_FILE)),
        composition: entry.meta,
        calibration_cache: conversion.calibrated.is_some().then(|| entry.folder.join(SCALES_FILE)),
        not_meaningful: conversion.not_meaningful,
        warnings: Vec::from_iter(conversion.warning),
    })
}

/// Q/DQ nodes around activations or weights alone count too.
fn has_qdq(model: &Model, found: &Composition, precision: Precision) -> bool {
    let any = model.nodes().iter().any(|node| node.op_type == "DequantizeLinear");
    any && (precision == Precision::Int8 || found.weights.contains_key(&precision))
}

fn rewrite(mut model: Model, conversion: &Conversion, folder: &Path) -> Result<Composition> {
    let precision = conversion.precision;
    let side_file = (!model.suits_one_file()).then_some("model.data");
    let masks =
        conversion::ready(&mut model, conversion.half.filter(|_| !conversion.seen.blank_rows))?;
    let needed = match precision {
        Precision::Bf16 => 22,
        Precision::Fp8 => 19,
        Precision::Int8 => 13,
        _ => 0,
    };
    opset::raise(&mut model, needed, &conversion.seen.ranks)?;
    opset::raise_for_half_clips(&mut model, &conversion.seen.ranks);
    if let Some((ranges, method)) = &conversion.calibrated {
        let sites = conversion.sites(&model);
        quantize::quantize(&mut model, &sites, ranges, precision)?;
        fs_err::write(folder.join(SCALES_FILE), scales::text(ranges, *method))?;
        tidy::sweep(&mut model.graph);
    }
    let mut kept_fp32 = Vec::new();
    if let Some(half) = conversion.half {
        let choice = choose::choose(&View::new(&model), &conversion.rules(half, &masks))?;
        halve::halve(&mut model, half, &choice.converted)?;
        tidy::sweep(&mut model.graph);
        kept_fp32 = choice.kept;
    }
    let composition = Composition { kept_fp32, ..composition(&model) };
    if !composition.nodes.contains_key(&precision) {
        let example = composition
            .kept_fp32
            .first()
            .map(|it| format!("; {} node `{}` stays in FP32: {}", it.op, it.node, it.reason));
        let error = error!("nothing in the graph can be converted to {precision}{}", example.unwrap_or_default(); "measure it as `fp32` or `native`");
        return Err(error.with_code(ErrorCode::NothingToConvert));
    }
    model.write(&folder.join(GRAPH_FILE), side_file).map(|()| composition)
}
