//! The charts of one benchmark.

use std::collections::BTreeMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::stats::quantile;
use trtbench_protocol::units::{show_nanos, time_unit};

use super::canvas::{Axis, WIDTH};
use super::kinds::{Bar, Mark, Series, bars, xy};
use crate::store::{COPY, Row, Timeline};

const BINS: usize = 48;
const STEPS: usize = 100;

pub fn time_axis(what: &str, values: impl IntoIterator<Item = f64> + Clone) -> Axis {
    let (unit, scale) = time_unit(values.clone().into_iter().fold(0.0, f64::max));
    Axis::linear(format!("{what} ({unit})"), scale, values)
}

fn line(name: impl Into<String>, points: Vec<(f64, f64)>) -> Series {
    Series { name: name.into(), points, mark: Mark::Line }
}

fn sorted(times: &[u64]) -> Vec<f64> {
    let mut times = times.to_vec();
    times.sort_unstable();
    times.into_iter().map(|time| time as f64).collect()
}

/// A histogram with its percentiles. The slowest half percent would squeeze it, and is counted instead.
pub fn distribution(title: &str, row: &Row) -> Option<Result<String>> {
    let (latency, times) = (row.latency_ns.as_ref()?, sorted(&row.times_ns));
    let (low, high) =
        (*times.first()?, quantile(&times, if times.len() >= 200 { 0.995 } else { 1.0 }));
    // Bins that are no whole number of the clock's steps would show a pattern that is not there.
    let tick = if row.launch.is_some() { 32.0 } else { 1.0 };
    let width = ((high - low) / BINS as f64 / tick).ceil().max(1.0) * tick;
    let mut counts = vec![0.0; ((high - low) / width) as usize + 1];
    let mut beyond = 0;
    for time in &times {
        counts
            .get_mut(((time - low + tick / 2.0) / width) as usize)
            .map_or_else(|| beyond += 1, |count| *count += 1.0);
    }
    let (edge, top) = (
        |bin: usize| low - tick / 2.0 + width * bin as f64,
        counts.iter().copied().fold(0.0, f64::max),
    );
    let steps = counts
        .iter()
        .enumerate()
        .flat_map(|(bin, &count)| [(edge(bin), count), (edge(bin + 1), count)]);
    let outline =
        [(edge(0), 0.0)].into_iter().chain(steps).chain([(edge(counts.len()), 0.0)]).collect();
    let rest = if beyond > 0 {
        format!("; {beyond} more lie beyond, up to {}", show_nanos(latency.max))
    } else {
        String::new()
    };
    let marks = [("p50", Some(latency.p50)), ("p90", latency.p90), ("p99", latency.p99)];
    let marks = marks.into_iter().filter_map(|(name, at)| {
        at.map(|at| line(format!("{name}: {}", show_nanos(at)), vec![(at, 0.0), (at, top)]))
    });
    let series: Vec<Series> = [line(format!("{} runs{rest}", times.len() - beyond), outline)]
        .into_iter()
        .chain(marks)
        .collect();
    Some(xy(
        title,
        &time_axis("latency", [edge(0), edge(counts.len())]),
        &Axis::linear("runs", 1.0, [0.0, top]),
        &series,
    ))
}

pub fn over_the_run(title: &str, row: &Row) -> Option<Result<String>> {
    let size = Some(row.times_ns.len().div_ceil(STEPS)).filter(|&size| size > 0)?;
    let groups: Vec<Vec<f64>> = row.times_ns.chunks(size).map(sorted).collect();
    let at = |share: f64| {
        groups
            .iter()
            .enumerate()
            .map(|(index, group)| ((index * size + 1) as f64, quantile(group, share)))
            .collect()
    };
    let series = match size {
        1 => vec![line("", at(0.5))],
        _ => vec![
            line(format!("median of each {size} runs"), at(0.5)),
            line("slowest of them", at(1.0)),
        ],
    };
    let y = time_axis("latency", series.iter().flat_map(|it| &it.points).map(|point| point.1));
    Some(xy(title, &Axis::linear("run", 1.0, [0.0, row.times_ns.len() as f64]), &y, &series))
}

pub fn history(title: &str, row: &Row) -> Option<Result<String>> {
    let every = Some(row.history.len().div_ceil(4)).filter(|&every| every > 0)?;
    let points: Vec<(f64, f64)> =
        (1..).zip(&row.history).map(|(at, point)| (f64::from(at), point.p50_ns)).collect();
    let ticks = points
        .iter()
        .zip(&row.history)
        .rev()
        .step_by(every)
        .map(|(at, point)| (at.0, super::canvas::shortened(&point.commit)));
    let x =
        Axis::linear("commit", 1.0, [0.7, points.len() as f64 + 0.3]).with_ticks(ticks.collect());
    let y = time_axis("p50", points.iter().map(|point| point.1));
    Some(xy(title, &x, &y, &[Series { name: String::new(), points, mark: Mark::Points }]))
}

/// A bar for each stream. In the gaps, the GPU waits for the host.
pub fn timeline(title: &str, row: &Row) -> Option<Result<String>> {
    let Timeline { length_ns, events, left_out } = row.timeline.as_ref()?;
    let reached = events.iter().map(|it| it.end_ns).max()?;
    let length = if *left_out > 0 { reached } else { reached.max(*length_ns) } as f64;
    let mut streams = BTreeMap::<u32, Vec<(f64, f64, usize)>>::new();
    for event in events {
        let kind = usize::from(row.layers.get(event.layer).is_some_and(|it| it.kind == COPY));
        let (spans, start, end) =
            (streams.entry(event.stream).or_default(), event.start_ns as f64, event.end_ns as f64);
        match spans.last_mut() {
            // A gap of less than a pixel would not show.
            Some(last) if last.2 == kind && start - last.1 < length / f64::from(WIDTH) => {
                last.1 = last.1.max(end)
            }
            _ => spans.push((start, end, kind)),
        }
    }
    let bar = |(stream, spans)| Bar { label: format!("stream {stream}"), spans, dot: None };
    let what = if *left_out > 0 {
        "start of a call, slowed by recording"
    } else {
        "one call, slowed by recording"
    };
    Some(bars(
        title,
        &time_axis(what, [0.0, length]),
        &["kernels", "copies"],
        &streams.into_iter().map(bar).collect::<Vec<_>>(),
    ))
}
