//! Holds the task metrics that need no labels, such as `cosine`, against the old side.
//!
//! A model that is its own reference agrees with itself whatever its weights are, so in a
//! comparison that agreement alone proves nothing.

use std::collections::BTreeMap;

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::record::Accuracy;

use super::check::{self, Confidence};
use super::limit::Limit;
use super::metric::{ALL, Metric};
use super::reading::Reading;
use crate::store::{Check, Comparison, Row, SubjectKind, Verdict};

/// The value of each metric between the two sides, by its key in the results.
pub type Agreement = BTreeMap<String, f64>;

const NOT_STORED: &str = "the model or its tokenizer has changed, and a baseline does not keep the outputs to score it against; use --against, or name a fixed reference with --reference-model";
const REFERENCE_CHANGED: &str = "the reference model has changed, since it is the model under test; name the baseline's model as the reference, or use --against";
const NOT_SCORED: &str = "it could not be measured against the old side's outputs";

/// Checks each limit on such a metric against the old side too, and keeps the worse of that check
/// and the one against the side's own model. `live` holds the metrics if both sides ran just now.
pub fn check_against_old_side(
    mut comparison: Comparison,
    limits: &[Limit],
    [old, new]: [&Row; 2],
    live: Option<&Agreement>,
) -> Comparison {
    let is_own_reference =
        new.accuracy.as_ref().is_some_and(|accuracy| !accuracy.independent_reference);
    if !is_own_reference || new.subject == SubjectKind::App {
        return comparison;
    }
    if live.is_none() && is_unchanged(old, new, &comparison) {
        return comparison;
    }
    let is_named = new.accuracy.as_ref().is_some_and(|accuracy| accuracy.reference_model.is_some());
    let not_stored =
        if is_named && !has_same_model(old, new) { REFERENCE_CHANGED } else { NOT_STORED };
    for limit in limits.iter().filter(|limit| limit.metric.is_agreement()) {
        let own = comparison.checks.iter_mut().find(|check| check.limit == limit.text);
        let check = match live.map(|metrics| metrics.get(&limit.metric.key())) {
            Some(Some(&value)) => measured(limit, value),
            _ if own.is_none() => continue,
            Some(None) => Check::undecided(limit).noting(NOT_SCORED),
            None => Check::undecided(limit).noting(not_stored),
        };
        let verdict = check.verdict;
        match own {
            Some(own) if own.verdict <= verdict => *own = check,
            Some(own) if own.verdict == Verdict::Regressed => {
                *own = own.clone().noting("that is against this side's own model in FP32");
            }
            Some(_) => {}
            None => comparison.checks.push(check),
        }
        comparison = comparison.at_best(verdict);
    }
    comparison
}

/// Whether the new side's own model is as good a reference as the old side would be.
fn is_unchanged(old: &Row, new: &Row, comparison: &Comparison) -> bool {
    (has_same_model(old, new) && !has_other_tokens(old, new))
        || comparison.outputs.as_ref().is_some_and(OutputChange::is_none)
}

fn has_same_model(old: &Row, new: &Row) -> bool {
    matches!((&old.model, &new.model), (Some(old), Some(new)) if old.hash == new.hash)
}

/// Whether the same sentences gave other tokens.
fn has_other_tokens(old: &Row, new: &Row) -> bool {
    let (Some(old), Some(new)) = (&old.input_options, &new.input_options) else { return false };
    let tokens = old.get("tokenizer").zip(new.get("tokenizer"));
    old.get("input") == new.get("input") && tokens.is_some_and(|(before, now)| before != now)
}

/// The old side agrees fully with itself, so a relative limit is on the change from 1.
fn measured(limit: &Limit, value: f64) -> Check {
    let reading = Reading::exact(value);
    let check = if limit.relative {
        check::relative(limit, &Reading::exact(1.0), &reading, Confidence { live: true, risk: 0.0 })
    } else {
        check::absolute(limit, &reading)
    };
    if check.verdict == Verdict::Regressed {
        return check.noting("that is against the old side's outputs");
    }
    check
}

/// Makes `agreement` the metrics that the results show, and sets the side's own metrics aside.
pub fn show(accuracy: &mut Accuracy, agreement: &Agreement) {
    accuracy.own_metrics = Some(accuracy.metrics.clone());
    for metric in ALL.iter().copied().map(Metric::from).filter(Metric::is_agreement) {
        accuracy.metrics.remove(&metric.key());
    }
    accuracy.metrics.extend(agreement.clone());
}

/// Undoes [`show`], for a stored row that is to be compared with another old side.
pub fn forget(accuracy: &mut Accuracy) {
    if let Some(own_metrics) = accuracy.own_metrics.take() {
        accuracy.metrics = own_metrics;
    }
}
