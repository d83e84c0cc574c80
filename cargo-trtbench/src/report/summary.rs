//! The cells that the terminal's table and the other reports have in common.

use std::collections::HashMap;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::quoted;
use trtbench_protocol::files;
use trtbench_protocol::record::{Agreement, Latency};
use trtbench_protocol::spec::{Launch, Precision};
use trtbench_protocol::units::{show_nanos, significant};

use crate::store::{Check, Environment, Identity, Indexed, Row, Verdict};
use crate::verdict::Metric;
use crate::verdict::metric::Needs;

/// A figure as it is shown, and as it is sorted.
#[derive(Default, serde::Serialize)]
pub struct Cell {
    pub text: String,
    pub value: Option<f64>,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, value: None }
    }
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

pub fn rate(value: f64) -> String {
    if value >= 1e6 { format!("{}M", significant(value / 1e6)) } else { significant(value) }
}

/// For a comparison, in which two figures could be taken for each other.
pub fn legend(results: &Indexed) -> Option<String> {
    let both =
        |row: &Row| row.accuracy.is_some() && row.comparison.iter().any(|it| it.outputs.is_some());
    let text = "`outputs` is the distance between the two sides; `drift` is a side's distance from its own model in FP32, or from its reference files";
    results.results.iter().any(both).then(|| text.to_owned())
}

pub const HEADINGS: [&str; 7] = ["p50", "p99", "spread", "items/s", "vs fp32", "drift", "timed by"];

/// One cell for each of [`HEADINGS`].
pub fn cells(results: &Indexed, row: &Row) -> [Cell; 7] {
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
        method(row).into(),
    ]
}

/// The same benchmark on the same backend in another precision.
pub fn in_precision<'a>(results: &'a Indexed, row: &Row, other: Precision) -> Option<&'a Row> {
    let (backend, precision) = (row.backend.as_ref()?, row.precision.filter(|it| *it != other)?);
    let id = row.identity.id.in_precision(backend, precision, other);
    results.find(&Identity { id, ..row.identity.clone() })
}

/// The FP32 time over this one's. An emulation's time says nothing about its precision.
pub fn speed_up(results: &Indexed, row: &Row) -> Option<f64> {
    Some(
        in_precision(results, row, Precision::Fp32)?.p50()?
            / row.p50().filter(|_| !row.emulated)?,
    )
}

/// How a row was timed, with each label that must not be overlooked.
pub fn method(row: &Row) -> String {
    let how = match (row.clock, row.launch) {
        (None, _) => return String::new(),
        (Some(Clock::Wall), _) => "wall",
        (_, Some(Launch::Graph)) => "graph",
        _ => "stream",
    };
    let labels = [
        (row.gated == Some(false)).then_some("ungated"),
        row.emulated.then_some("emulated"),
        row.conditions.is_some_and(|it| it.cold_l2).then_some("cold L2"),
        row.conditions.and_then(|it| it.idle_gap_ns).map(|_| "after a gap"),
    ];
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

/// The values of each key, with the keys in the order in which they first come.
pub fn in_groups<T>(pairs: impl Iterator<Item = (String, T)>) -> Vec<(String, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(String, Vec<T>)>::new(), HashMap::new());
    for (key, value) in pairs {
        let at = *places.entry(key.clone()).or_insert(groups.len());
        if at == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[at].1.push(value);
    }
    groups
}

/// Each text once, after the rows that it is about.
pub fn grouped(results: &Indexed, texts: impl Fn(&Row) -> Vec<String>) -> Vec<String> {
    let groups = in_groups(
        results.results.iter().flat_map(|row| texts(row).into_iter().map(move |text| (text, row))),
    );
    let line = |(text, rows): (String, Vec<&Row>)| {
        let named: Vec<String> = rows.iter().take(3).map(|row| results.label(row)).collect();
        let more =
            (rows.len() > named.len()).then(|| format!(" and {} more", rows.len() - named.len()));
        format!("{}{}: {text}", named.join(", "), more.unwrap_or_default())
    };
    groups.into_iter().map(line).collect()
}

/// Each way in which a row's outputs do not pass.
pub fn accuracy_failures(row: &Row) -> impl Iterator<Item = String> {
    let outputs =
        row.accuracy.iter().flat_map(|accuracy| accuracy.failures().chain(accuracy.unknown()));
    let export = row
        .export_fault()
        .map(|fault| format!("the ONNX export is not the original model: {}", agreement(fault)));
    let collapsed = row
        .accuracy
        .iter()
        .flat_map(|it| &it.collapsed)
        .map(|how| format!("a task metric has collapsed: {how}"));
    let outputs = outputs.map(|output| {
        format!("output `{}` {}", output.name, output.detail.as_deref().unwrap_or("differs"))
    });
    export.into_iter().chain(outputs).chain(collapsed)
}

/// For a check of accuracy that did not pass on made-up values.
pub fn real_inputs_advice(row: &Row) -> Option<String> {
    let broken = |check: &Check| {
        check.verdict == Verdict::Regressed
            && check
                .metric
                .parse::<Metric>()
                .is_ok_and(|metric| matches!(metric.needs, Needs::AccuracyCheck | Needs::Task))
    };
    let failed = accuracy_failures(row).next().is_some()
        || row.comparison.iter().flat_map(|it| &it.checks).any(broken);
    let generated = &row.accuracy.as_ref().filter(|_| failed)?.generated_inputs;
    let flag = files::shell_word(&format!("{}=FILE", generated.first()?));
    Some(format!(
        "the values of {} were generated, and real inputs may judge otherwise; give them with `--input {flag}`, or `b.input_file` in the bench body",
        quoted(generated.iter().take(3))
    ))
}

pub fn agreement(outcome: Agreement) -> &'static str {
    match outcome {
        Agreement::Same => "same",
        Agreement::Unknown => "not known",
        Agreement::ValuesDiffer => "values differ",
        Agreement::ShapeDiffers => "shape differs",
        Agreement::TypeDiffers => "type differs",
    }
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
