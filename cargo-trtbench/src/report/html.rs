//! Renders the HTML report, a single file that loads nothing else.

use minijinja::{Value, context};
use trtbench_protocol::error::{Result, quoted};

use super::advice::advice;
use super::charts::Section;
use super::conclusions::{conclusions, fix_flags};
use super::console::plain;
use super::grouping::grouped_notes;
use super::tables::{self, Line, Table};
use super::{differences, explanation, summary, verdicts};
use crate::store::{Build, Environment, Indexed, Row};
use crate::verdict::Outcome;

/// All layer tables together get about this many lines. The trace file has every layer.
const LAYER_LINES_IN_ALL: usize = 4000;
const MIN_LAYER_LINES: usize = 10;
/// The most nodes that a list or table shows for one model.
const MAX_NODES: usize = 50;

pub fn render(results: &Indexed, sections: &[Section]) -> Result<String> {
    let mut workloads = tables::applications(results);
    workloads.extend(tables::serving(results));
    let mut details = vec![tables::outputs(results, true)];
    details.extend(tables::details(results));
    let values = context! {
        tally => verdicts::tally(results),
        compared_with => results.compared_with,
        machine => summary::machine(&results.environment),
        differences => differences::of_run(results),
        suite_problems => explanation::suite_problems(results),
        problems => problems(results),
        comparison => table_value(&tables::comparison(results)),
        times => table_value(&tables::times(results)),
        workloads => table_values(&workloads),
        notes => notes(results),
        studies => table_values(&tables::studies(results, MAX_NODES)),
        conclusions => grouped_notes(results, conclusions_and_fix),
        sections,
        details => table_values(&details),
        layers => table_values(&layer_tables(results)),
        kept_in_fp32 => grouped_notes(results, nodes_kept_in_fp32),
        start_up => table_value(&tables::start_up(results)),
        facts => machine_facts(&results.environment),
        files => grouped_notes(results, loaded_files),
    };

    let mut templates = minijinja::Environment::new();
    templates.add_filter("plain", |text: &str| plain(text));
    templates.add_template("report.html", include_str!("report.html"))?;
    Ok(templates.get_template("report.html")?.render(values)?)
}

fn table_values(tables: &[Table]) -> Vec<Value> {
    tables.iter().map(table_value).collect()
}

fn table_value(table: &Table) -> Value {
    let lines: Vec<Value> = table.lines.iter().map(line_value).collect();
    context!(headings => table.headings, lines)
}

fn line_value(line: &Line) -> Value {
    let class = match line.outcome {
        Outcome::Fine => "",
        Outcome::Inconclusive => "doubtful",
        Outcome::Regressed | Outcome::Failed => "bad",
    };
    context!(cells => line.cells, class)
}

fn problems(results: &Indexed) -> Vec<Value> {
    let mut problems = Vec::new();
    for row in verdicts::not_passing(results) {
        problems.push(context! {
            label => results.label(row),
            word => verdicts::word(row),
            texts => explanation::explain(row),
        });
    }
    problems
}

fn notes(results: &Indexed) -> Vec<String> {
    let mut notes = grouped_notes(results, |row| {
        [advice(results, row), explanation::warnings(row), explanation::notes(row)].concat()
    });
    notes.extend(summary::legend(results));
    notes.extend(results.left_out.iter().map(ToString::to_string));
    notes
}

fn conclusions_and_fix(row: &Row) -> Vec<String> {
    let mut lines = conclusions(row);
    lines.extend(fix_flags(row));
    lines
}

fn layer_tables(results: &Indexed) -> Vec<Table> {
    let profiled: Vec<&Row> = results.results.iter().filter(|row| !row.layers.is_empty()).collect();
    let max_layers = (LAYER_LINES_IN_ALL / profiled.len().max(1)).max(MIN_LAYER_LINES);
    profiled.iter().map(|row| tables::layers(row, max_layers)).collect()
}

fn nodes_kept_in_fp32(row: &Row) -> Vec<String> {
    let Some(composition) = &row.composition else { return Vec::new() };
    let nodes = composition.kept_fp32.iter().take(MAX_NODES);
    nodes.map(|kept| format!("{} `{}`: {}", kept.op, kept.node, kept.reason)).collect()
}

fn loaded_files(row: &Row) -> Vec<String> {
    match row.engine.as_ref().and_then(|engine| engine.path.as_ref()) {
        Some(path) => vec![path.display().to_string()],
        None => Vec::new(),
    }
}

/// Lists the hardware, commit, date, library versions and builds of a run, each with its name.
fn machine_facts(environment: &Environment) -> Vec<(&str, String)> {
    let mut facts = Vec::new();
    if let Some(gpu) = &environment.gpu {
        facts.push(("GPU", format!("{}, {}", gpu.name, gpu.memory_bytes)));
        if let Some(driver) = &gpu.driver {
            facts.push(("driver", driver.clone()));
        }
    }
    if let Some(cpu) = &environment.cpu {
        facts.push(("CPU", cpu.clone()));
    }
    if let Some(git) = &environment.git {
        facts.push(("commit", git.short()));
    }
    facts.push(("date", environment.date.clone()));
    facts.push(("trtbench", environment.trtbench.clone()));
    for (name, version) in &environment.libraries {
        facts.push((name, version.clone()));
    }
    for (package, build) in &environment.builds {
        facts.push((package, describe_build(build)));
    }
    facts
}

fn describe_build(build: &Build) -> String {
    let mut parts = Vec::from_iter(build.compiler.clone());
    parts.push(format!("profile {}", build.profile));
    parts.extend(build.settings.iter().map(|(name, value)| format!("{name} {value}")));
    parts.push(format!("features: {}", quoted(&build.features)));
    parts.join(", ")
}
