//! Judges an application's outputs input by input, and its metrics, both in a fresh process and later.
//!
//! If the old side returns the same at any time, the new side is held to that after its timed calls.
//! If not, later results are compared after a replay, in which both sides have made the same calls.

use std::borrow::Cow;

use trtbench_graph::accuracy::OutputChange;

use super::check::{self, Confidence};
use super::limit::Limit;
use super::outputs;
use super::reading::Reading;
use crate::store::{Check, InputOutputs, LaterMetric, Moment, MovedInputs, Row, Verdict};

/// With no limit on the outputs, an input is named if they moved by more than this share.
const NOTABLE_CHANGE: f64 = 0.01;
const MOVES_UNDER_LOAD: &str =
    "on both sides they change when many threads call at once; fix that, or raise the limit";

/// How the later results of two sides are compared.
#[derive(Clone, Copy)]
enum Later {
    /// The new side's results after its timed calls must be the old side's fresh ones.
    AfterTiming,
    /// As above, but a difference proves nothing, for this reason.
    Unproven(&'static str),
    AfterReplay,
    /// The new side is of an earlier release, which gives only its first call's outputs.
    Unavailable,
}

impl Later {
    fn of(old: &Row, new: &Row) -> Self {
        let Some(now) = &new.app_results else { return Self::Unavailable };
        let Some(before) = &old.app_results else {
            return Self::Unproven(
                "they change after many calls, and the old side is of an earlier release, which does not show whether its own did; renew it",
            );
        };
        if !before.depends_on_calls {
            Self::AfterTiming
        } else if before.replayed_calls.is_some() && before.replayed_calls == now.replayed_calls {
            Self::AfterReplay
        } else {
            Self::Unproven(
                "they depend on the number of calls, and the two sides did not replay the same calls; use --against, or a baseline from --save-baseline",
            )
        }
    }

    /// The moments of the old side and of the new one that are compared.
    fn moments(self) -> [Moment; 2] {
        match self {
            Self::AfterReplay => [Moment::AfterReplay; 2],
            _ => [Moment::Fresh, Moment::AfterTiming],
        }
    }
}

/// How the outputs of one input have changed.
#[derive(Clone)]
struct InputChange {
    input: usize,
    fresh: OutputChange,
    /// `None` if the later outputs of each side are its fresh ones.
    later: Option<OutputChange>,
    under_load: Option<LoadChange>,
}

/// How far the new side's outputs under load are from the old side's fresh ones.
#[derive(Clone)]
struct LoadChange {
    new: OutputChange,
    /// How far the old side's own outputs moved under load, if they did.
    old: Option<OutputChange>,
}

/// How the outputs of an application's two sides differ.
#[derive(Clone)]
pub struct AppChange {
    inputs: Vec<InputChange>,
    later: Later,
}

/// The summaries of each input's outputs. A row of an earlier release has one input.
fn inputs_of(row: &Row) -> Cow<'_, [InputOutputs]> {
    if let Some(results) = &row.app_results {
        return Cow::Borrowed(&results.inputs);
    }
    row.outputs.clone().map(InputOutputs::new).into_iter().collect()
}

impl AppChange {
    /// Compares two rows. `distance` measures one input's change between two moments, of the old side
    /// and of the new one. Returns `None` unless both sides have outputs.
    pub fn between(
        old: &Row,
        new: &Row,
        distance: impl Fn(usize, [Moment; 2]) -> OutputChange,
    ) -> Option<Self> {
        let before = inputs_of(old);
        let now = inputs_of(new);
        if before.is_empty() || now.is_empty() {
            return None;
        }
        let later = Later::of(old, new);
        if before.len() != now.len() {
            let cause = format!("the number of inputs went from {} to {}", before.len(), now.len());
            let unknown = InputChange {
                input: 0,
                fresh: OutputChange::Unknown(cause),
                later: None,
                under_load: None,
            };
            return Some(Self { inputs: vec![unknown], later });
        }
        let moments = later.moments();
        let mut inputs = Vec::new();
        for (input, (before, now)) in before.iter().zip(now.iter()).enumerate() {
            let changes_later =
                before.if_changed(moments[0]).is_some() || now.if_changed(moments[1]).is_some();
            let has_outputs = !before.fresh.outputs.is_empty() || !now.fresh.outputs.is_empty();
            if has_outputs || changes_later || now.under_load.is_some() {
                let fresh = distance(input, [Moment::Fresh; 2]);
                let later = changes_later.then(|| distance(input, moments));
                let under_load = now.under_load.is_some().then(|| LoadChange {
                    new: distance(input, [Moment::Fresh, Moment::UnderLoad]),
                    old: before.under_load.as_ref().map(|loaded| before.fresh.distance(loaded)),
                });
                inputs.push(InputChange { input, fresh, later, under_load });
            }
        }
        Some(Self { inputs, later })
    }

    /// Estimates the change from the summaries that two rows store.
    pub fn stored(old: &Row, new: &Row) -> Option<Self> {
        let before = inputs_of(old);
        let now = inputs_of(new);
        Self::between(old, new, |input, [old_moment, new_moment]| {
            before[input].at(old_moment).distance(now[input].at(new_moment))
        })
    }

    /// The change of the input that moved most, and the inputs that moved beyond the `limit`.
    pub fn conclude(self, limit: Option<&Limit>) -> (OutputChange, Option<MovedInputs>) {
        let bound = limit.map_or(NOTABLE_CHANGE, |limit| limit.bound);
        let has_moved = |change: &OutputChange| outputs::exceeds(change, bound);
        let mut changes = Vec::new();
        let mut moved = MovedInputs { inputs: Vec::new(), only_later: true, only_under_load: true };
        for InputChange { input, fresh, mut later, under_load } in self.inputs {
            if let Later::Unproven(cause) = self.later
                && later.as_ref().is_some_and(has_moved)
            {
                later = Some(OutputChange::Unknown(cause.to_owned()));
            }
            let under_load = under_load.map(|LoadChange { new, old }| {
                if has_moved(&new) && old.as_ref().is_some_and(has_moved) {
                    OutputChange::Unknown(MOVES_UNDER_LOAD.to_owned())
                } else {
                    new
                }
            });
            let has_moved_alone = has_moved(&fresh) || later.as_ref().is_some_and(has_moved);
            if has_moved_alone || under_load.as_ref().is_some_and(has_moved) {
                moved.only_under_load &= !has_moved_alone;
                moved.inputs.push(input);
                moved.only_later &= !has_moved(&fresh);
            }
            changes.push(fresh);
            changes.extend(later);
            changes.extend(under_load);
        }
        (OutputChange::worst(changes), (!moved.inputs.is_empty()).then_some(moved))
    }

    /// Whether only the first call's outputs were compared.
    pub fn lacks_later_calls(&self) -> bool {
        matches!(self.later, Later::Unavailable)
    }
}

/// Applies a limit on one of an application's metrics to its later values too, and keeps the worse of
/// that check and the `fresh` one.
pub fn check_later_metric(
    fresh: Check,
    limit: &Limit,
    old: Option<&Row>,
    new: &Row,
    confidence: Confidence,
) -> Check {
    if fresh.verdict >= Verdict::Inconclusive {
        return fresh;
    }
    match later_check(limit, old, new, confidence) {
        Some(later) if later.verdict >= Verdict::Inconclusive => later,
        _ => fresh,
    }
}

fn later_check(
    limit: &Limit,
    old: Option<&Row>,
    new: &Row,
    confidence: Confidence,
) -> Option<Check> {
    const NOTE: &str =
        "that is after many calls or under load, and a fresh process keeps the limit";
    let later_of = |row: &Row| -> Option<LaterMetric> {
        row.app_results.as_ref()?.later_metrics.get(&limit.metric.key()).copied()
    };
    let now = later_of(new)?;
    let worst_of =
        |later: LaterMetric| if limit.higher_is_better { later.least } else { later.most };
    let worst = Reading::exact(worst_of(now));
    if !limit.relative {
        return Some(check::absolute(limit, &worst).noting(NOTE));
    }
    let old = old?;
    let later = Later::of(old, new);
    let check = if let Later::AfterReplay = later {
        let before = Reading::exact(later_of(old)?.after_replay?);
        check::relative(limit, &before, &Reading::exact(now.after_replay?), confidence)
    } else {
        let before = later_of(old).map(worst_of).or(limit.metric.value(old))?;
        check::relative(limit, &Reading::exact(before), &worst, confidence)
    };
    Some(match later {
        Later::Unproven(cause) if check.verdict == Verdict::Regressed => {
            let note = format!("the later results were not compared: {cause}");
            Check { verdict: Verdict::Inconclusive, ..check }.noting(&note)
        }
        _ => check.noting(NOTE),
    })
}
