//! The tables that split one call by call site, by stage and by NVTX range.

use trtbench_protocol::record::Stage;
use trtbench_protocol::units::Bytes;

use super::cell::Cell;
use super::table::Table;
use crate::report::numbers::percent;
use crate::report::summary::stage_name;
use crate::store::Row;
use crate::verdict::Outcome;

/// The most lines of one table. The results file has more.
const MAX_LINES: usize = 12;

/// The tables of where an application's GPU work comes from.
pub fn gpu_breakdowns(row: &Row) -> [Table; 2] {
    let ranges = format!("NVTX ranges of {}", row.identity.id);
    [call_sites(row), split(&ranges, "GPU time", &row.ranges)]
}

pub fn stages(row: &Row) -> Table {
    split(&format!("stages of {}", row.identity.id), "wall time", &row.stages)
}

fn call_sites(row: &Row) -> Table {
    let headings = ["function", "does", "times", "copies", "GPU", "host", "idle after"];
    let mut table = Table::new(&format!("call sites of {}", row.identity.id), &headings);
    let unless_zero = |value: f64| (value > 0.0).then_some(value);
    for site in row.call_sites.iter().take(MAX_LINES) {
        let cells = [
            Cell::text(short_name(&site.place.function)),
            Cell::text(site.kind.to_string()),
            Cell::number(site.count, |count| count.to_string()),
            Cell::size(unless_zero(site.bytes).map(|bytes| Bytes(bytes as u64))),
            Cell::time(unless_zero(site.gpu_ns)),
            Cell::time(site.host_ns),
            Cell::time(unless_zero(site.idle_ns)),
        ];
        table.push(site.place.holder().unwrap_or_default(), cells, Outcome::Fine);
    }
    table.without_empty_columns()
}

/// The last part of a function's path that is not a closure.
fn short_name(function: &str) -> &str {
    function.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(function)
}

/// Lists the longest stages in their order, and sums up the others.
fn split(name: &str, heading: &str, stages: &[Stage]) -> Table {
    let total_ns: f64 = stages.iter().map(|stage| stage.time_ns).sum();
    let mut table = Table::new(name, &[heading, "share"]);
    let mut add = |label: String, time_ns: f64| {
        table.push(
            label,
            [Cell::time(time_ns), Cell::number(time_ns / total_ns, percent)],
            Outcome::Fine,
        );
    };
    let mut order = Vec::from_iter(0..stages.len());
    order.sort_by(|&a, &b| stages[b].time_ns.total_cmp(&stages[a].time_ns));
    let others = order.split_off(MAX_LINES.min(order.len()));
    order.sort_unstable();
    for index in order {
        add(stage_name(&stages[index].name).to_owned(), stages[index].time_ns);
    }
    if !others.is_empty() {
        add(
            format!("{} others", others.len()),
            others.iter().map(|&index| stages[index].time_ns).sum(),
        );
    }
    table
}
