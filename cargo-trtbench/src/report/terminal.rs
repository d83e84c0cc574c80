//! The results as text for the terminal.

use anstyle::Style;

use super::advice::advice;
use super::console::{BAD, BOLD, DOUBTFUL, wrapped};
use super::grid::Grid;
use super::summary::{grouped, legend, machine};
use super::tables::{self, Table};
use super::verdicts;
use crate::store::{Indexed, Status};
use crate::verdict::Outcome;
use crate::verdict::{self, Finding};

const LAYERS: usize = 10;

pub fn render(results: &Indexed) -> String {
    let mut parts = vec![grid(&tables::times(results), true)];
    parts.extend(super::application::tables(results).iter().map(|table| grid(table, false)));
    parts.extend(super::serving::tables(results).iter().map(|table| grid(table, false)));
    parts.extend(tables::details(results).iter().map(|table| grid(table, false)));
    parts.push(grid(&tables::outputs(results, false), false));
    let profiled = results.results.iter().filter(|row| row.layers_asked_for);
    parts.extend(profiled.map(|row| grid(&tables::layers(row, LAYERS), false)));
    parts.extend(super::studies::tables(results, LAYERS).iter().map(|table| grid(table, false)));
    parts.push(grid(&tables::verdicts(results), true));
    let noted = |label: &str, style: Style, texts: Vec<String>| {
        texts.iter().map(|text| wrapped(label, style, text)).collect::<Vec<_>>().join("\n")
    };
    parts.push(noted("warning:", DOUBTFUL, grouped(results, verdicts::warnings)));
    parts.push(noted("advice:", BOLD, grouped(results, |row| advice(results, row))));
    parts.push(noted(
        "note:",
        BOLD,
        grouped(results, verdicts::notes).into_iter().chain(legend(results)).collect(),
    ));
    parts.push(failures(results).join("\n"));
    parts.push(noted("found:", BOLD, grouped(results, super::studies::conclusions)));
    parts.push(
        grouped(results, |row| {
            Vec::from_iter(
                super::studies::flags(row).map(|flags| format!("to mend it, add {flags}")),
            )
        })
        .iter()
        .map(super::console::plain)
        .collect::<Vec<_>>()
        .join("\n"),
    );
    let against = results
        .compared_with
        .iter()
        .map(|other| wrapped(&format!("{}, against", verdicts::tally(results)), BOLD, other));
    let ran = results.results.iter().any(|row| row.status == Status::Ok);
    parts.push(
        against
            .chain(ran.then(|| wrapped("on", Style::new(), machine(&results.environment))))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    parts.retain(|part| !part.is_empty());
    format!("\n{}\n", parts.join("\n\n"))
}

fn style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Fine => Style::new(),
        Outcome::Inconclusive => DOUBTFUL,
        Outcome::Regressed | Outcome::Failed => BAD,
    }
}

fn grid(table: &Table, coloured: bool) -> String {
    let mut grid = Grid::new(&table.headings);
    for (cells, outcome) in &table.lines {
        grid.row(
            cells.iter().map(|cell| &cell.text),
            if coloured { style(*outcome) } else { Style::new() },
        );
    }
    if grid.is_empty() { String::new() } else { grid.to_string() }
}

fn failures(results: &Indexed) -> Vec<String> {
    let mut lines = Vec::new();
    for row in results
        .results
        .iter()
        .filter(|row| row.outcome() != Outcome::Fine && row.status != Status::Skipped)
    {
        let line = |cause: String| {
            wrapped(
                label(row.outcome()),
                style(row.outcome()),
                format_args!("{}: {cause}", results.label(row)),
            )
        };
        lines.extend(verdicts::problems(row).into_iter().map(line));
        lines.extend(verdicts::reasons(row).iter().map(|reason| wrapped("  why:", BOLD, reason)));
        lines.extend(verdicts::helps(row).iter().map(|help| wrapped(" help:", BOLD, help)));
    }
    for Finding { outcome, error } in verdict::audit(results) {
        lines.push(wrapped(label(outcome), style(outcome), error.message()));
        lines.extend(error.help().map(|help| wrapped(" help:", BOLD, help)));
    }
    lines
}

fn label(outcome: Outcome) -> &'static str {
    if outcome == Outcome::Inconclusive { "unclear:" } else { "error:" }
}
