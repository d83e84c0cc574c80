//! Each benchmark's median over the commits that it was measured at, kept beside the results.

use std::collections::BTreeMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use super::format::Format;
use super::out_dir::OutDir;
use super::owned::{lock_folder, write};
use super::results::{Environment, Point, Results, Row};

const COMMITS_KEPT: usize = 50;

/// Adds this run to the history, and gives each row the history of its own benchmark.
pub fn extend(results: &mut Results, out_dir: &OutDir) -> Result<()> {
    let environment = &results.environment;
    let Some(git) = &environment.git else { return Ok(()) };
    let _lock = lock_folder(out_dir.path())?;
    let path = out_dir.file("history.json", Format::History);
    let mut series = BTreeMap::<String, Vec<Point>>::new();
    if Format::History.recognises(&path) {
        series = serde_json::from_str(&files::read_text(&path, "the history")?)?;
    }
    for row in &mut results.results {
        let Some(p50_ns) = row.p50() else { continue };
        let points = series.entry(series_key(row, environment)?).or_default();
        points.retain(|point| point.commit != git.short());
        points.push(Point { commit: git.short(), date: environment.date.clone(), p50_ns });
        points.drain(..points.len().saturating_sub(COMMITS_KEPT));
        row.history = if points.len() > 1 { points.clone() } else { Vec::new() };
    }
    if series.is_empty() {
        return Ok(());
    }
    write(&path, Format::History, serde_json::to_vec(&series)?)
}

/// Only times that were taken in the same way, on the same kind of device, share a series.
fn series_key(row: &Row, environment: &Environment) -> Result<String> {
    let device = match &environment.gpu {
        Some(gpu) if row.uses_gpu() => Some(&gpu.name),
        _ => environment.cpu.as_ref(),
    };
    Ok(serde_json::to_string(&(&row.identity, device, row.launch, row.gated, row.conditions))?)
}
