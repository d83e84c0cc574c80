//! The table of an engine's layers, or of an application's kernels and copies.

use trtbench_protocol::record::Layer;

use super::cell::Cell;
use super::table::Table;
use crate::report::numbers::percent;
use crate::store::Row;
use crate::verdict::Outcome;

/// Lists up to `max_layers` of a benchmark's slowest layers, and then the total of all its layers.
pub fn layers(row: &Row, max_layers: usize) -> Table {
    let noun = if row.subject.has_own_streams() { "kernels and copies" } else { "layers" };
    let name = format!("{noun} of {}", row.identity.id);
    let mut table = Table::new(&name, &["kind", "precision", "time", "share"]);

    let mut layers: Vec<&Layer> = row.layers.iter().collect();
    layers.sort_by(|a, b| b.time_ns.total_cmp(&a.time_ns));
    for layer in layers.iter().take(max_layers) {
        let cells = [
            Cell::text(describe_kind(layer)),
            Cell::text(layer.precision.clone().unwrap_or_default()),
            Cell::time(layer.time_ns),
            Cell::number(layer.share, percent),
        ];
        table.push(layer.name.clone(), cells, Outcome::Fine);
    }
    if !layers.is_empty() {
        let total_ns: f64 = layers.iter().map(|layer| layer.time_ns).sum();
        let cells =
            [Cell::default(), Cell::default(), Cell::time(total_ns), Cell::number(1.0, percent)];
        table.push(format!("all {} {noun}", layers.len()), cells, Outcome::Fine);
    }
    table.without_empty_columns()
}

fn describe_kind(layer: &Layer) -> String {
    if layer.reformat {
        return "reformat or cast".to_owned();
    }
    match layer.count {
        Some(count @ 2..) => format!("{}, {count} times", layer.kind),
        _ => layer.kind.clone(),
    }
}
