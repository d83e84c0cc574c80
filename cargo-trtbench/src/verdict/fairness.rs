//! What differs between two sides besides the code. Some differences make a comparison unfair.

use std::collections::BTreeSet;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::{Clock, GpuInfo};

use crate::store::{Environment, Row, SubjectKind};

/// A row with the machine that it was measured on.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub row: &'a Row,
    pub environment: &'a Environment,
}

type Aspect = fn(Observed) -> Option<String>;

fn named(value: impl serde::Serialize) -> Option<String> {
    serde_json::to_value(value).ok()?.as_str().map(str::to_owned)
}

fn on_gpu<'a>(side: Observed<'a>) -> Option<&'a GpuInfo> {
    side.environment.gpu.as_ref().filter(|_| side.row.uses_gpu())
}

/// The GPU comes first.
const UNFAIR: [(&str, Aspect); 5] = [
    ("GPU", |it| on_gpu(it).map(|gpu| gpu.name.clone())),
    ("clock", |it| named(it.row.clock)),
    ("launch mode", |it| {
        named(it.row.launch)
            .map(|mode| if it.row.gated == Some(false) { format!("{mode}, ungated") } else { mode })
    }),
    ("L2 cache", |it| {
        Some(
            if it.row.conditions.is_some_and(|it| it.cold_l2) { "cold" } else { "warm" }.to_owned(),
        )
    }),
    ("idle gap", |it| {
        it.row.conditions?.idle_gap_ns.map(|gap| trtbench_protocol::units::show_nanos(gap as f64))
    }),
];

const NOTABLE: [(&str, Aspect); 4] = [
    ("driver", |it| on_gpu(it)?.driver.clone()),
    ("CPU", |it| it.environment.cpu.clone().filter(|_| it.row.clock == Some(Clock::Wall))),
    ("model", |it| Some(it.row.model.as_ref()?.hash.to_string().chars().take(8).collect())),
    ("input shapes", |it| {
        Some(
            it.row
                .inputs
                .iter()
                .map(|input| input.shape.to_string())
                .collect::<Vec<_>>()
                .join(", "),
        )
    }),
];

fn changed(what: &str, old: Option<String>, new: Option<String>) -> Option<String> {
    let show = |value: &Option<String>| value.clone().unwrap_or("none".to_owned());
    (old != new).then(|| format!("the {what} changed from {} to {}", show(&old), show(&new)))
}

fn differences(aspects: &[(&str, Aspect)], old: Observed, new: Observed) -> Vec<String> {
    aspects.iter().filter_map(|(what, read)| changed(what, read(old), read(new))).collect()
}

/// The differences with which the two times are not of the same thing.
pub fn unfair(old: Observed, new: Observed) -> Vec<String> {
    differences(&UNFAIR[usize::from(has_moved(old, new))..], old, new)
}

/// An application that has left the GPU, or taken it up, has changed in its own right. So the first
/// aspect of each list, which is of the GPU, does not count.
fn has_moved(old: Observed, new: Observed) -> bool {
    new.row.subject == SubjectKind::App && old.row.uses_gpu() != new.row.uses_gpu()
}

/// The differences that may explain a change.
pub fn notable(old: Observed, new: Observed) -> Vec<String> {
    let mut found = differences(&NOTABLE[usize::from(has_moved(old, new))..], old, new);
    for library in old.row.libraries.keys().chain(new.row.libraries.keys()).collect::<BTreeSet<_>>()
    {
        let version = |side: Observed| side.row.libraries.get(library).cloned();
        found.extend(changed(&format!("version of {library}"), version(old), version(new)));
    }
    let speed = |side: Observed| side.row.gpu_state.as_ref()?.sm_clock_mhz;
    let speeds = speed(old).zip(speed(new)).filter(|(old, new)| old.abs_diff(*new) > old / 50);
    found.extend(
        speeds.map(|(old, new)| format!("the GPU's clock changed from {old} to {new} MHz")),
    );
    found
}

/// Full TensorRT picks its kernels by timing them, so two builds of one model differ. Sides that are
/// built on one machine share those timings, unless the backend cannot keep them.
pub fn built_apart(old: &Row, new: &Row, live: bool) -> Option<String> {
    let build = |row: &Row| row.engine.as_ref().map(|it| (it.key.clone(), it.build_ms));
    let keeps_timings =
        new.backend.as_deref()?.parse() != Ok(Backend::TensorRt) && build(new)?.1.is_some();
    (new.libraries.contains_key("tensorrt") && build(old) != build(new) && !(live && keeps_timings)).then(|| {
        "the engines were built apart, and TensorRT may have picked other kernels; the interval does not cover that".to_owned()
    })
}
