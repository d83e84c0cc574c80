//! The charts of latency against a numeric argument of `args(...)`.

use serde_json::Value;
use trtbench_protocol::spec::BenchId;

use super::across::emulation_suffix;
use super::axis::Axis;
use super::canvas::{COLOUR_COUNT, shortened};
use super::kinds::{Mark, NamedChart, Series, x_values, xy_chart, y_values};
use crate::report::grouping::group_by_key;
use crate::store::Indexed;

/// The axis is logarithmic if the greatest value is at least this many times the least.
const LOGARITHMIC_FROM: f64 = 16.0;

/// One benchmark's median at its value of one argument.
struct Point<'a> {
    argument: &'a str,
    /// The benchmark's label without the argument, which all points of a line share.
    line: String,
    value: f64,
    p50_ns: f64,
}

/// Draws a chart for each numeric argument of each function, with one line for each combination of
/// everything else in the id.
pub fn latency_against_arguments(results: &Indexed) -> Vec<NamedChart> {
    let mut charts = Vec::new();
    for (title, points) in group_by_key(titled_points(results)) {
        let argument = points[0].argument;
        for (part, lines) in lines(&points).chunks(COLOUR_COUNT).enumerate() {
            let y = Axis::time("p50", y_values(lines).chain([0.0]));
            let svg = xy_chart(&title, &argument_axis(argument, lines), &y, lines);
            charts.push(NamedChart { name: format!("{title}-{part}"), svg });
        }
    }
    charts
}

/// Every point, with the title of its chart.
fn titled_points<'a>(results: &'a Indexed) -> Vec<(String, Point<'a>)> {
    let mut points = Vec::new();
    for row in &results.results {
        let Some(p50_ns) = row.p50() else { continue };
        let label = BenchId(results.label(row));
        for (argument, value) in &row.args {
            let Some(value) = Value::as_f64(value) else { continue };
            let line = label.without_argument(argument) + emulation_suffix(row);
            let title = format!("Latency of {} against {argument}", label.name());
            points.push((title, Point { argument, line, value, p50_ns }));
        }
    }
    points
}

/// Joins points into lines. A single point shows no trend, and is left out.
fn lines(points: &[Point]) -> Vec<Series> {
    let by_line = points.iter().map(|point| (point.line.clone(), (point.value, point.p50_ns)));
    let mut lines = Vec::new();
    for (name, mut points) in group_by_key(by_line) {
        if points.len() > 1 {
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            lines.push(Series::new(name, Mark::LineAndPoints, points));
        }
    }
    lines
}

fn argument_axis(argument: &str, lines: &[Series]) -> Axis {
    let label = shortened(argument);
    let mut values: Vec<f64> = x_values(lines).collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    match values[..] {
        [least, .., greatest] if least > 0.0 && greatest >= LOGARITHMIC_FROM * least => {
            let ticks = values.iter().map(|&value| (value, value.to_string()));
            Axis::logarithmic(&label, values.iter().copied(), ticks)
        }
        _ => Axis::linear(label, 1.0, values),
    }
}
