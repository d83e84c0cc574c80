//! Chooses the few figures that say most about a benchmark.

use serde::Serialize;
use trtbench_protocol::units::show_nanos;

use super::values::class_of;
use crate::report::layers::total_ns;
use crate::report::metrics::reported_value;
use crate::report::numbers::{factor, percent, rate, signed_percent, whole_percent};
use crate::report::roofline::{floor_of_model, scope};
use crate::report::{summary, verdicts};
use crate::store::{Check, Row, Verdict};
use crate::verdict::Metric;
use crate::verdict::metric::{
    DRIFT, FIRST_TOKEN, GPU_BUSY, GPU_TOKEN, LAUNCHES, P50, P99, THROUGHPUT, TOKENS_PER_SECOND,
    Unit,
};

const MAX_FIGURES: usize = 5;

#[derive(Serialize)]
pub struct Figure {
    name: String,
    value: String,
    /// What the reader must know to take the value rightly.
    detail: String,
    class: &'static str,
}

impl Figure {
    fn new(name: &str, value: String, detail: impl Into<String>) -> Self {
        Self { name: name.to_owned(), value, detail: detail.into(), class: "" }
    }
}

/// The limits that are broken or undecided come first, then what the command was run for, then the times.
pub fn figures(row: &Row) -> Vec<Figure> {
    let mut failed: Vec<&Check> = verdicts::checks(row).iter().collect();
    failed.retain(|check| check.verdict >= Verdict::Inconclusive && check.current.is_some());
    failed.sort_by_key(|check| std::cmp::Reverse(check.verdict));
    let mut figures: Vec<Figure> = failed.iter().take(2).map(|check| of_check(check)).collect();
    figures.extend(of_studies(row));
    for figure in of_metrics(row) {
        if figures.iter().all(|known| known.name != figure.name) {
            figures.push(figure);
        }
    }
    figures.truncate(MAX_FIGURES);
    figures
}

fn of_check(check: &Check) -> Figure {
    let current = check.show(check.current);
    let (value, detail) = match check.change {
        Some(change) => {
            let baseline = check.show(check.baseline);
            (signed_percent(change), format!("{baseline} to {current}; limit {}", check.limit))
        }
        None => (current, format!("limit {}", check.limit)),
    };
    Figure { name: check.label(), value, detail, class: class_of(check.verdict.into()) }
}

fn of_studies(row: &Row) -> Vec<Figure> {
    let mut figures = Vec::new();
    if let Some(tuning) = &row.tuning {
        if let Some(session) = &tuning.context_session
            && let Some(original) = &session.original
        {
            let gain = factor(original.call_ns / session.times.call_ns);
            let detail = format!(
                "{} to {}",
                show_nanos(original.call_ns),
                show_nanos(session.times.call_ns)
            );
            figures.push(Figure::new("in your session", gain, detail));
        }
        if let (Some(speed_up), Some(first)) = (tuning.speed_up, tuning.steps.first()) {
            figures.push(Figure::new("gain", factor(speed_up), format!("over {}", first.change)));
        }
    }
    if let Some(capacity) = &row.capacity {
        let value = format!("{}/s", rate(capacity.best.rate));
        figures.push(Figure::new("capacity", value, format!("with {}", capacity.bound)));
    }
    figures.extend(of_limit(row));
    figures
}

fn of_limit(row: &Row) -> Option<Figure> {
    let floor = floor_of_model(row)?;
    let share = whole_percent(floor.time_ns / total_ns(&row.layers));
    Some(Figure::new(
        "of the device's limit",
        share,
        format!("{}bound by {}", scope(row), floor.bound),
    ))
}

fn of_metrics(row: &Row) -> Vec<Figure> {
    let method = summary::timing_method(row);
    let timed_by =
        if method.is_empty() { "median".to_owned() } else { format!("median, timed by {method}") };
    let has_calls = row.whole_run.is_some_and(|run| run.calls.is_some());
    let unit_of_work =
        if row.whole_run.is_none() || has_calls { "a call" } else { "the whole run" };
    let drift_means =
        match row.accuracy.as_ref().and_then(|accuracy| accuracy.not_meaningful.as_ref()) {
            Some(_) => "not meaningful",
            None => "from the reference outputs",
        };
    let mut wanted = vec![
        (&TOKENS_PER_SECOND, "after the first token".to_owned()),
        (&FIRST_TOKEN, "with the prompt".to_owned()),
        (&GPU_TOKEN, "a token, on the GPU's clock".to_owned()),
    ];
    // For a decoder, these are of the prompt's step alone.
    if row.generation.is_none() {
        wanted.extend([
            (
                &P50,
                if row.whole_run.is_some() {
                    "median of the whole run".to_owned()
                } else {
                    timed_by
                },
            ),
            (&GPU_BUSY, format!("kernels in {unit_of_work}")),
            (&LAUNCHES, format!("in {unit_of_work}")),
            (&P99, "99th percentile".to_owned()),
        ]);
        if row.batch.is_some() || row.items.is_some() {
            wanted.push((&THROUGHPUT, "items".to_owned()));
        }
    }
    wanted.push((&DRIFT, drift_means.to_owned()));

    let mut figures = Vec::new();
    for (definition, detail) in wanted {
        let metric = Metric::from(definition);
        let Some(value) = reported_value(metric.clone(), row) else { continue };
        let text = match metric.unit {
            Unit::RelativeError => percent(value),
            Unit::PerSecond => format!("{}/s", rate(value)),
            unit => unit.show(value),
        };
        let mut figure = Figure::new(definition.name, text, detail);
        if metric.is(&DRIFT) && row.is_inaccurate() {
            figure.class = class_of(row.outcome());
            figures.insert(0, figure);
        } else {
            figures.push(figure);
        }
    }
    figures
}
