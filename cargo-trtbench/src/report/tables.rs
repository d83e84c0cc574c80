//! The tables of a run, which the terminal and the HTML report both show.

use std::collections::BTreeMap;

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::error::ErrorCode;
use trtbench_protocol::record::{Agreement, Composition, Layer, OutputAccuracy};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::units::{Bytes, show_nanos, significant};

use super::summary::{self, Cell, cell, median, percent};
use super::verdicts::{self, signed};
use crate::store::{Check, Indexed, Row, Status, SubjectKind, Verdict};
use crate::verdict::Outcome;

pub struct Table {
    /// The first names the table.
    pub headings: Vec<String>,
    pub lines: Vec<(Vec<Cell>, Outcome)>,
}

impl Table {
    /// Each row gives any number of lines, after its label. Columns that stay empty are left out.
    pub fn new<'a, const N: usize>(
        name: &str,
        headings: [&str; N],
        results: &Indexed,
        rows: impl IntoIterator<Item = &'a Row>,
        lines: impl Fn(&Row) -> Vec<[Cell; N]>,
    ) -> Self {
        let labelled = |row: &'a Row| {
            lines(row)
                .into_iter()
                .map(|cells| {
                    ([results.label(row).into()].into_iter().chain(cells).collect(), row.outcome())
                })
                .collect::<Vec<_>>()
        };
        Self {
            headings: [name].into_iter().chain(headings).map(str::to_owned).collect(),
            lines: rows.into_iter().flat_map(labelled).collect(),
        }
        .compact()
    }

    fn compact(mut self) -> Self {
        for column in (1..self.headings.len()).rev() {
            if self.lines.iter().all(|(cells, _)| cells[column].text.is_empty()) {
                self.headings.remove(column);
                self.lines.iter_mut().for_each(|(cells, _)| drop(cells.remove(column)));
            }
        }
        self
    }
}

pub fn times(results: &Indexed) -> Table {
    Table::new("benchmark", summary::HEADINGS, results, &results.results, |row| {
        let mut cells = summary::cells(results, row);
        if row.status != Status::Ok && row.latency_ns.is_none() {
            cells[0] = verdicts::word(row).into();
        }
        vec![cells]
    })
}

/// The lines of each row, worst first. Each has the outcome of its own check.
pub fn verdicts(results: &Indexed) -> Table {
    let headings = ["comparison", "verdict", "metric", "before", "now", "change", "interval"];
    let rows = verdicts::worst_first(results)
        .into_iter()
        .filter(|row| results.compared_with.is_some() || row.comparison.is_some());
    let labelled = |row: &Row| {
        let label = results.label(row);
        let line = move |(cells, outcome): ([Cell; 6], _)| {
            ([label.clone().into()].into_iter().chain(cells).collect(), outcome)
        };
        verdict_lines(row).into_iter().map(line)
    };
    Table { headings: headings.map(str::to_owned).into(), lines: rows.flat_map(labelled).collect() }
        .compact()
}

/// A row's timed checks, every other that is not `unchanged`, and how far its outputs moved.
fn verdict_lines(row: &Row) -> Vec<([Cell; 6], Outcome)> {
    let checks = || row.comparison.iter().flat_map(|it| &it.checks);
    let line = |check: &Check| {
        let [before, now] =
            [check.baseline, check.current].map(|value| Cell { text: check.show(value), value });
        let cells = [
            check.word().into(),
            check.metric.clone().into(),
            before,
            now,
            cell(check.change, signed),
            check.show_interval().into(),
        ];
        (cells, check.verdict.into())
    };
    let shown = |it: &&Check| {
        it.verdict != Verdict::Unchanged || it.interval.is_some() || it.change.is_none()
    };
    let mut lines: Vec<_> =
        checks().filter(|it| !it.is_on_outputs()).filter(shown).map(line).collect();
    if let Some(moved) = row.comparison.as_ref().and_then(|it| it.outputs.as_ref()) {
        let check = checks().find(|it| it.is_on_outputs());
        let mut cells: [Cell; 6] = Default::default();
        (cells[0], cells[1]) =
            (check.map_or("no limit".to_owned(), Check::word).into(), "outputs".to_owned().into());
        cells[4] = match moved {
            OutputChange::By { share, estimated: true, .. } if *share > 0.0 => {
                Cell { text: format!("≈{}", percent(*share)), value: Some(*share) }
            }
            OutputChange::By { share, .. } => cell(Some(*share), percent),
            OutputChange::Unlike(_) => "unlike".to_owned().into(),
            OutputChange::Unknown(_) => "not compared".to_owned().into(),
        };
        lines.push((cells, check.map_or(Outcome::Fine, |it| it.verdict.into())));
    }
    // What no check stands for gets a line of its own.
    let word = verdicts::word(row);
    let worst = lines.iter().map(|(_, outcome)| *outcome).max();
    if worst.is_none_or(|worst| worst < row.outcome()) || row.verdict() == Some(Verdict::New) {
        let mut cells: [Cell; 6] = Default::default();
        cells[0] = word.into();
        lines.insert(0, (cells, row.outcome()));
    }
    lines
}

/// The tables that follow the times. Each is empty where it does not apply.
pub fn details(results: &Indexed) -> Vec<Table> {
    let all = || &results.results;
    let bytes = |value: f64| Bytes(value as u64).to_string();
    let host = Table::new(
        "host's view",
        ["enqueue", "copy in", "copy out", "end to end", "GPU memory"],
        results,
        all(),
        |row| {
            let memory = cell(row.memory.map(|it| it.peak_bytes.0 as f64), bytes);
            let cells = [
                median(&row.enqueue_ns),
                median(&row.host_to_device_ns),
                median(&row.device_to_host_ns),
                median(&row.end_to_end_ns),
                memory,
            ];
            row.end_to_end_ns.as_ref().map(|_| cells).into_iter().collect()
        },
    );
    let saturated = Table::new(
        "GPU kept full",
        ["streams", "items/s", "energy/run", "busy", "clock", "heat"],
        results,
        all(),
        |row| {
            let line = |it: &trtbench_protocol::record::Saturated| {
                let state = it.gpu_state.clone().unwrap_or_default();
                [
                    cell(Some(it.streams as f64), |count| count.to_string()),
                    cell(Some(it.items_per_second), summary::rate),
                    cell(it.joules_per_inference, |joules| {
                        format!("{} mJ", significant(joules * 1e3))
                    }),
                    cell(it.utilization, |share| format!("{:.0}%", share * 100.0)),
                    cell(state.sm_clock_mhz.map(f64::from), |mhz| format!("{mhz} MHz")),
                    cell(state.temperature_c.map(f64::from), |degrees| format!("{degrees} °C")),
                ]
            };
            row.saturated.iter().map(line).collect()
        },
    );
    let converted =
        Table::new("converted", ["nodes", "weights", "kept in fp32"], results, all(), |row| {
            let Some((Composition { nodes, weights, kept_fp32 }, asked)) =
                row.composition.as_ref().zip(row.precision.filter(|it| it.is_converted()))
            else {
                return Vec::new();
            };
            let share = |shares: &BTreeMap<Precision, f64>| {
                let share = shares.get(&asked).copied().unwrap_or(0.0);
                Cell { text: format!("{:.0}% {asked}", share * 100.0), value: Some(share) }
            };
            vec![[
                share(nodes),
                share(weights),
                cell(Some(kept_fp32.len() as f64), |count| count.to_string()),
            ]]
        });
    let metrics = Table::new(
        "task metrics",
        ["metric", "value", "reference", "agreement"],
        results,
        all(),
        |row| summary::metrics(row).into_iter().map(|texts| texts.map(Cell::from)).collect(),
    );
    vec![host, saturated, converted, metrics, models(results)]
}

/// How each output was judged. Unless `all` are asked for, plain values that pass are left out.
pub fn outputs(results: &Indexed, all: bool) -> Table {
    let headings = ["output", "judged as", "error", "allowed"];
    Table::new("accuracy", headings, results, &results.results, |row| {
        let Some(accuracy) = &row.accuracy else { return Vec::new() };
        let plain = |it: &OutputAccuracy| {
            it.outcome == Agreement::Same && it.judged_as.as_ref().is_none_or(|it| it == "values")
        };
        let line = |it: &OutputAccuracy| {
            let allowed = if accuracy.excuses(it) {
                "any".to_owned().into()
            } else {
                cell(Some(it.tolerance), percent)
            };
            [
                it.name.clone().into(),
                it.judged_as.clone().unwrap_or_default().into(),
                cell(it.error, percent),
                allowed,
            ]
        };
        accuracy.outputs.iter().filter(|it| all || !plain(it)).map(line).collect()
    })
}

/// One line for each model that was exported or found in a folder.
fn models(results: &Indexed) -> Table {
    let name = |row: &Row| row.identity.id.name().to_owned();
    let rows: Vec<&Row> = results.results.iter().filter(|row| row.source.is_some()).collect();
    let line = |rows: &[&Row]| {
        let sources = || rows.iter().filter_map(|row| row.source.as_ref());
        let conversion = match sources().next().map_or("", |it| it.framework.as_str()) {
            "onnx" if rows.iter().all(|row| row.status == Status::Failed) => {
                "onnx, failed".to_owned()
            }
            "onnx" => "not needed".to_owned(),
            from if sources().any(|it| it.converted) => format!("{from}, ok"),
            from if rows.iter().any(|row| row.error_code == Some(ErrorCode::ExportFailed)) => {
                format!("{from}, failed")
            }
            from => from.to_owned(),
        };
        let worst = || {
            rows.iter()
                .flat_map(|row| &row.accuracy)
                .map(|it| {
                    it.failures().chain(it.unknown()).map(|it| it.outcome).max().unwrap_or_default()
                })
                .max()
        };
        let check = sources().filter_map(|it| it.check).max().max(worst()).map(summary::agreement);
        let weights = sources().find_map(|it| {
            Some(format!(
                "{:.32}{}",
                it.weights.as_ref()?,
                it.licence.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
            ))
        });
        let best = cell(rows.iter().filter_map(|row| row.p50()).reduce(f64::min), show_nanos);
        let cells = vec![
            name(rows[0]).into(),
            conversion.into(),
            check.unwrap_or_default().to_owned().into(),
            best,
            weights.unwrap_or_default().into(),
        ];
        (cells, rows.iter().map(|row| row.outcome()).max().unwrap_or(Outcome::Fine))
    };
    let lines = rows.chunk_by(|a, b| name(a) == name(b)).map(line).collect();
    Table {
        headings: ["model", "conversion", "check", "best p50", "weights"].map(str::to_owned).into(),
        lines,
    }
    .compact()
}

/// What it takes to get to a first result, and the state that the GPU was in.
pub fn starts(results: &Indexed) -> Table {
    let headings =
        ["build", "load", "first result", "engine size", "GPU memory, loaded", "clock", "heat"];
    Table::new(
        "start-up and GPU state",
        headings,
        results,
        results.results.iter().filter(|row| row.clock.is_some()),
        |row| {
            let (engine, state, millis) =
                (row.engine.as_ref(), row.gpu_state.clone().unwrap_or_default(), |ms: f64| {
                    show_nanos(ms * 1e6)
                });
            let size = |bytes: Option<Bytes>| {
                cell(bytes.map(|it| it.0 as f64), |value| Bytes(value as u64).to_string())
            };
            vec![[
                cell(engine.and_then(|it| it.build_ms), millis),
                cell(engine.and_then(|it| it.load_ms), millis),
                cell(row.first_result_ms, millis),
                size(engine.map(|it| it.bytes)),
                size(row.memory.map(|it| it.loaded_bytes)),
                cell(state.sm_clock_mhz.map(f64::from), |mhz| format!("{mhz} MHz")),
                cell(state.temperature_c.map(f64::from), |degrees| format!("{degrees} °C")),
            ]]
        },
    )
}

/// The `most` slowest layers of a row, and their sum with the others'.
pub fn layers(row: &Row, most: usize) -> Table {
    let parts = if row.subject == SubjectKind::App { "kernels and copies" } else { "layers" };
    let mut layers: Vec<&Layer> = row.layers.iter().collect();
    layers.sort_by(|a, b| b.time_ns.total_cmp(&a.time_ns));
    let line = |name: String, kind: String, precision: Option<String>, time: f64, share: f64| {
        (
            vec![
                name.into(),
                kind.into(),
                precision.unwrap_or_default().into(),
                cell(Some(time), show_nanos),
                cell(Some(share), percent),
            ],
            Outcome::Fine,
        )
    };
    let kind = |layer: &Layer| match layer.count {
        _ if layer.reformat => "reformat or cast".to_owned(),
        Some(count @ 2..) => format!("{}, {count} times", layer.kind),
        _ => layer.kind.clone(),
    };
    let slowest = layers
        .iter()
        .take(most)
        .map(|it| line(it.name.clone(), kind(it), it.precision.clone(), it.time_ns, it.share));
    let all = line(
        format!("all {} {parts}", layers.len()),
        String::new(),
        None,
        layers.iter().map(|it| it.time_ns).sum(),
        1.0,
    );
    let headings =
        [&format!("{parts} of {}", row.identity.id), "kind", "precision", "time", "share"];
    Table {
        headings: headings.map(str::to_owned).into(),
        lines: slowest.chain((!layers.is_empty()).then_some(all)).collect(),
    }
    .compact()
}
