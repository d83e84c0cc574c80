//! The results as text for the terminal.

use std::collections::BTreeMap;

use anstyle::Style;

use super::console::{BAD, BOLD, DOUBTFUL, wrapped};
use super::{Grid, summary};
use crate::outcome::Outcome;
use crate::results::{Results, Row, Status};
use crate::rt::record::Composition;
use crate::rt::spec::Precision;

pub fn render(results: &Results) -> String {
    let grids = [times(results), host_view(results), types(results), metrics(results)];
    let mut parts: Vec<String> =
        grids.iter().filter(|grid| !grid.is_empty()).map(Grid::to_string).collect();
    parts.extend(
        [warnings(results), failures(results)]
            .into_iter()
            .filter(|lines| !lines.is_empty())
            .map(|lines| lines.join("\n")),
    );
    if results.results.iter().any(|row| row.status == Status::Ok) {
        parts.push(wrapped("on", Style::new(), summary::machine(&results.environment)));
    }
    format!("\n{}\n", parts.join("\n\n"))
}

fn style(row: &Row) -> Style {
    match row.outcome() {
        Outcome::Fine => Style::new(),
        Outcome::Inconclusive => DOUBTFUL,
        Outcome::Regressed | Outcome::Failed => BAD,
    }
}

fn times(results: &Results) -> Grid {
    let mut grid = Grid::new(["benchmark"].into_iter().chain(summary::HEADINGS));
    for row in &results.results {
        let mut cells = summary::cells(results, row).map(|cell| cell.text);
        match row.status {
            Status::Ok => {}
            Status::Failed => cells[0] = "failed".to_owned(),
            Status::Skipped => cells[0] = "skipped".to_owned(),
        }
        grid.row([results.label(row)].into_iter().chain(cells), style(row));
    }
    grid
}

/// What an inference costs beside the GPU's own work.
fn host_view(results: &Results) -> Grid {
    let mut grid = Grid::new(["host's view", "enqueue", "copy in", "copy out", "end to end"]);
    for row in results.results.iter().filter(|row| row.end_to_end_ns.is_some()) {
        let times =
            [&row.enqueue_ns, &row.host_to_device_ns, &row.device_to_host_ns, &row.end_to_end_ns];
        grid.row(
            [results.label(row)].into_iter().chain(times.map(|time| summary::median(time).text)),
            Style::new(),
        );
    }
    grid
}

/// What each converted graph really holds.
fn types(results: &Results) -> Grid {
    let mut grid = Grid::new(["converted", "nodes", "weights", "kept in fp32"]);
    for row in results.results.iter().filter(|row| row.precision > Some(Precision::Tf32)) {
        let Some(Composition { nodes, weights, kept_fp32 }) = &row.composition else { continue };
        let share = |shares: &BTreeMap<Precision, f64>| {
            let asked = row.precision.and_then(|precision| shares.get_key_value(&precision));
            asked
                .map(|(precision, share)| format!("{:.0}% {precision}", share * 100.0))
                .unwrap_or_default()
        };
        grid.row(
            [results.label(row), share(nodes), share(weights), kept_fp32.len().to_string()],
            Style::new(),
        );
    }
    grid
}

fn metrics(results: &Results) -> Grid {
    let mut grid = Grid::new(["task metrics", "metric", "value", "reference", "agreement"]);
    for row in &results.results {
        for (index, cells) in summary::metrics(row).into_iter().enumerate() {
            let label = if index == 0 { results.label(row) } else { String::new() };
            grid.row([label].into_iter().chain(cells), Style::new());
        }
    }
    grid
}

/// Each text once, with the rows that it is about.
fn grouped<'a>(results: &'a Results, texts: impl Fn(&'a Row) -> Vec<String>) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&Row>)> = Vec::new();
    for (row, text) in
        results.results.iter().flat_map(|row| texts(row).into_iter().map(move |text| (row, text)))
    {
        match groups.iter_mut().find(|(known, _)| *known == text) {
            Some((_, rows)) => rows.push(row),
            None => groups.push((text, vec![row])),
        }
    }
    let line = |(text, rows): (String, Vec<&Row>)| {
        let named: Vec<String> = rows.iter().take(3).map(|row| results.label(row)).collect();
        let more =
            (rows.len() > named.len()).then(|| format!(" and {} more", rows.len() - named.len()));
        format!("{}{}: {text}", named.join(", "), more.unwrap_or_default())
    };
    groups.into_iter().map(line).collect()
}

fn warnings(results: &Results) -> Vec<String> {
    let texts = grouped(results, |row| {
        let reason = row.accuracy.as_ref().and_then(|accuracy| accuracy.not_meaningful.as_ref());
        row.warnings
            .iter()
            .cloned()
            .chain(reason.map(|reason| format!("the accuracy is not meaningful: {reason}")))
            .collect()
    });
    texts.iter().map(|text| wrapped("warning:", DOUBTFUL, text)).collect()
}

fn failures(results: &Results) -> Vec<String> {
    let mut lines = Vec::new();
    for row in &results.results {
        let causes = row
            .error
            .iter()
            .filter(|_| row.status == Status::Failed)
            .cloned()
            .chain(summary::accuracy_failures(row));
        lines.extend(
            causes.map(|cause| {
                wrapped("error:", BAD, format_args!("{}: {cause}", results.label(row)))
            }),
        );
        lines.extend(row.help.iter().map(|help| wrapped(" help:", BOLD, help)));
    }
    lines
}
