//! The charts of `diagnose` and `tune`.

use trtbench_protocol::error::Result;

use super::canvas::Axis;
use super::kinds::{Mark, Series, xy};
use super::runs::time_axis;
use crate::store::{Row, Step};

/// A NaN is drawn at this error, and a smaller one than the least at that.
const ERRORS: (f64, f64) = (1e-6, 10.0);

pub fn error_along_the_graph(label: &str, row: &Row) -> Option<Result<String>> {
    let findings = &row.diagnosis.as_ref()?.findings;
    let point = |at: usize, error: Option<f64>| {
        (at as f64 + 1.0, error.unwrap_or(ERRORS.1).clamp(ERRORS.0, ERRORS.1))
    };
    let series = [
        Series {
            name: "shown: the error in the node's own output".to_owned(),
            points: findings.shown.iter().map(|it| point(it.0, it.1)).collect(),
            mark: Mark::Line,
        },
        Series {
            name: "caused: the model's error from this node alone".to_owned(),
            points: findings.causes.iter().map(|it| point(it.position, it.error)).collect(),
            mark: Mark::Dots,
        },
    ];
    let ticks = (-6..=1)
        .map(|power| 10_f64.powi(power))
        .map(|at| (at, format!("{}%", (at * 1e8).round() / 1e6)));
    let y =
        Axis::logarithmic("error", series.iter().flat_map(|it| &it.points).map(|it| it.1), ticks);
    let x = Axis::linear("lowered nodes, in running order", 1.0, [0.0, findings.nodes as f64]);
    Some(xy(label, &x, &y, &series))
}

/// Drift against time, or for an emulation against the share that is lowered.
pub fn trade_off(label: &str, row: &Row) -> Option<Result<String>> {
    let steps = &row.tuning.as_ref()?.steps;
    let place = |step: &Step| {
        let lowered = step.share.or(step.precision.is_converted().then_some(1.0)).unwrap_or(0.0);
        let time = step.p50_ns.or(row.p50().filter(|_| steps.len() == 1));
        Some((if row.emulated { lowered } else { time? }, step.drift?))
    };
    let of = |name: &str, kept: bool| Series {
        name: name.to_owned(),
        points: steps.iter().filter(|it| it.kept == kept).filter_map(place).collect(),
        mark: Mark::Dots,
    };
    let series = [of("kept", true), of("not kept", false)];
    let points: Vec<(f64, f64)> =
        series.iter().flat_map(|it| it.points.clone()).chain([(0.0, 0.0)]).collect();
    let x = match row.emulated {
        true => Axis::linear("lowered (%)", 0.01, [0.0, 1.0]),
        false => time_axis("p50", points.iter().map(|it| it.0)),
    };
    Some(xy(label, &x, &Axis::linear("drift (%)", 0.01, points.iter().map(|it| it.1)), &series))
}
