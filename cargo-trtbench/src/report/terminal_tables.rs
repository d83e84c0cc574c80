//! Chooses the terminal's tables: one main table, and others only where they were asked for or explain a
//! failure. The HTML report has them all.

use std::collections::HashSet;

use trtbench_protocol::warning::WarningCode;

use super::tables::{self, Table};
use super::verdicts;
use crate::store::{Check, Indexed, Row, Verdict};
use crate::verdict::metric::{FIRST_RESULT, GROWTH, MEMORY, RSS};
use crate::verdict::{Metric, Outcome};

/// A table of layers or nodes lists at most this many.
const MAX_LAYERS: usize = 10;

/// The tables that stand between the table of times and the table of verdicts. With `all`, none is left out.
pub fn further_tables(results: &Indexed, all: bool) -> Vec<Table> {
    let rows = &results.results;
    let labels_of = |needs: fn(&Row) -> bool| -> HashSet<String> {
        rows.iter().filter(|row| all || needs(row)).map(|row| results.label(row)).collect()
    };
    let mut further = Vec::new();
    let explained = labels_of(explains_gpu_work);
    further.extend(tables::applications(results).into_iter().map(|table| table.only(&explained)));
    further.push(tables::beside_engines(results));
    for row in rows {
        if all || explains_gpu_work(row) {
            further.extend(tables::gpu_breakdowns(row));
        }
        further.push(tables::stages(row));
    }
    further.extend(tables::serving(results));
    further.push(tables::host(results).only(&labels_of(concerns_host_work)));
    further.push(tables::memory(results).only(&labels_of(concerns_memory)));
    further.push(tables::saturated(results));
    let inaccurate = labels_of(Row::is_inaccurate);
    further.push(tables::converted(results).only(&inaccurate));
    further.extend([
        tables::task_metrics(results),
        tables::models(results),
        tables::variants(results),
    ]);
    further.push(tables::outputs(results, all).only(&inaccurate));
    for row in rows.iter().filter(|row| row.layers_asked_for) {
        further.extend([tables::layers(row, MAX_LAYERS, false), tables::kinds(row)]);
    }
    further.extend(tables::limits(results));
    further.extend(rows.iter().filter_map(|row| tables::study(row, MAX_LAYERS)));
    further
}

fn explains_gpu_work(row: &Row) -> bool {
    row.layers_asked_for || row.outcome() == Outcome::Regressed
}

/// Whether a metric that `matches` has a limit that the user set, or one that is broken or undecided.
fn concerns(row: &Row, matches: impl Fn(&Metric) -> bool) -> bool {
    let is_of_interest = |check: &&Check| {
        check.verdict >= Verdict::Inconclusive || row.limits.contains(&check.limit)
    };
    let checks = verdicts::checks(row).iter().filter(is_of_interest);
    checks.filter_map(|check| check.metric.parse().ok()).any(|metric| matches(&metric))
}

fn concerns_host_work(row: &Row) -> bool {
    concerns(row, |metric| metric.is_end_to_end() || metric.is(&MEMORY))
}

fn concerns_memory(row: &Row) -> bool {
    let metrics = [&FIRST_RESULT, &GROWTH, &MEMORY, &RSS];
    row.warnings.iter().any(|warning| warning.code == WarningCode::Leak)
        || concerns(row, |metric| metrics.iter().any(|other| metric.is(other)))
}
