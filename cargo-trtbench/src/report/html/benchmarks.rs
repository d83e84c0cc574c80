//! The report's section for each benchmark.

use std::collections::HashMap;

use minijinja::{Value, context};
use trtbench_protocol::files;

use super::figures::figures;
use super::profile::{self, Budget};
use super::values::{class_of, table_value};
use crate::report::charts::{Chart, Place};
use crate::report::tables::{self, Line, Table};
use crate::report::{explanation, verdicts};
use crate::store::{Indexed, Row};
use crate::verdict::Outcome;

/// With more benchmarks, those that pass are folded.
const MAX_UNFOLDED: usize = 4;
/// The most nodes that a list or table shows for one model.
const MAX_NODES: usize = 50;

/// The id of a benchmark's section.
pub fn anchor(results: &Indexed, row: &Row) -> String {
    files::safe_name(&results.label(row))
}

/// The sections, worst first.
pub fn sections(results: &Indexed, charts: &[Chart]) -> Vec<Value> {
    let mut charts_by_row = HashMap::<*const Row, Vec<&str>>::new();
    for chart in charts {
        if let Place::Benchmark(index) = chart.place {
            charts_by_row.entry(&results.results[index]).or_default().push(&chart.svg);
        }
    }
    let mut tables_by_label = tables_by_label(results);
    let budget = Budget::for_run(results);
    let mut sections = Vec::new();
    for row in verdicts::worst_first(results) {
        let label = results.label(row);
        let (facts, mut own_tables): (Vec<Table>, Vec<Table>) = tables_by_label
            .remove(&label)
            .unwrap_or_default()
            .into_iter()
            .partition(|table| table.lines.len() == 1);
        own_tables.splice(..0, tables::study(row, MAX_NODES));
        own_tables.extend(tables::gpu_breakdowns(row));
        own_tables.push(tables::stages(row));
        let problems =
            if row.outcome() == Outcome::Fine { Vec::new() } else { explanation::explain(row) };
        sections.push(context! {
            label,
            anchor => anchor(results, row),
            word => verdicts::word(row),
            class => class_of(row.outcome()),
            is_open => results.results.len() <= MAX_UNFOLDED || row.outcome() != Outcome::Fine,
            figures => figures(row),
            problems,
            notes => [explanation::warnings(row), explanation::notes(row)].concat(),
            profile => profile::profile(row, budget),
            charts => charts_by_row.remove(&std::ptr::from_ref(row)),
            facts => facts.iter().map(table_value).collect::<Vec<Value>>(),
            tables => own_tables.iter().map(table_value).collect::<Vec<Value>>(),
            kept_in_fp32 => nodes_kept_in_fp32(row),
            file => row.engine.as_ref().and_then(|engine| engine.path.as_ref()).map(|path| path.display().to_string()),
        });
    }
    sections
}

/// Splits the tables that span all benchmarks into a table for each.
fn tables_by_label(results: &Indexed) -> HashMap<String, Vec<Table>> {
    let mut all = Vec::from(tables::limits(results));
    all.extend(tables::serving(results));
    all.extend(tables::applications(results));
    all.extend([
        tables::beside_engines(results),
        tables::task_metrics(results),
        tables::outputs(results, true),
        tables::host(results),
        tables::memory(results),
        tables::saturated(results),
        tables::converted(results),
        tables::start_up(results),
    ]);
    let mut by_label = HashMap::<String, Vec<Table>>::new();
    for Table { headings, lines } in all {
        let mut lines_by_label = HashMap::<String, Vec<Line>>::new();
        for mut line in lines {
            // The section's heading has the label and the outcome.
            let label = std::mem::take(&mut line.cells[0].text);
            lines_by_label.entry(label).or_default().push(Line { outcome: Outcome::Fine, ..line });
        }
        for (label, lines) in lines_by_label {
            let table = Table { headings: headings.clone(), lines }.without_empty_columns();
            if table.headings.len() > 1 {
                by_label.entry(label).or_default().push(table);
            }
        }
    }
    by_label
}

fn nodes_kept_in_fp32(row: &Row) -> Vec<String> {
    let Some(composition) = &row.composition else { return Vec::new() };
    let nodes = composition.kept_fp32.iter().take(MAX_NODES);
    nodes.map(|kept| format!("{} `{}`: {}", kept.op, kept.node, kept.reason)).collect()
}
