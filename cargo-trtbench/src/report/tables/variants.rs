//! The table of size, speed and quality for the benchmarks that have a reference model.

use super::cell::Cell;
use super::table::Table;
use crate::store::Indexed;
use crate::verdict::Metric;
use crate::verdict::metric::{ALL, DRIFT, ENGINE_SIZE, Needs, P50};

pub fn variants(results: &Indexed) -> Table {
    let scores = ALL.iter().copied().filter(|definition| definition.needs == Needs::Task);
    let metrics: Vec<Metric> =
        [&ENGINE_SIZE, &P50, &DRIFT].into_iter().chain(scores).map(Metric::from).collect();
    let mut headings: Vec<&str> = metrics.iter().map(|metric| metric.name).collect();
    headings.push("reference");
    let mut table = Table::new("variant", &headings);
    for row in &results.results {
        let Some(accuracy) = &row.accuracy else { continue };
        let Some(reference) = &accuracy.reference_model else { continue };
        let cells = metrics.iter().map(|metric| Cell::metric(metric.clone(), row));
        table.push(results.label(row), cells.chain([Cell::text(reference)]), row.outcome());
    }
    table.without_empty_columns()
}
