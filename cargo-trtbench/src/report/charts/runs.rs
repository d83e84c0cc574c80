//! The charts of a single benchmark: its timed runs, its history and its recorded call.

use std::collections::BTreeMap;

use trtbench_protocol::stats::quantile;
use trtbench_protocol::units::show_nanos;

use super::axis::Axis;
use super::canvas::{WIDTH, shortened};
use super::kinds::{Bar, Mark, Series, Span, bar_chart, xy_chart, y_values};
use crate::store::{COPY, Row, Timeline};

const HISTOGRAM_BINS: f64 = 48.0;
/// The step in which CUDA events measure time.
const CUDA_CLOCK_STEP_NS: f64 = 32.0;
/// The chart of latency over the run has at most this many points on a line.
const MAX_POINTS: usize = 60;
/// Fewer timed runs have no distribution and no course worth drawing.
const MIN_RUNS: usize = 20;
/// The course of the runs is left out if none took over this many times the usual time.
const STEADY: f64 = 1.02;
const MAX_COMMIT_LABELS: usize = 4;

fn sorted(times_ns: &[u64]) -> Vec<f64> {
    let mut times_ns = times_ns.to_vec();
    times_ns.sort_unstable();
    times_ns.into_iter().map(|time| time as f64).collect()
}

struct Histogram {
    start_ns: f64,
    bin_width_ns: f64,
    counts: Vec<f64>,
    /// The number of runs that are slower than the last bin.
    outliers: usize,
}

impl Histogram {
    /// Bins the sorted times. The slowest half percent would squeeze the rest into a few bins, so
    /// those runs are only counted.
    fn new(times_ns: &[f64], clock_step_ns: f64) -> Option<Self> {
        let low = *times_ns.first()?;
        let high = quantile(times_ns, if times_ns.len() >= 200 { 0.995 } else { 1.0 });
        // A bin must be a whole number of clock steps wide, or the chart shows a false pattern.
        let steps_per_bin = ((high - low) / HISTOGRAM_BINS / clock_step_ns).ceil().max(1.0);
        let bin_width_ns = steps_per_bin * clock_step_ns;
        let start_ns = low - clock_step_ns / 2.0;

        let mut counts = vec![0.0; ((high - low) / bin_width_ns) as usize + 1];
        let mut outliers = 0;
        for time in times_ns {
            let bin = ((time - start_ns) / bin_width_ns) as usize;
            match counts.get_mut(bin) {
                Some(count) => *count += 1.0,
                None => outliers += 1,
            }
        }
        Some(Self { start_ns, bin_width_ns, counts, outliers })
    }

    fn left_edge(&self, bin: usize) -> f64 {
        self.start_ns + self.bin_width_ns * bin as f64
    }

    fn end_ns(&self) -> f64 {
        self.left_edge(self.counts.len())
    }

    fn outline(&self) -> Vec<(f64, f64)> {
        let mut points = vec![(self.start_ns, 0.0)];
        for (bin, &count) in self.counts.iter().enumerate() {
            points.push((self.left_edge(bin), count));
            points.push((self.left_edge(bin + 1), count));
        }
        points.push((self.end_ns(), 0.0));
        points
    }
}

/// Draws a histogram of the timed runs, with a vertical line at each of three percentiles.
pub fn distribution(title: &str, row: &Row) -> Option<String> {
    let latency = row.latency_ns.as_ref()?;
    if row.times_ns.len() < MIN_RUNS || latency.min == latency.max {
        return None;
    }
    let clock_step_ns = if row.launch.is_some() { CUDA_CLOCK_STEP_NS } else { 1.0 };
    let histogram = Histogram::new(&sorted(&row.times_ns), clock_step_ns)?;
    let tallest = histogram.counts.iter().copied().fold(0.0, f64::max);

    let outliers = histogram.outliers;
    let mut name = format!("{} runs", row.times_ns.len() - outliers);
    if outliers > 0 {
        name += &format!("; {outliers} more lie beyond, up to {}", show_nanos(latency.max));
    }
    let mut series = vec![Series::new(name, Mark::Line, histogram.outline())];
    let percentiles = [("p50", Some(latency.p50)), ("p90", latency.p90), ("p99", latency.p99)];
    for (percentile, time_ns) in percentiles {
        if let Some(time_ns) = time_ns {
            let name = format!("{percentile}: {}", show_nanos(time_ns));
            series.push(Series::new(name, Mark::Line, vec![(time_ns, 0.0), (time_ns, tallest)]));
        }
    }
    let x = Axis::time("latency", [histogram.start_ns, histogram.end_ns()]);
    let y = Axis::linear("runs", 1.0, [0.0, tallest]);
    Some(xy_chart(title, &x, &y, &series))
}

/// Draws the latency in the order of the runs. With many runs, each point stands for a group.
pub fn over_the_run(title: &str, row: &Row) -> Option<String> {
    if row.times_ns.len() < MIN_RUNS {
        return None;
    }
    let group_size = row.times_ns.len().div_ceil(MAX_POINTS);
    let mut medians = Vec::new();
    let mut maxima = Vec::new();
    for (index, group) in row.times_ns.chunks(group_size).map(sorted).enumerate() {
        let first_run = (index * group_size + 1) as f64;
        medians.push((first_run, quantile(&group, 0.5)));
        maxima.push((first_run, quantile(&group, 1.0)));
    }
    let fastest = medians.iter().map(|&(_, median)| median).fold(f64::MAX, f64::min);
    if maxima.iter().all(|&(_, slowest)| slowest <= STEADY * fastest) {
        return None;
    }
    let series = if group_size == 1 {
        vec![Series::new("", Mark::Line, medians)]
    } else {
        vec![
            Series::new(format!("median of each {group_size} runs"), Mark::Line, medians),
            Series::new("slowest of them", Mark::Line, maxima),
        ]
    };
    let x = Axis::linear("run", 1.0, [0.0, row.times_ns.len() as f64]);
    let y = Axis::time("latency", y_values(&series));
    Some(xy_chart(title, &x, &y, &series))
}

/// Draws the benchmark's median at each commit in its history.
pub fn history(title: &str, row: &Row) -> Option<String> {
    if row.history.len() < 2 {
        return None;
    }
    let mut points = Vec::new();
    let mut ticks = Vec::new();
    for (index, entry) in row.history.iter().enumerate() {
        let position = (index + 1) as f64;
        points.push((position, entry.p50_ns));
        ticks.push((position, shortened(&entry.commit)));
    }
    // The labels are picked from the end, so that the newest commit always has one.
    let stride = row.history.len().div_ceil(MAX_COMMIT_LABELS);
    let ticks = ticks.into_iter().rev().step_by(stride).collect();

    let series = [Series::new("", Mark::LineAndPoints, points)];
    let x = Axis::linear("commit", 1.0, [0.7, row.history.len() as f64 + 0.3]).with_ticks(ticks);
    let y = Axis::time("p50", y_values(&series));
    Some(xy_chart(title, &x, &y, &series))
}

/// Draws an application's call with one bar for each CUDA stream. A gap means that the GPU waits
/// for the host.
pub fn timeline(title: &str, row: &Row) -> Option<String> {
    let timeline = row.timeline.as_ref()?;
    let last_end_ns = timeline.events.iter().map(|event| event.end_ns).max()?;
    let is_complete = timeline.left_out == 0;
    let length_ns = if is_complete { last_end_ns.max(timeline.length_ns) } else { last_end_ns };
    let part = if is_complete { "one call" } else { "start of a call" };

    let x = Axis::time(&format!("{part}, slowed by recording"), [0.0, length_ns as f64]);
    let bars = stream_bars(row, timeline, length_ns as f64 / f64::from(WIDTH));
    Some(bar_chart(title, &x, &["kernels", "copies"], &bars))
}

fn stream_bars(row: &Row, timeline: &Timeline, pixel_ns: f64) -> Vec<Bar> {
    let mut streams = BTreeMap::<u32, Vec<Span>>::new();
    for event in &timeline.events {
        let is_copy = row.layers.get(event.layer).is_some_and(|layer| layer.kind == COPY);
        let colour = usize::from(is_copy);
        let span = Span { start: event.start_ns as f64, end: event.end_ns as f64, colour };
        let spans = streams.entry(event.stream).or_default();
        match spans.last_mut() {
            // A gap of less than a pixel would not show, so the two spans are merged.
            Some(last) if last.colour == colour && span.start - last.end < pixel_ns => {
                last.end = last.end.max(span.end);
            }
            _ => spans.push(span),
        }
    }
    streams
        .into_iter()
        .map(|(stream, spans)| Bar { label: format!("stream {stream}"), spans, dot: None })
        .collect()
}
