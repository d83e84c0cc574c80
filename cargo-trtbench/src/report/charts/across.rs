//! The charts that compare several benchmarks with each other.

use std::collections::BTreeSet;

use trtbench_protocol::spec::BenchId;
use trtbench_protocol::units::{show_nanos, time_unit};

use super::axis::{Axis, PERCENT};
use super::canvas::COLOUR_COUNT;
use super::kinds::{
    Bar, Mark, NamedChart, Series, Span, bar_chart, span_ends, x_values, xy_chart, y_values,
};
use crate::report::grouping::group_by_key;
use crate::report::numbers::signed_percent;
use crate::report::verdicts;
use crate::store::{Indexed, Row, Verdict};

/// The position of sky blue in the palette.
const OVERVIEW_COLOUR: usize = 5;

pub fn emulation_suffix(row: &Row) -> &'static str {
    if row.emulated { " (emulated)" } else { "" }
}

fn label_with_time(results: &Indexed, row: &Row, time_ns: f64) -> String {
    format!("{}{}: {}", results.label(row), emulation_suffix(row), show_nanos(time_ns))
}

/// Draws the median and the range of every benchmark's latency.
pub fn overview(results: &Indexed) -> Option<String> {
    let mut bars = Vec::new();
    for row in &results.results {
        let Some(latency) = &row.latency_ns else { continue };
        let end = latency.p99.unwrap_or(latency.max);
        bars.push(Bar {
            label: label_with_time(results, row, latency.p50),
            spans: vec![Span { start: latency.min, end, colour: OVERVIEW_COLOUR }],
            dot: Some(latency.p50),
        });
    }
    if bars.is_empty() {
        return None;
    }
    let title = "Median, and the range up to p99 or the slowest run";
    Some(bar_chart(title, &overview_axis(&bars), &[], &bars))
}

/// The axis is logarithmic if the times differ by more than a factor of ten.
fn overview_axis(bars: &[Bar]) -> Axis {
    let low = span_ends(bars).fold(f64::MAX, f64::min);
    let high = span_ends(bars).fold(0.0, f64::max);
    if high <= 10.0 * low {
        return Axis::time("latency", [0.0, high]);
    }
    let multiples: &[f64] = if high > 300.0 * low { &[1.0] } else { &[1.0, 3.0] };
    let mut ticks = Vec::new();
    for power in 0..12 {
        for multiple in multiples {
            let time_ns = multiple * 10_f64.powi(power);
            let (unit_name, unit_ns) = time_unit(time_ns);
            ticks.push((time_ns, format!("{} {unit_name}", time_ns / unit_ns)));
        }
    }
    Axis::logarithmic("latency, on a logarithmic scale", span_ends(bars), ticks).showing(show_nanos)
}

/// Benchmarks that differ only in their batch size.
struct Sweep<'a> {
    name: String,
    model: String,
    rows: Vec<&'a Row>,
}

impl Sweep<'_> {
    fn series(&self, value_of: fn(&Row) -> Option<f64>) -> Series {
        let mut points: Vec<(f64, f64)> =
            self.rows.iter().filter_map(|row| Some((row.batch? as f64, value_of(row)?))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series::new(&self.name, Mark::LineAndPoints, points)
    }
}

/// Draws throughput and latency against batch size, for each model that has a batch sweep.
pub fn batch_sweeps(results: &Indexed) -> Vec<NamedChart> {
    let mut charts = Vec::new();
    for same_model in find_sweeps(results).chunk_by(|a, b| a.model == b.model) {
        for sweeps in same_model.chunks(COLOUR_COUNT) {
            charts.extend(sweep_charts(sweeps));
        }
    }
    charts
}

fn find_sweeps<'a>(results: &'a Indexed) -> Vec<Sweep<'a>> {
    let timed = results.results.iter().filter(|row| row.p50().is_some());
    let named = timed.filter_map(|row| {
        let id = BenchId(results.label(row)).without_batch(row.batch?)?;
        Some((format!("{id}{}", emulation_suffix(row)), row))
    });
    let mut sweeps = Vec::new();
    for (name, rows) in group_by_key(named) {
        if rows.len() > 1 {
            let model = BenchId(name.clone()).name().to_owned();
            sweeps.push(Sweep { name, model, rows });
        }
    }
    sweeps
}

fn sweep_charts(sweeps: &[Sweep]) -> [NamedChart; 2] {
    let Sweep { name, model, .. } = &sweeps[0];
    let rows = sweeps.iter().flat_map(|sweep| &sweep.rows);
    let sizes: BTreeSet<usize> = rows.filter_map(|row| row.batch).collect();
    let ticks = sizes.iter().map(|&size| (size as f64, size.to_string()));
    let x = Axis::logarithmic("batch size", sizes.iter().map(|&size| size as f64), ticks);

    let rates: Vec<Series> =
        sweeps.iter().map(|sweep| sweep.series(|row| row.items_per_second)).collect();
    let y = Axis::linear("items a second", 1.0, y_values(&rates).chain([0.0]));
    let throughput = xy_chart(&format!("Throughput of {model}"), &x, &y, &rates);

    let times: Vec<Series> = sweeps.iter().map(|sweep| sweep.series(Row::p50)).collect();
    let y = Axis::time("p50", y_values(&times).chain([0.0]));
    let latency = xy_chart(&format!("Latency of {model}"), &x, &y, &times);
    [
        NamedChart { name: format!("throughput-{name}"), svg: throughput },
        NamedChart { name: format!("latency-{name}"), svg: latency },
    ]
}

/// Draws drift against latency, for each model that ran in several backends or precisions.
pub fn speed_and_accuracy(results: &Indexed) -> Vec<NamedChart> {
    let points = results.results.iter().filter_map(|row| speed_and_accuracy_point(results, row));
    let mut charts = Vec::new();
    for (model, variants) in group_by_key(points) {
        if variants.len() < 2 {
            continue;
        }
        for (part, series) in variants.chunks(COLOUR_COUNT).enumerate() {
            let x = Axis::time("p50", x_values(series).chain([0.0]));
            let y = Axis::linear("drift (%)", PERCENT, y_values(series).chain([0.0]));
            let svg = xy_chart(&format!("{model}: lower left is better"), &x, &y, series);
            charts.push(NamedChart { name: format!("{model}-{part}"), svg });
        }
    }
    charts
}

/// Gives a benchmark's label without its backend and precision, and a series with its one point.
fn speed_and_accuracy_point(results: &Indexed, row: &Row) -> Option<(String, Series)> {
    let accuracy = row.accuracy.as_ref()?;
    let point = (row.p50()?, accuracy.drift()?);
    let variant = format!("{}/{}", row.backend.as_ref()?, row.precision?);
    let model = results.label(row).replacen(&format!("/{variant}"), "", 1);
    let mut name = variant + emulation_suffix(row);
    if accuracy.not_meaningful.is_some() {
        name += " (drift not meaningful)";
    }
    Some((model, Series::new(name, Mark::LineAndPoints, vec![point])))
}

/// Draws how each benchmark's time splits into enqueue, copies and compute. The parts are drawn as
/// shares, because the benchmarks of one run can be orders of magnitude apart.
pub fn time_split(results: &Indexed) -> Option<String> {
    let rows = results.results.iter().filter(|row| row.enqueue_ns.is_some());
    let bars: Vec<Bar> = rows.map(|row| time_split_bar(results, row)).collect();
    if bars.is_empty() {
        return None;
    }
    let x = Axis::linear("share of their sum (%)", PERCENT, [0.0, 1.0]);
    let legend = ["enqueue", "copy in", "compute", "copy out"];
    Some(bar_chart("Enqueue, copies and compute, each timed apart", &x, &legend, &bars))
}

fn time_split_bar(results: &Indexed, row: &Row) -> Bar {
    let parts = [&row.enqueue_ns, &row.host_to_device_ns, &row.latency_ns, &row.device_to_host_ns];
    let medians_ns = parts.map(|times| times.as_ref().map_or(0.0, |times| times.p50));
    let total_ns: f64 = medians_ns.iter().sum();
    let mut spans = Vec::new();
    let mut start = 0.0;
    for (colour, median_ns) in medians_ns.into_iter().enumerate() {
        if median_ns > 0.0 {
            let end = start + median_ns / total_ns;
            spans.push(Span { start, end, colour });
            start = end;
        }
    }
    Bar { label: label_with_time(results, row, total_ns), spans, dot: None }
}

/// Draws each change against the baseline with its confidence interval, coloured by its verdict.
pub fn changes(results: &Indexed) -> Option<String> {
    let legend = [Verdict::Unchanged, Verdict::Inconclusive, Verdict::Improved, Verdict::Regressed];
    let mut bars = Vec::new();
    for row in &results.results {
        for check in verdicts::checks(row) {
            let Some((start, end)) = check.interval else { continue };
            let Some(change) = check.change else { continue };
            let colour = legend.iter().position(|verdict| *verdict == check.verdict).unwrap_or(0);
            let label =
                format!("{}, {}: {}", results.label(row), check.label(), signed_percent(change));
            bars.push(Bar { label, spans: vec![Span { start, end, colour }], dot: Some(change) });
        }
    }
    if bars.is_empty() {
        return None;
    }
    let x = Axis::linear("change (%)", PERCENT, span_ends(&bars).chain([-0.005, 0.005]))
        .showing(signed_percent);
    let names = legend.map(|verdict| verdict.to_string());
    let names = names.each_ref().map(String::as_str);
    Some(bar_chart("Change, with its confidence interval", &x, &names, &bars))
}
