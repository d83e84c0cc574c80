//! Finds the nodes that cause a drift, and checks by real runs that keeping them in FP32 fixes it.
//! A node that is kept in FP32 is called a pin.

use std::time::Duration;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context as _, ErrorCode, Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::request::Diagnose;
use trtbench_protocol::study::{Budget, Findings, StudyRequest};
use trtbench_runtime::client::{Access, Ready};

use crate::event::Activity;
use crate::side::Side;
use crate::store::{Checked, Diagnosis, Fault, Row};
use crate::subject::budget::{EngineOutputs, against_budget, budget, checked_job};
use crate::subject::{Purpose, build_one};
use crate::suite::Entry;

/// The share of the budget that the emulation may use with its pins. The rest is left free, because
/// a backend rounds a little differently.
const MARGIN: f64 = 0.9;
/// The error of a correct backend is at most this many times the error of the emulation.
const MOST_BACKEND_ERROR: f64 = 3.0;
/// How often the number of pins is doubled while a real run still fails.
const MOST_DOUBLINGS: usize = 3;

/// Diagnoses a benchmark that was measured as `row`. Ranking its nodes takes about `time` at most.
pub fn diagnose(side: &Side, entry: &Entry, row: &Row, time: Duration) -> Result<Diagnosis> {
    let _task = side.machine.events.begin(Activity::Diagnosing, &entry.identity.id);
    let ready = build_with_pins(side, entry, &[])?;
    let job = checked_job(&ready)?;
    let request = StudyRequest {
        budget: budget(&row.limits)?,
        sets: (0..job.prepared.inputs.count).collect(),
        margin: MARGIN,
        time,
        savings: Vec::new(),
    };
    if job.prepared.graph.digest == job.prepared.source.digest {
        bail!(
            "the model runs without being converted, so no conversion can be at fault";
            "start from the FP32 model"
        );
    }
    let mut findings = rank_nodes(side, job, &request)?;
    let fault = find_fault(row, &findings, &request.budget);
    let mut fixed_run = None;
    if fault == Some(Fault::Conversion) {
        let worst_first: Vec<&str> =
            findings.causes.iter().map(|cause| cause.node.as_str()).collect();
        let check = |pins: &[String]| check_pins(side, entry, pins, &request);
        fixed_run = add_pins_until_accurate(&mut findings.keep_fp32, &worst_first, check)?;
    }
    if fixed_run.is_none() {
        findings.keep_fp32.clear();
    }
    Ok(Diagnosis { fault, findings, mended: fixed_run })
}

fn build_with_pins(side: &Side, entry: &Entry, pins: &[String]) -> Result<Ready> {
    let mut entry = entry.clone();
    entry.spec.settings.conversion.keep_fp32.extend_from_slice(pins);
    build_one(side, &entry, Purpose::Measuring)
}

/// Has a worker emulate the precision, and rank the nodes by the error that each causes.
fn rank_nodes(side: &Side, job: &BuiltJob, request: &StudyRequest) -> Result<Findings> {
    let client = side.client();
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    client
        .ask(&client.own.program, &job.spec.id.0, Diagnose(job.job.clone(), request.clone()))
        .context("cannot diagnose the model")
}

/// What is at fault for a failed accuracy check. Returns `None` if the row keeps the budget.
fn find_fault(row: &Row, findings: &Findings, budget: &Budget) -> Option<Fault> {
    let accuracy = row.accuracy.as_ref()?;
    let breaks_budget = budget.used(accuracy) > 1.0;
    if !breaks_budget {
        return None;
    }
    if !findings.passes_in_fp32 {
        return Some(Fault::Reference);
    }
    let mut real_error: f64 = 0.0;
    for output in &accuracy.outputs {
        if !output.random && output.errors.is_some() {
            real_error = real_error.max(output.error.unwrap_or(f64::INFINITY));
        }
    }
    let is_far_beyond_emulation =
        findings.error.is_some_and(|emulated| real_error > MOST_BACKEND_ERROR * emulated);
    if !row.emulated && findings.passes && is_far_beyond_emulation {
        Some(Fault::Backend)
    } else {
        Some(Fault::Conversion)
    }
}

/// Checks the accuracy of a real run with these pins. Returns `None` if they leave nothing to convert.
fn check_pins(
    side: &Side,
    entry: &Entry,
    pins: &[String],
    request: &StudyRequest,
) -> Result<Option<Checked>> {
    let ready = match build_with_pins(side, entry, pins) {
        Ok(ready) => ready,
        Err(error) if error.code() == ErrorCode::NothingToConvert => return Ok(None),
        Err(error) => return Err(error),
    };
    let accuracy = EngineOutputs::compute(side.client(), &ready)?.accuracy(&request.sets)?;
    Ok(Some(against_budget(&accuracy, &request.budget, request.sets.len())))
}

/// Checks the pins, and doubles them with the next worst nodes while the check fails.
///
/// Returns the last check. Returns `None` if there is no node to pin, or if `check` finds that the
/// pins leave nothing to convert.
fn add_pins_until_accurate(
    pins: &mut Vec<String>,
    worst_first: &[&str],
    mut check: impl FnMut(&[String]) -> Result<Option<Checked>>,
) -> Result<Option<Checked>> {
    if pins.is_empty() && !double_pins(pins, worst_first) {
        return Ok(None);
    }
    let mut checked = check(pins)?;
    for _ in 0..MOST_DOUBLINGS {
        let has_failed = checked.is_some_and(|checked| !checked.passes);
        if !has_failed || !double_pins(pins, worst_first) {
            break;
        }
        checked = check(pins)?;
    }
    Ok(checked)
}

/// Adds as many of the worst unpinned nodes as there are pins, and at least one. Returns false if
/// every node is pinned already.
fn double_pins(pins: &mut Vec<String>, worst_first: &[&str]) -> bool {
    let unpinned = worst_first.iter().map(ToString::to_string).filter(|node| !pins.contains(node));
    let added: Vec<String> = unpinned.take(pins.len().max(1)).collect();
    pins.extend_from_slice(&added);
    !added.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORST_FIRST: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

    /// Scripts a model that is accurate once `culprit` is pinned. Returns the pins of each check,
    /// joined into one word, and whether the last check passed.
    fn tried_pins(first_pins: &[&str], culprit: &str) -> (String, Option<bool>) {
        let mut pins: Vec<String> = first_pins.iter().map(ToString::to_string).collect();
        let mut tried = Vec::new();
        let check = |pins: &[String]| {
            tried.push(pins.concat());
            if pins.len() == WORST_FIRST.len() {
                return Ok(None);
            }
            let passes = pins.iter().any(|pin| pin == culprit);
            Ok(Some(Checked { passes, drift: None, sets: 1 }))
        };
        let checked = add_pins_until_accurate(&mut pins, &WORST_FIRST, check).unwrap();
        assert_eq!(tried.last(), Some(&pins.concat()), "the final pins were not checked");
        (tried.join(" "), checked.map(|checked| checked.passes))
    }

    #[test]
    fn pins_that_pass_are_left_as_they_are() {
        assert_eq!(tried_pins(&["c"], "c"), ("c".to_owned(), Some(true)));
    }

    #[test]
    fn pins_are_doubled_with_the_worst_nodes_until_a_run_passes() {
        assert_eq!(tried_pins(&["b"], "d"), ("b ba bacd".to_owned(), Some(true)));
    }

    #[test]
    fn the_search_gives_up_after_three_doublings() {
        assert_eq!(tried_pins(&[], "j"), ("a ab abcd abcdefgh".to_owned(), Some(false)));
    }

    #[test]
    fn pins_that_leave_nothing_to_convert_are_no_fix() {
        assert_eq!(tried_pins(&["a", "b", "c"], "j"), ("abc abcdef abcdefghij".to_owned(), None));
    }
}
