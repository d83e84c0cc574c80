//! Comparisons in words.

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::error::Error;
use trtbench_protocol::record::{Accuracy, Agreement, OutputAccuracy};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::units::show_nanos;

use super::summary::{accuracy_failures, percent, real_inputs_advice};
use crate::store::{Check, Indexed, Row, Status, Verdict};
use crate::verdict::Outcome;
use crate::verdict::{self, GPU_USE, Metric};

const NOTABLE_MOVE: f64 = 0.01;

/// The rows, worst first, and otherwise in their own order.
pub fn worst_first<'a>(results: &'a Indexed) -> Vec<&'a Row> {
    let mut rows: Vec<&Row> = results.results.iter().collect();
    let change = |row: &Row| {
        leading(row)
            .filter(|it| it.verdict != Verdict::Unchanged)
            .and_then(|it| it.change)
            .map_or(0.0, f64::abs)
    };
    rows.sort_by(|a, b| {
        (b.outcome(), b.verdict())
            .cmp(&(a.outcome(), a.verdict()))
            .then(change(b).total_cmp(&change(a)))
    });
    rows
}

/// The check that decided a row's verdict.
pub fn leading(row: &Row) -> Option<&Check> {
    row.comparison
        .as_ref()?
        .checks
        .iter()
        .rev()
        .max_by_key(|check| (check.verdict, check.interval.is_some()))
}

/// One word for how a row ended.
pub fn word(row: &Row) -> String {
    match (row.status, row.verdict()) {
        (Status::Failed, _) => "failed".to_owned(),
        (_, verdict)
            if row.outcome() == Outcome::Regressed && verdict != Some(Verdict::Regressed) =>
        {
            "inaccurate".to_owned()
        }
        _ if row.outcome() == Outcome::Inconclusive => Verdict::Inconclusive.to_string(),
        (_, Some(Verdict::Regressed)) => {
            leading(row).map_or(Verdict::Regressed.to_string(), Check::word)
        }
        (_, Some(verdict)) => verdict.to_string(),
        (Status::Skipped, None) => "skipped".to_owned(),
        (Status::Ok, None) => "ok".to_owned(),
    }
}

/// Such as `1 regressed, 4 unchanged`.
pub fn tally(results: &Indexed) -> String {
    let words: Vec<String> = worst_first(results).into_iter().map(word).collect();
    let groups = super::summary::in_groups(words.into_iter().map(|word| (word, ())));
    let mut counts: Vec<String> =
        groups.iter().map(|(word, rows)| format!("{} {word}", rows.len())).collect();
    if counts.is_empty() {
        counts.push("no benchmarks".to_owned());
    }
    counts.extend(
        (!verdict::audit(results).is_empty()).then(|| "but not all was checked".to_owned()),
    );
    counts.join(", ")
}

/// What is wrong with the suite as a whole, and what to do.
pub fn findings(results: &Indexed) -> Vec<String> {
    let lines = |error: Error| {
        [error.message()].into_iter().chain(error.help()).collect::<Vec<_>>().join("; ")
    };
    verdict::audit(results).into_iter().map(|finding| lines(finding.error)).collect()
}

pub fn signed(share: f64) -> String {
    match share * 100.0 {
        value if value.abs() < 10.0 => format!("{value:+.2}%"),
        value if value.abs() < 1e5 => format!("{value:+.0}%"),
        // A rise from zero.
        value if value >= 1e11 => "+∞".to_owned(),
        value => format!("{value:+.0e}%"),
    }
}

impl Check {
    /// Its verdict for people. A value that breaks a limit need not have changed at all.
    pub fn word(&self) -> String {
        match (self.verdict, self.change) {
            (Verdict::Unchanged, None) => "within limit".to_owned(),
            (Verdict::Regressed, None) if self.metric != GPU_USE => "limit broken".to_owned(),
            (verdict, _) => verdict.to_string(),
        }
    }

    pub fn is_on_outputs(&self) -> bool {
        self.metric == verdict::metric::OUTPUTS.name
    }

    pub fn show(&self, value: Option<f64>) -> String {
        let show = |value| {
            self.metric
                .parse::<Metric>()
                .map_or(format!("{value}"), |metric| metric.unit.show(value))
        };
        value.map(show).unwrap_or_default()
    }

    pub fn show_interval(&self) -> String {
        self.interval
            .map(|(low, high)| format!("{} to {}", signed(low), signed(high)))
            .unwrap_or_default()
    }

    fn sentence(&self) -> String {
        if self.metric == GPU_USE {
            return "the old side computes on the GPU, and this one does not: it has fallen to the CPU".to_owned();
        }
        let (metric, now) = (&self.metric, self.show(self.current));
        let interval =
            self.interval.map(|_| format!(", within {}", self.show_interval())).unwrap_or_default();
        let what = match self.change {
            Some(change) => format!(
                "{metric} went from {} to {now} ({}{interval})",
                self.show(self.baseline),
                signed(change)
            ),
            None if self.is_on_outputs() && now.is_empty() => {
                "the outputs have no distance".to_owned()
            }
            None if self.is_on_outputs() => format!("the outputs moved by {now}"),
            None if now.is_empty() => format!("{metric} is not known"),
            None => format!("{metric} is {now}"),
        };
        format!(
            "{what}, and the limit is {}{}",
            self.limit,
            self.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default()
        )
    }
}

/// Why a row does not pass, a sentence each.
pub fn problems(row: &Row) -> Vec<String> {
    let checks = row
        .comparison
        .iter()
        .flat_map(|it| &it.checks)
        .filter(|check| check.verdict >= Verdict::Inconclusive);
    let unchecked = row.comparison.iter().flat_map(|it| it.unchecked.clone());
    let error = row.error.iter().filter(|_| row.outcome() == Outcome::Failed).cloned();
    error
        .chain(accuracy_failures(row))
        .chain(unchecked)
        .chain(checks.map(Check::sentence))
        .collect()
}

/// What may explain a row's change: its layers, the largest first, and then its environment.
pub fn reasons(row: &Row) -> Vec<String> {
    let Some(comparison) = &row.comparison else { return Vec::new() };
    let layers = comparison.layers.iter().map(|layer| {
        let both = layer
            .baseline_ns
            .zip(layer.current_ns)
            .map(|(old, new)| format!(", from {} to {}", show_nanos(old), show_nanos(new)));
        let sign = if layer.difference() < 0.0 { "" } else { "+" };
        format!(
            "{} `{}` {}: {sign}{}{}",
            layer.kind.as_deref().unwrap_or("layer"),
            layer.name,
            layer.change,
            show_nanos(layer.difference()),
            both.unwrap_or_default()
        )
    });
    let limited = comparison.checks.iter().any(Check::is_on_outputs);
    let outputs = match comparison.outputs.as_ref().filter(|_| !limited) {
        Some(OutputChange::Unlike(how)) => Some(format!("the outputs changed: {how}")),
        Some(OutputChange::Unknown(why)) => Some(format!("the outputs were not compared: {why}")),
        Some(OutputChange::By { share, output, .. }) if *share > NOTABLE_MOVE => Some(format!(
            "the outputs moved by {}, in `{output}`; `--limit outputs=1%` would fail on that",
            percent(*share)
        )),
        _ => None,
    };
    layers.chain(outputs).chain(comparison.changes.iter().cloned()).collect()
}

/// What a reader should know of a row, although it is no fault.
pub fn warnings(row: &Row) -> Vec<String> {
    let reason = row.accuracy.as_ref().and_then(|accuracy| accuracy.not_meaningful.as_ref());
    let passed = row
        .comparison
        .iter()
        .flat_map(|it| &it.checks)
        .filter(|check| check.verdict < Verdict::Inconclusive);
    let notes = passed.filter_map(|check| check.note.clone());
    row.warnings
        .iter()
        .map(ToString::to_string)
        .chain(reason.map(|reason| format!("the accuracy is not meaningful: {reason}")))
        .chain(row.accuracy.iter().flat_map(unjudged))
        .chain(notes)
        .collect()
}

/// What the accuracy check of a row has left out.
fn unjudged(accuracy: &Accuracy) -> Vec<String> {
    let meaningful = accuracy.outputs.iter().filter(|_| accuracy.not_meaningful.is_none());
    let note = |output: &OutputAccuracy| match &output.errors {
        _ if let Some(noise) = output.noise => {
            let so = match () {
                () if output.own_tolerance => String::new(),
                () if output.random => {
                    ", so it is not checked; real inputs may be steadier".to_owned()
                }
                () => format!(", so its tolerance is {}", percent(output.tolerance)),
            };
            Some(format!("rounding alone moves output `{}` by {}{so}", output.name, percent(noise)))
        }
        _ if output.random && !output.own_tolerance => {
            Some(format!("output `{}` is not checked, since random numbers reach it", output.name))
        }
        Some(errors) if output.outcome == Agreement::Same && errors.reference_non_finite > 0 => {
            Some(format!(
                "output `{}` has {} values that are NaN or infinite in the reference too",
                output.name, errors.reference_non_finite
            ))
        }
        _ => None,
    };
    let is_blank = |name: &str| accuracy.metrics.get(name).is_some_and(|&score| score < 0.01);
    let mismatch = (is_blank("reference_map50") || is_blank("reference_top1")).then(|| {
        "the reference itself scores about 0; check that the labels fit the inputs and the model's classes".to_owned()
    });
    meaningful.filter_map(note).chain(mismatch).collect()
}

/// What changed in a row that passes. For any other row, that is part of its explanation.
pub fn notes(row: &Row) -> Vec<String> {
    if row.outcome() == Outcome::Fine { reasons(row) } else { Vec::new() }
}

/// What is wrong with a row, why, and what to do.
pub fn explanation(row: &Row) -> Vec<String> {
    [problems(row), reasons(row), helps(row)].concat()
}

/// What to do about a row that does not pass.
pub fn helps(row: &Row) -> Vec<String> {
    let can_diagnose = row.is_inaccurate()
        && row.precision.is_some_and(Precision::is_converted)
        && row.composition.is_some()
        && row.diagnosis.is_none()
        && row.tuning.is_none();
    let diagnose = can_diagnose.then(|| {
        "`cargo trtbench diagnose`, with the same flags, finds the nodes that cause it".to_owned()
    });
    row.help.clone().into_iter().chain(real_inputs_advice(row)).chain(diagnose).collect()
}
