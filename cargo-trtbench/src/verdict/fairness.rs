//! Finds what differs between two sides besides the code. Some differences make a comparison
//! unfair, and others may explain its result.

use std::collections::BTreeSet;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::{Clock, GpuInfo};
use trtbench_protocol::units::show_nanos;

use super::differences::{changed, of_libraries};
use super::metric::{FIRST_RESULT, Metric, RSS};
use crate::store::{Check, Environment, Row};

/// A row with the machine that it was measured on.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub row: &'a Row,
    pub environment: &'a Environment,
}

/// A condition of a measurement: its name in messages, and a function that gives its value as text.
type Aspect = (&'static str, fn(Observed) -> Option<String>);

/// Lists the differences that make the two sides' times incomparable.
pub fn unfair(old: Observed, new: Observed) -> Vec<String> {
    let mut aspects: Vec<Aspect> = Vec::new();
    if !app_changed_device(old, new) {
        aspects.push(("GPU", gpu_name));
    }
    aspects.push(("clock", clock));
    aspects.push(("launch mode", launch_mode));
    aspects.push(("L2 cache", l2_cache));
    aspects.push(("idle gap", idle_gap));
    differences(&aspects, old, new)
}

/// Lists the differences that allow a comparison, but may explain a change.
pub fn notable(old: Observed, new: Observed) -> Vec<String> {
    let mut aspects: Vec<Aspect> = Vec::new();
    if !app_changed_device(old, new) {
        aspects.push(("driver", driver));
    }
    aspects.push(("CPU", cpu));
    aspects.push(("model", model_hash));
    aspects.push(("encoder", encoder_hash));
    aspects.push(("size of the KV cache", cache_size));
    aspects.push(("use of TF32", tf32));
    aspects.push(("input shapes", input_shapes));
    let mut found = differences(&aspects, old, new);
    found.extend(of_libraries(old.row, new.row));
    // The GPU's clock is mentioned if it moved by more than 2%.
    if let (Some(before), Some(now)) = (gpu_clock_mhz(old), gpu_clock_mhz(new))
        && before.abs_diff(now) > before / 50
    {
        found.push(format!("the GPU's clock changed from {before} to {now} MHz"));
    }
    found
}

/// Describes a large rise in the resident memory or the time to the first result, which have no
/// default limit, unless one of `checks` shows it already.
pub fn costs(old: &Row, new: &Row, checks: &[Check]) -> Vec<String> {
    const FACTOR: f64 = 1.5;
    const LEAST_BYTES: f64 = (32 << 20) as f64;
    const LEAST_NANOS: f64 = 2e8;
    let mut rises = Vec::new();
    for (definition, least) in [(&RSS, LEAST_BYTES), (&FIRST_RESULT, LEAST_NANOS)] {
        let metric = Metric::from(definition);
        if let (Some(before), Some(now)) = (metric.value(old), metric.value(new))
            && now > (FACTOR * before).max(before + least)
            && checks.iter().all(|check| check.metric != definition.name)
        {
            let [before, now] = [before, now].map(|value| definition.unit.show(value));
            rises.push(format!("`{metric}` went from {before} to {now}, and has no limit"));
        }
    }
    rises
}

/// Lists the options of the backend that differ, such as its threads. Older results lack them.
pub fn other_options(old: &Row, new: &Row) -> Vec<String> {
    let (Some(before), Some(now)) = (&old.backend_options, &new.backend_options) else {
        return Vec::new();
    };
    let names: BTreeSet<&String> = before.keys().chain(now.keys()).collect();
    let change =
        |name: &String| changed(&format!("option `{name}`"), before.get(name), now.get(name));
    names.into_iter().filter_map(change).collect()
}

/// Returns a note if the two engines may run different kernels for the same model.
///
/// Full TensorRT picks its kernels by timing them, so two builds of one model differ. Sides that
/// are built on one machine share those timings, unless the backend cannot keep them.
pub fn built_apart(old: &Row, new: &Row, live: bool) -> Option<String> {
    let build = |row: &Row| row.engine.as_ref().map(|engine| (engine.key.clone(), engine.build_ms));
    let backend = new.backend.as_deref()?.parse();
    let keeps_timings = backend != Ok(Backend::TensorRt) && new.engine.as_ref()?.build_ms.is_some();
    let shared_timings = live && keeps_timings;
    let is_full_tensorrt = new.libraries.contains_key("tensorrt");
    (is_full_tensorrt && build(old) != build(new) && !shared_timings).then(|| {
        "the engines were built apart, and TensorRT may have picked other kernels; the confidence interval does not cover that".to_owned()
    })
}

/// Whether an application has started or stopped using the GPU. That is a change in its code, so it
/// does not count as a change of the GPU or the driver.
fn app_changed_device(old: Observed, new: Observed) -> bool {
    new.row.subject.has_own_streams() && old.row.uses_gpu() != new.row.uses_gpu()
}

fn differences(aspects: &[Aspect], old: Observed, new: Observed) -> Vec<String> {
    aspects
        .iter()
        .filter_map(|(name, read)| changed(name, read(old).as_ref(), read(new).as_ref()))
        .collect()
}

/// The name that an enum's variant has in the results file.
fn serialized_name(value: impl serde::Serialize) -> Option<String> {
    serde_json::to_value(value).ok()?.as_str().map(str::to_owned)
}

/// The machine's GPU, if the benchmark used it.
fn used_gpu(side: Observed<'_>) -> Option<&GpuInfo> {
    if side.row.uses_gpu() { side.environment.gpu.as_ref() } else { None }
}

fn gpu_name(side: Observed) -> Option<String> {
    Some(used_gpu(side)?.name.clone())
}

fn driver(side: Observed) -> Option<String> {
    used_gpu(side)?.driver.clone()
}

fn gpu_clock_mhz(side: Observed) -> Option<u32> {
    side.row.gpu_state.as_ref()?.sm_clock_mhz
}

fn clock(side: Observed) -> Option<String> {
    serialized_name(side.row.clock)
}

fn launch_mode(side: Observed) -> Option<String> {
    let mode = serialized_name(side.row.launch)?;
    Some(if side.row.gated == Some(false) { format!("{mode}, ungated") } else { mode })
}

fn l2_cache(side: Observed) -> Option<String> {
    let is_cold = side.row.conditions.is_some_and(|conditions| conditions.cold_l2);
    let state = if is_cold { "cold" } else { "warm" };
    Some(state.to_owned())
}

fn idle_gap(side: Observed) -> Option<String> {
    let gap_ns = side.row.conditions?.idle_gap_ns?;
    Some(show_nanos(gap_ns as f64))
}

/// The machine's CPU, if the benchmark was timed by the wall clock.
fn cpu(side: Observed) -> Option<String> {
    if side.row.clock == Some(Clock::Wall) { side.environment.cpu.clone() } else { None }
}

fn tf32(side: Observed) -> Option<String> {
    let state = if side.row.without_tf32 { "turned off" } else { "as asked" };
    Some(state.to_owned())
}

/// The first eight digits of the model's hash.
fn model_hash(side: Observed) -> Option<String> {
    let hash = side.row.model.as_ref()?.hash.to_string();
    Some(hash.chars().take(8).collect())
}

fn encoder_hash(side: Observed) -> Option<String> {
    let hash = side.row.generation.as_ref()?.encoder.as_ref()?.to_string();
    Some(hash.chars().take(8).collect())
}

fn cache_size(side: Observed) -> Option<String> {
    Some(side.row.generation.as_ref()?.cache_size?.to_string())
}

fn input_shapes(side: Observed) -> Option<String> {
    let shapes: Vec<String> = side.row.inputs.iter().map(|input| input.shape.to_string()).collect();
    Some(shapes.join(", "))
}
