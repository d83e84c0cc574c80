//! The cells that the terminal's table and the other reports have in common.

use crate::results::{Environment, Results, Row};
use crate::rt::record::{Clock, Latency};
use crate::rt::spec::{Launch, Precision};
use crate::rt::units::{show_nanos, significant};

/// A figure as it is shown, and as it is sorted.
#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub value: Option<f64>,
}

pub fn cell(value: Option<f64>, show: fn(f64) -> String) -> Cell {
    let value = value.filter(|value| value.is_finite());
    Cell { text: value.map(show).unwrap_or_default(), value }
}

pub fn median(latency: &Option<Latency>) -> Cell {
    cell(latency.as_ref().map(|latency| latency.p50), show_nanos)
}

/// A share as a percentage, with two digits where it is small.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        value if value.abs() < 0.001 => "<0.001%".to_owned(),
        value if value.abs() < 0.1 => format!("{value:.3}%"),
        value if value.abs() < 10.0 => format!("{value:.2}%"),
        value if value.abs() < 1e5 => format!("{value:.1}%"),
        value => format!("{value:.0e}%"),
    }
}

fn rate(value: f64) -> String {
    if value >= 1e6 { format!("{}M", significant(value / 1e6)) } else { significant(value) }
}

pub const HEADINGS: [&str; 7] = ["p50", "p99", "spread", "items/s", "vs fp32", "drift", "timed by"];

/// One cell for each of [`HEADINGS`].
pub fn cells(results: &Results, row: &Row) -> [Cell; 7] {
    let mut drift = cell(row.accuracy.as_ref().and_then(|accuracy| accuracy.drift()), percent);
    if row.accuracy.as_ref().is_some_and(|accuracy| accuracy.not_meaningful.is_some())
        && drift.value.is_some()
    {
        drift.text = format!("({})", drift.text);
    }
    [
        median(&row.latency_ns),
        cell(row.latency_ns.as_ref().and_then(|latency| latency.p99), show_nanos),
        cell(row.spread, percent),
        cell(row.items_per_second, rate),
        cell(speed_up(results, row), |factor| format!("{factor:.2}x")),
        drift,
        Cell { text: method(row), value: None },
    ]
}

/// The FP32 time of the same benchmark on the same backend, over this one's.
pub fn speed_up(results: &Results, row: &Row) -> Option<f64> {
    let (backend, precision) =
        (row.backend.as_ref()?, row.precision.filter(|it| *it != Precision::Fp32)?);
    let mut twin = row.identity.clone();
    twin.id.0 =
        twin.id.0.replacen(&format!("/{backend}/{precision}"), &format!("/{backend}/fp32"), 1);
    Some(results.results.iter().find(|other| other.identity == twin)?.p50()? / row.p50()?)
}

/// How a row was timed, with each label that must not be overlooked.
pub fn method(row: &Row) -> String {
    let how = match (row.clock, row.launch) {
        (None, _) => return String::new(),
        (Some(Clock::Wall), _) => "wall",
        (_, Some(Launch::Graph)) => "graph",
        _ => "stream",
    };
    let labels =
        [(row.gated == Some(false)).then_some("ungated"), row.emulated.then_some("emulated")];
    [how].into_iter().chain(labels.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}

/// Such as `NVIDIA H100, driver 580.65, onnxruntime 1.30.0`.
pub fn machine(environment: &Environment) -> String {
    let gpu = environment.gpu.as_ref();
    let device = gpu.map(|gpu| gpu.name.clone()).or(environment.cpu.clone());
    let driver = gpu.and_then(|gpu| gpu.driver.as_ref()).map(|driver| format!("driver {driver}"));
    let libraries = environment.libraries.iter().map(|(name, version)| format!("{name} {version}"));
    device.into_iter().chain(driver).chain(libraries).collect::<Vec<_>>().join(", ")
}

/// Each way in which a row's outputs break their tolerance.
pub fn accuracy_failures(row: &Row) -> impl Iterator<Item = String> {
    let failures = row.accuracy.iter().flat_map(|accuracy| accuracy.failures());
    failures.map(|output| {
        format!("output `{}` {}", output.name, output.detail.as_deref().unwrap_or("differs"))
    })
}

/// For each task metric: its name, its value, the reference's value, and the agreement with that.
pub fn metrics(row: &Row) -> Vec<[String; 4]> {
    let Some(all) = row.accuracy.as_ref().map(|accuracy| &accuracy.metrics) else {
        return Vec::new();
    };
    let names =
        all.keys().map(|name| name.trim_start_matches("reference_").trim_end_matches("_agreement"));
    let value = |name: &str| all.get(name).map(|value| format!("{value:.4}")).unwrap_or_default();
    let line = |name: &str| {
        [
            name.to_owned(),
            value(name),
            value(&format!("reference_{name}")),
            value(&format!("{name}_agreement")),
        ]
    };
    names.collect::<std::collections::BTreeSet<_>>().into_iter().map(line).collect()
}
