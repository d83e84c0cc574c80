//! The charts of `diagnose` and `tune`.

use super::axis::{Axis, PERCENT};
use super::kinds::{Mark, Series, x_values, xy_chart, y_values};
use crate::report::numbers::percent;
use crate::store::{Row, Step};

/// A smaller error is drawn at this value, because a logarithmic axis has no zero.
const MIN_ERROR: f64 = 1e-6;
/// A larger error, or an error of NaN, is drawn at this value.
const MAX_ERROR: f64 = 10.0;

/// Draws the error that each converted node shows and causes, in the order in which the nodes run.
pub fn error_by_node(title: &str, row: &Row) -> Option<String> {
    let findings = &row.diagnosis.as_ref()?.findings;
    let shown = findings.shown.iter().map(|node| error_point(node.0, node.1));
    let caused = findings.causes.iter().map(|cause| error_point(cause.position, cause.error));
    let series = [
        Series::new("shown: the error in the node's own output", Mark::Line, shown.collect()),
        Series::new(
            "caused: the model's error from this node alone",
            Mark::Points,
            caused.collect(),
        ),
    ];
    let x = Axis::linear("lowered nodes, in running order", 1.0, [0.0, findings.nodes as f64]);
    let y =
        Axis::logarithmic("error", y_values(&series), (-6..=1).map(error_tick)).showing(percent);
    Some(xy_chart(title, &x, &y, &series))
}

fn error_point(position: usize, error: Option<f64>) -> (f64, f64) {
    (position as f64 + 1.0, error.unwrap_or(MAX_ERROR).clamp(MIN_ERROR, MAX_ERROR))
}

fn error_tick(power_of_ten: i32) -> (f64, String) {
    let error = 10_f64.powi(power_of_ten);
    // Rounding to six decimals keeps floating-point noise out of the label.
    let percent = (error * 1e8).round() / 1e6;
    (error, format!("{percent}%"))
}

/// Draws each candidate's drift against its latency. An emulated precision has no meaningful
/// latency, so its drift is drawn against the share of the model that was converted.
pub fn candidates(title: &str, row: &Row) -> Option<String> {
    let steps = &row.tuning.as_ref()?.steps;
    let mut kept = Vec::new();
    let mut rejected = Vec::new();
    for step in steps {
        let position = if row.emulated { Some(converted_share(step)) } else { step.p50_ns };
        if let (Some(position), Some(drift)) = (position, step.drift) {
            let points = if step.kept { &mut kept } else { &mut rejected };
            points.push((position, drift));
        }
    }
    if kept.len() + rejected.len() < 2 {
        return None;
    }
    let series =
        [Series::new("kept", Mark::Points, kept), Series::new("not kept", Mark::Points, rejected)];
    let x = if row.emulated {
        Axis::linear("lowered (%)", PERCENT, [0.0, 1.0])
    } else {
        Axis::time("p50", x_values(&series).chain([0.0]))
    };
    let y = Axis::linear("drift (%)", PERCENT, y_values(&series).chain([0.0]));
    Some(xy_chart(title, &x, &y, &series))
}

/// The share of a candidate's multiply-adds that run in the lower precision.
fn converted_share(step: &Step) -> f64 {
    step.share.unwrap_or(if step.precision.is_converted() { 1.0 } else { 0.0 })
}
