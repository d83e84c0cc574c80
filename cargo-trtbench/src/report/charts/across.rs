//! The charts that set benchmarks side by side.

use trtbench_protocol::error::Result;
use trtbench_protocol::record::Latency;
use trtbench_protocol::spec::BenchId;
use trtbench_protocol::units::{show_nanos, time_unit};

use super::canvas::{Axis, COLOURS};
use super::kinds::{Bar, Mark, Series, bars, xy};
use super::runs::time_axis;
use crate::report::summary::in_groups;
use crate::report::verdicts::signed;
use crate::store::{Indexed, Row, Verdict};

pub type Named = Vec<(String, Result<String>)>;

/// Rows with the same first key, in the order in which they come, each with its second key.
fn groups<'a>(
    results: &'a Indexed,
    keys: impl Fn(&Row, String) -> Option<(String, String)>,
) -> Vec<(String, Vec<(String, &'a Row)>)> {
    let measured = results.results.iter().filter(|row| row.p50().is_some());
    in_groups(measured.filter_map(|row| {
        keys(row, results.label(row)).map(|(group, member)| (group, (member, row)))
    }))
}

fn labelled(results: &Indexed, row: &Row) -> String {
    format!("{}{}", results.label(row), if row.emulated { " (emulated)" } else { "" })
}

pub fn overview(results: &Indexed) -> Result<String> {
    let bar = |row: &Row| {
        let latency = row.latency_ns.as_ref()?;
        let label = format!("{}: {}", labelled(results, row), show_nanos(latency.p50));
        Some(Bar {
            label,
            spans: vec![(latency.min, latency.p99.unwrap_or(latency.max), 5)],
            dot: Some(latency.p50),
        })
    };
    let rows: Vec<Bar> = results.results.iter().filter_map(bar).collect();
    let ends = || rows.iter().flat_map(|bar| [bar.spans[0].0, bar.spans[0].1]);
    let (low, high) = (ends().fold(f64::MAX, f64::min), ends().fold(0.0, f64::max));
    let steps: &[f64] = if high > 300.0 * low { &[1.0] } else { &[1.0, 3.0] };
    let ticks = (0..12).flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
    let ticks = ticks.map(|at| (at, format!("{} {}", at / time_unit(at).1, time_unit(at).0)));
    let x = if high > 10.0 * low {
        Axis::logarithmic("latency, on a logarithmic scale", ends(), ticks)
    } else {
        time_axis("latency", [0.0, high])
    };
    bars("Median, on a bar from the fastest run to p99 or the slowest", &x, &[], &rows)
}

pub fn batches(results: &Indexed) -> Named {
    let without_batch = |row: &Row, label: String| {
        let sweep = BenchId(label).without_batch(row.batch?)?;
        Some((format!("{sweep}{}", if row.emulated { " (emulated)" } else { "" }), String::new()))
    };
    let mut lines = groups(results, without_batch);
    lines.retain(|(_, rows)| rows.len() > 1);
    let model = |sweep: &str| BenchId(sweep.to_owned()).name().to_owned();
    let mut charts = Named::new();
    for lines in
        lines.chunk_by(|a, b| model(&a.0) == model(&b.0)).flat_map(|same| same.chunks(COLOURS))
    {
        let series = |value: fn(&Row) -> Option<f64>| -> Vec<Series> {
            let one = |(name, rows): &(String, Vec<(String, &Row)>)| {
                let mut points: Vec<(f64, f64)> = rows
                    .iter()
                    .filter_map(|(_, row)| Some((row.batch? as f64, value(row)?)))
                    .collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                Series { name: name.clone(), points, mark: Mark::Points }
            };
            lines.iter().map(one).collect()
        };
        let (rates, times, name) =
            (series(|row| row.items_per_second), series(Row::p50), model(&lines[0].0));
        let sizes: std::collections::BTreeSet<usize> =
            lines.iter().flat_map(|(_, rows)| rows).filter_map(|(_, row)| row.batch).collect();
        let x = Axis::logarithmic(
            "batch size",
            sizes.iter().map(|&it| it as f64),
            sizes.iter().map(|&it| (it as f64, it.to_string())),
        );
        let from_zero = |series: &[Series]| {
            series
                .iter()
                .flat_map(|it| &it.points)
                .map(|point| point.1)
                .chain([0.0])
                .collect::<Vec<_>>()
        };
        charts.push((
            format!("throughput-{}", lines[0].0),
            xy(
                &format!("Throughput of {name}"),
                &x,
                &Axis::linear("items a second", 1.0, from_zero(&rates)),
                &rates,
            ),
        ));
        charts.push((
            format!("latency-{}", lines[0].0),
            xy(&format!("Latency of {name}"), &x, &time_axis("p50", from_zero(&times)), &times),
        ));
    }
    charts
}

pub fn speed_and_accuracy(results: &Indexed) -> Named {
    let by_model = |row: &Row, label: String| {
        let (accuracy, variant) =
            (row.accuracy.as_ref()?, format!("{}/{}", row.backend.as_ref()?, row.precision?));
        let notes = [
            (row.emulated, " (emulated)"),
            (accuracy.not_meaningful.is_some(), " (drift not meaningful)"),
        ];
        let notes: String = notes.into_iter().filter(|(on, _)| *on).map(|(_, note)| note).collect();
        accuracy.drift().map(|_| (label.replacen(&format!("/{variant}"), "", 1), variant + &notes))
    };
    let mut charts = Named::new();
    for (name, rows) in groups(results, by_model).iter().filter(|(_, rows)| rows.len() > 1) {
        for (part, rows) in rows.chunks(COLOURS).enumerate() {
            let point = |row: &Row| row.p50().zip(row.accuracy.as_ref().and_then(|it| it.drift()));
            let series: Vec<Series> = rows
                .iter()
                .map(|(name, row)| Series {
                    name: name.clone(),
                    points: Vec::from_iter(point(row)),
                    mark: Mark::Points,
                })
                .collect();
            let points = || series.iter().flat_map(|it| it.points.iter().copied());
            let x = time_axis("p50", points().map(|it| it.0).chain([0.0]).collect::<Vec<_>>());
            let y = Axis::linear("drift (%)", 0.01, points().map(|it| it.1).chain([0.0]));
            charts.push((
                format!("{name}-{part}"),
                xy(&format!("{name}: lower left is better"), &x, &y, &series),
            ));
        }
    }
    charts
}

/// As shares, since the benchmarks of one run can lie orders of magnitude apart.
pub fn split(results: &Indexed) -> Option<Result<String>> {
    let bar = |row: &Row| {
        let parts =
            [&row.enqueue_ns, &row.host_to_device_ns, &row.latency_ns, &row.device_to_host_ns];
        let parts = parts.map(|part: &Option<Latency>| part.as_ref().map_or(0.0, |it| it.p50));
        let (total, mut start) = (parts.iter().sum::<f64>(), 0.0);
        let span = |(kind, part): (usize, f64)| {
            start += part / total;
            (start - part / total, start, kind)
        };
        let spans =
            parts.into_iter().enumerate().filter(|(_, part)| *part > 0.0).map(span).collect();
        row.enqueue_ns.as_ref().map(|_| Bar {
            label: format!("{}: {}", labelled(results, row), show_nanos(total)),
            spans,
            dot: None,
        })
    };
    let rows: Vec<Bar> = results.results.iter().filter_map(bar).collect();
    let x = Axis::linear("share of their sum (%)", 0.01, [0.0, 1.0]);
    (!rows.is_empty()).then(|| {
        bars(
            "Enqueue, copies and compute, each timed apart",
            &x,
            &["enqueue", "copy in", "compute", "copy out"],
            &rows,
        )
    })
}

pub fn changes(results: &Indexed) -> Option<Result<String>> {
    let kinds = [Verdict::Unchanged, Verdict::Inconclusive, Verdict::Improved, Verdict::Regressed];
    let mut rows = Vec::new();
    for row in &results.results {
        for check in row.comparison.iter().flat_map(|it| &it.checks) {
            let Some(((low, high), change)) = check.interval.zip(check.change) else { continue };
            let kind = kinds.iter().position(|kind| *kind == check.verdict).unwrap_or(0);
            let label = format!("{}, {}: {}", results.label(row), check.metric, signed(change));
            rows.push(Bar { label, spans: vec![(low, high, kind)], dot: Some(change) });
        }
    }
    let x = Axis::linear(
        "change (%)",
        0.01,
        rows.iter().flat_map(|bar| [bar.spans[0].0, bar.spans[0].1]).chain([-0.005, 0.005]),
    );
    let legend = kinds.map(|kind| kind.to_string());
    (!rows.is_empty()).then(|| {
        bars(
            "Change, with its confidence interval",
            &x,
            &legend.each_ref().map(String::as_str),
            &rows,
        )
    })
}
