//! The table of a process's cold start, its memory, and the memory that each call keeps.

use trtbench_protocol::record::Kept;
use trtbench_protocol::units::Bytes;

use super::cell::Cell;
use super::table::Table;
use crate::store::{Indexed, Row, SubjectKind};
use crate::verdict::metric::{FIRST_RESULT, MEMORY, RSS};

pub fn memory(results: &Indexed) -> Table {
    let headings = ["first result", "rss", "GPU memory", "growth, host", "growth, GPU"];
    Table::of_benchmarks("the process", headings, results, line)
}

fn line(row: &Row) -> Option<[Cell; 5]> {
    row.rss_bytes?;
    // The GPU memory of the other kinds is in the table of the host's view.
    let is_app = row.subject == SubjectKind::App;
    let on_gpu = match row.growth.map(|growth| growth.gpu) {
        Some(Some(kept)) => growth(kept),
        Some(None) if row.uses_gpu() => Cell::text("not measured"),
        _ => Cell::default(),
    };
    Some([
        Cell::metric(&FIRST_RESULT, row),
        Cell::metric(&RSS, row),
        if is_app { Cell::metric(&MEMORY, row) } else { Cell::default() },
        row.growth.map(|found| growth(found.host)).unwrap_or_default(),
        on_gpu,
    ])
}

/// Shows a leak, or else the least leak that could have been seen.
fn growth(kept: Kept) -> Cell {
    let text = if kept.is_leak() {
        format!("{}/call", Bytes(kept.bytes as u64))
    } else {
        format!("<{}/call", Bytes(kept.resolution as u64))
    };
    Cell { text, value: Some(kept.bytes) }
}
