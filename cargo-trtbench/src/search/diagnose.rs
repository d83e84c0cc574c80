//! Finds the nodes that cause a drift, and checks by real runs that keeping them in FP32 fixes it.

use std::time::Duration;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context as _, Result, bail};
use trtbench_protocol::request::Diagnose;
use trtbench_protocol::study::{Findings, StudyRequest};
use trtbench_runtime::client::{Access, Ready};

use crate::event::Activity;
use crate::side::Side;
use crate::store::{Checked, Diagnosis, Fault, Row};
use crate::subject::budget::{budget, checked_job, judge};
use crate::subject::{Purpose, build_one};
use crate::suite::Entry;

/// The mend leaves this much room, since a backend rounds a little differently.
const MARGIN: f64 = 0.9;
/// A sound backend stays within this factor of the emulation.
const SOUND: f64 = 3.0;
/// How often the pins are doubled if a real run still fails.
const MORE_PINS: usize = 3;

fn build(side: &Side, entry: &Entry, pins: &[String]) -> Result<Ready> {
    let mut entry = entry.clone();
    entry.spec.settings.conversion.keep_fp32.extend_from_slice(pins);
    build_one(side, &entry, Purpose::Measuring)
}

pub fn diagnose(side: &Side, entry: &Entry, row: &Row, time: Duration) -> Result<Diagnosis> {
    let _task = side.machine.events.begin(Activity::Diagnosing, &entry.identity.id);
    let (client, ready) = (side.client(), build(side, entry, &[])?);
    let (job, budget) = (checked_job(&ready)?, budget(&row.limits)?);
    if job.prepared.graph.digest == job.prepared.source.digest {
        bail!("the model runs as it is, so no conversion can be at fault"; "start from the FP32 model");
    }
    let question = StudyRequest {
        budget,
        sets: job.prepared.inputs.count,
        margin: MARGIN,
        time,
        savings: Vec::new(),
    };
    let mut findings: Findings = {
        let _lock = client.lock(Clock::Wall, Access::Shared)?;
        client
            .ask(&client.own.program, &job.spec.id.0, Diagnose(job.job.clone(), question.clone()))
            .context("cannot diagnose it")?
    };
    let accuracy = row.accuracy.iter();
    let fails = accuracy.clone().any(|it| question.budget.used(it) > 1.0);
    let errors = accuracy.flat_map(|it| &it.outputs).filter(|it| !it.random && it.errors.is_some());
    let error = errors.map(|it| it.error.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
    let beyond_emulation =
        !row.emulated && findings.passes && findings.error.is_some_and(|it| error > SOUND * it);
    let fault = fails.then_some(match () {
        () if !findings.passes_in_fp32 => Fault::Reference,
        () if beyond_emulation => Fault::Backend,
        () => Fault::Conversion,
    });
    let mended = match fault {
        Some(Fault::Conversion) => mend(side, entry, &mut findings, &question)?,
        _ => None,
    };
    if mended.is_none() {
        findings.keep_fp32.clear();
    }
    Ok(Diagnosis { fault, findings, mended })
}

/// Checks the pins by a run, and adds the next worst nodes if that fails. `None` where the pins
/// would leave nothing converted.
fn mend(
    side: &Side,
    entry: &Entry,
    findings: &mut Findings,
    question: &StudyRequest,
) -> Result<Option<Checked>> {
    let (pins, mut checked) = (&mut findings.keep_fp32, None::<Checked>);
    for _ in 0..=MORE_PINS {
        if checked.is_some() || pins.is_empty() {
            let further: Vec<String> = findings
                .causes
                .iter()
                .map(|it| it.node.clone())
                .filter(|it| !pins.contains(it))
                .take(pins.len().max(1))
                .collect();
            if further.is_empty() {
                break;
            }
            pins.extend(further);
        }
        let ready = match build(side, entry, pins) {
            Err(error) if error.code() == trtbench_protocol::error::ErrorCode::NothingToConvert => {
                return Ok(None);
            }
            ready => ready?,
        };
        if checked
            .insert(judge(side.client(), &ready, &question.budget, 0..question.sets)?.0)
            .passes
        {
            break;
        }
    }
    Ok(checked)
}
