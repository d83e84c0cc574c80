//! The tables and the conclusions of `diagnose` and `tune`.

use trtbench_protocol::files::shell_word;
use trtbench_protocol::study::Cause;
use trtbench_protocol::units::show_nanos;

use super::summary::{Cell, cell, percent};
use super::tables::Table;
use crate::store::{Checked, Diagnosis, Fault, Indexed, Row, Step, Tuning};
use crate::verdict::Outcome;

/// The causes whose values are described.
const DESCRIBED: usize = 3;

fn error(share: Option<f64>) -> String {
    share.map_or("NaN".to_owned(), percent)
}

fn factor(speed_up: f64) -> String {
    format!("{speed_up:.2}x")
}

fn table<const N: usize>(
    title: String,
    headings: [&str; N],
    lines: impl Iterator<Item = Vec<Cell>>,
) -> Table {
    Table {
        headings: [title].into_iter().chain(headings.map(str::to_owned)).collect(),
        lines: lines.map(|cells| (cells, Outcome::Fine)).collect(),
    }
}

pub fn tables(results: &Indexed, most_causes: usize) -> Vec<Table> {
    let cause = |it: &Cause| {
        let about = if it.measured_among > 1 { "about " } else { "" };
        let reason = it.reason.map(|it| format!("{it:?}").to_lowercase()).unwrap_or_default();
        vec![
            it.node.clone().into(),
            it.op.clone().into(),
            Cell { text: format!("{about}{}", error(it.error)), value: it.error },
            reason.into(),
        ]
    };
    let step = |it: &Step| {
        let fate = match (it.kept, it.drift.or(it.p50_ns), &it.note) {
            (true, ..) => "kept".to_owned(),
            (_, None, Some(note)) if note.len() > 40 => "failed".to_owned(),
            (.., note) => note.clone().unwrap_or_default(),
        };
        vec![
            it.change.clone().into(),
            it.backend.to_string().into(),
            cell(it.p50_ns, show_nanos),
            cell(it.speed_up, factor),
            cell(it.drift, percent),
            cell(it.share, percent),
            fate.into(),
        ]
    };
    let mut tables = Vec::new();
    for row in &results.results {
        if let Some(diagnosis) = &row.diagnosis {
            let causes = diagnosis.findings.causes.iter().take(most_causes).map(cause);
            tables.push(table(
                format!("nodes of {}", results.label(row)),
                ["operator", "causes alone", "reason"],
                causes,
            ));
        }
        if let Some(tuning) = &row.tuning {
            tables.push(table(
                "step".to_owned(),
                ["backend", "p50", "gain", "drift", "lowered", "result"],
                tuning.steps.iter().map(step),
            ));
        }
    }
    tables
}

pub fn conclusions(row: &Row) -> Vec<String> {
    let diagnosed = row.diagnosis.iter().flat_map(of_diagnosis);
    diagnosed.chain(row.tuning.iter().flat_map(|it| of_tuning(row, it))).collect()
}

/// The flags that mend a drift. They are printed on one line, so that they can be pasted.
pub fn flags(row: &Row) -> Option<String> {
    let pins = &row
        .diagnosis
        .as_ref()
        .filter(|it| it.mended.is_some_and(|it| it.passes))?
        .findings
        .keep_fp32;
    Some(
        pins.iter()
            .map(|pin| format!("--keep-fp32={}", shell_word(pin)))
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn of_diagnosis(Diagnosis { fault, findings, mended }: &Diagnosis) -> Vec<String> {
    let described = findings
        .causes
        .iter()
        .take(DESCRIBED)
        .filter_map(|it| Some(format!("`{}`: {}", it.node, it.detail.as_ref()?)));
    let (emulated, pins) = (error(findings.error), findings.keep_fp32.len());
    let verdict = match (fault, mended) {
        (None, _) => "the accuracy is within its tolerance, so nothing needs mending".to_owned(),
        (Some(Fault::Reference), _) => "the model misses its reference in FP32 too, so the precision is not at fault; check the reference and the inputs".to_owned(),
        (Some(Fault::Backend), _) => format!("the backend is at fault, since an emulation of the same graph is off by only {emulated}; try another backend, or another version of its library"),
        (_, Some(Checked { passes: true, drift, .. })) => format!("the conversion is at fault; with {pins} of its {} nodes in FP32, a run passes with a drift of {}", findings.nodes, error(*drift)),
        _ => "the conversion is at fault, and no few nodes mend it; use a wider precision, or try `cargo trtbench tune`".to_owned(),
    };
    described.chain([verdict]).collect()
}

fn of_tuning(row: &Row, tuning: &Tuning) -> Vec<String> {
    let precision = row.precision.map(|it| it.to_string()).unwrap_or_default();
    let first = tuning.steps.first().map_or("", |it| &it.change);
    let gain = match (tuning.speed_up, tuning.share) {
        _ if !tuning.keeps_budget() => {
            "nothing keeps the budget, and this is the closest candidate".to_owned()
        }
        (Some(speed_up), _) => format!("the result is {speed_up:.2} times as fast as {first}"),
        (None, share) if row.emulated => {
            let kept = share.map_or("every node that can take it".to_owned(), |it| {
                format!("{} of the multiply-adds", percent(it))
            });
            format!(
                "this backend emulates {precision}, so time says nothing, and the search kept as much in it as it could: {kept}"
            )
        }
        _ if tuning.cut_short || !tuning.undecided.is_empty() => {
            format!("so far, nothing is shown to be faster than plain {precision}")
        }
        _ => format!("plain {precision} is best"),
    };
    let confirmed = match tuning.held_out {
        _ if !tuning.within_budget => None,
        Some(Checked { passes, drift, sets }) => Some(format!(
            "it {} on {sets} input sets that the search did not see, with a drift of {}",
            if passes { "passes" } else { "fails" },
            error(drift)
        )),
        None => Some(
            "it is not confirmed, since there is only one input set; give several with --input"
                .to_owned(),
        ),
    };
    let notes = [
        tuning.generated_inputs.then_some("it was tuned on generated inputs, and real ones may judge otherwise; give them with --input"),
        tuning.cut_short.then_some("the time ran out before all was tried; run it again to go on, or raise --max-time"),
    ];
    let undecided = tuning.undecided.iter().map(|change| {
        format!("{change} may be faster, but its comparison gave no answer; run it again when the machine is free")
    });
    [gain]
        .into_iter()
        .chain(undecided)
        .chain(confirmed)
        .chain(notes.into_iter().flatten().map(str::to_owned))
        .collect()
}
