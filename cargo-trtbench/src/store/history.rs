//! Each benchmark's median over the commits that it was measured at.
//!
//! A cargo project keeps its history in a folder that git ignores, where `cargo clean` spares it. The
//! output folder has a copy, which is what CI carries between runs and all that earlier releases
//! wrote. Each run merges the two, so either is enough.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;

use super::format::Format;
use super::out_dir::OutDir;
use super::owned::{is_same_file, lock_folder, write};
use super::results::{Environment, Point, Results, Row};

/// The folder of a project's history, below its workspace root.
pub const FOLDER: &str = ".trtbench/history";
const FILE: &str = "history.json";
const COMMITS_KEPT: usize = 50;

/// Adds this run to the history, and gives each row the history of its own benchmark. `root` is the
/// workspace root, if there is one. `has_default_features` says that no flag chose the features.
pub fn extend(
    results: &mut Results,
    out_dir: &OutDir,
    root: Option<&Path>,
    has_default_features: bool,
) -> Result<()> {
    if results.environment.git.is_none() || results.results.iter().all(|row| row.p50().is_none()) {
        return Ok(());
    }
    // In a tree that cannot be written to, the output folder still gets its copy.
    let in_project = root.map(ignored_folder).transpose();
    let mut folders = vec![out_dir];
    if let Ok(Some(folder)) = &in_project
        && !is_same_file(folder.path(), out_dir.path())
    {
        folders.insert(0, folder);
    }
    let mut locks = Vec::new();
    let mut history = History::default();
    for folder in &folders {
        locks.push(lock_folder(folder.path())?);
        history.merge(&folder.file(FILE, Format::History))?;
    }
    for row in &mut results.results {
        let points = history.add(row, &results.environment, has_default_features);
        row.history = if points.len() > 1 { points } else { Vec::new() };
    }
    let bytes = serde_json::to_vec(&history.0)?;
    for folder in folders {
        write(&folder.file(FILE, Format::History), Format::History, &bytes)?;
    }
    in_project.context("the history is only in the output folder")?;
    Ok(())
}

/// Makes the project's history folder, which has git ignore all that is in it.
fn ignored_folder(root: &Path) -> Result<OutDir> {
    let folder = root.join(FOLDER);
    let rules = folder.join(".gitignore");
    if rules.symlink_metadata().is_err() {
        files::write(&rules, "*\n")?;
    }
    OutDir::new(Some(&folder), None)
}

/// The points of each series, oldest first. A key is a JSON list that starts with an identity.
#[derive(Default)]
struct History(BTreeMap<String, Vec<Point>>);

impl History {
    /// Adds the points of a file, if it is a history. Of two points for one commit, the later stays.
    fn merge(&mut self, file: &Path) -> Result<()> {
        if !Format::History.recognises(file) {
            return Ok(());
        }
        let stored: BTreeMap<String, Vec<Point>> =
            serde_json::from_str(&files::read_text(file, "the history")?)?;
        for (key, points) in stored {
            merge_points(self.0.entry(key).or_default(), points);
        }
        Ok(())
    }

    /// Adds a row's median to its series, and returns the points to show for the row.
    fn add(
        &mut self,
        row: &Row,
        environment: &Environment,
        has_default_features: bool,
    ) -> Vec<Point> {
        let (Some(p50_ns), Some(git)) = (row.p50(), &environment.git) else { return Vec::new() };
        let key = series_key(row, environment);
        let mut points = self.0.remove(&key).unwrap_or_default();
        // Earlier releases did not record the build. Their series passes to the first run with the
        // default features, which is its likeliest origin. Until then, other runs only show it.
        let key_without_build = key_without_build(row, environment);
        if has_default_features && let Some(earlier) = self.0.remove(&key_without_build) {
            merge_points(&mut points, earlier);
        }
        points.retain(|point| point.commit != git.short());
        points.push(Point { commit: git.short(), date: environment.date.clone(), p50_ns });
        points.drain(..points.len().saturating_sub(COMMITS_KEPT));
        let mut shown = points.clone();
        merge_points(&mut shown, self.0.get(&key_without_build).cloned().unwrap_or_default());
        self.0.insert(key, points);
        shown
    }
}

fn merge_points(points: &mut Vec<Point>, others: Vec<Point>) {
    for other in others {
        match points.iter_mut().find(|point| point.commit == other.commit) {
            Some(point) if point.date < other.date => *point = other,
            Some(_) => {}
            None => points.push(other),
        }
    }
    points.sort_by(|a, b| a.date.cmp(&b.date));
}

/// Only times of one build that were taken in the same way, on the same kind of device, share a
/// series. The compiler and the crates are left out, since the history is to show their effect.
fn series_key(row: &Row, environment: &Environment) -> String {
    let key = key_without_build(row, environment);
    match environment.build_of(row.identity.package.as_deref()) {
        Some(build) => {
            let build = json!([build.features, build.profile, build.settings]);
            format!("{},{build}]", key.strip_suffix(']').unwrap_or(&key))
        }
        None => key,
    }
}

/// The key of a benchmark that cargo did not compile, and every key of earlier releases.
fn key_without_build(row: &Row, environment: &Environment) -> String {
    let device = match &environment.gpu {
        Some(gpu) if row.uses_gpu() => Some(&gpu.name),
        _ => environment.cpu.as_ref(),
    };
    let parts = (&row.identity, device, row.launch, row.gated, row.conditions);
    serde_json::to_string(&parts).expect("a key is plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the releases cc698d2 and 069c4ec both write.
    const RELEASED: &str = r#"{"[{\"id\":\"f/app\",\"package\":\"p\",\"target\":\"t\"},\"cpu\",null,null,null]":
        [{"commit":"a","date":"1","p50_ns":1.0},{"commit":"b","date":"2","p50_ns":2.0}]}"#;

    /// Adds a run to the history of the project at `root`, and gives the commits that it shows.
    fn run(root: &Path, commit: &str, date: &str, features: &[&str], profile: &str) -> String {
        let latency = json!({"min": 1, "mean": 1, "p50": 1, "max": 1});
        let results = json!({"schema_version": 1,
            "environment": {"trtbench": "", "date": date, "cpu": "cpu", "git": {"commit": commit, "dirty": false},
                "builds": {"p": {"features": features, "profile": profile}}},
            "results": [{"id": "f/app", "package": "p", "target": "t", "status": "ok", "latency_ns": latency}]});
        let mut results: Results = serde_json::from_value(results).unwrap();
        let out_dir = OutDir::new(None, Some(&root.join("target"))).unwrap();
        extend(&mut results, &out_dir, Some(root), features.is_empty()).unwrap();
        results.results[0].history.iter().map(|point| point.commit.as_str()).collect()
    }

    #[test]
    fn a_released_history_is_taken_over_whole_and_each_build_has_its_own_series() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        files::write(&root.join("target/trtbench/history.json"), RELEASED).unwrap();
        assert_eq!(run(root, "c", "3", &["fast"], "bench"), "abc");
        std::fs::remove_dir_all(root.join("target")).unwrap();
        assert_eq!(run(root, "d", "4", &[], "bench"), "abd");
        assert_eq!(run(root, "d", "5", &["fast"], "bench"), "cd");
        assert_eq!(run(root, "d", "6", &[], "dev"), "");
        std::fs::remove_dir_all(root.join(".trtbench")).unwrap();
        assert_eq!(run(root, "e", "7", &[], "bench"), "abde");
    }
}
