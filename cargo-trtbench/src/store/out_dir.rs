//! The folder for a run's results, reports and logs. The folder may also hold the user's files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_runtime::client::LOG_PREFIX;

use super::format::Format;
use super::json;
use super::owned::{check_destination, lock_folder, remove_if_ours, write};
use super::results::Results;

/// Where reports go outside a cargo project.
pub const OUT_FOLDER: &str = "trtbench-out";
/// The file that marks a folder as holding trtbench's copy of a git revision.
pub const REVISION_MARKER: &str = ".trtbench-revision";
/// The prefix for the name of an output file, if a file of the user's already has the usual name.
const PREFIX: &str = "trtbench-";
/// How long a log that is not empty is kept, since an error message may have pointed to it.
const LOGS_KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

pub struct OutDir {
    folder: PathBuf,
}

impl OutDir {
    /// Uses the folder that the user named, or else the default folder. `target_dir` is cargo's
    /// target directory, if there is a cargo project. Nothing is created yet.
    pub fn new(named: Option<&Path>, target_dir: Option<&Path>) -> Result<Self> {
        let folder = match (named, target_dir) {
            (Some(named), _) => named.to_owned(),
            (None, Some(target_dir)) => target_dir.join("trtbench"),
            (None, None) => PathBuf::from(OUT_FOLDER),
        };
        Ok(Self { folder: std::path::absolute(folder)? })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The path of the output file `name`, which need not exist yet.
    pub fn file(&self, name: &str, format: Format) -> PathBuf {
        let usual = self.folder.join(name);
        let prefixed = self.folder.join(format!("{PREFIX}{name}"));
        // Once the prefixed name is in use it stays in use, so that no older file is left behind.
        let is_taken = usual.symlink_metadata().is_ok() && !format.recognises(&usual);
        if is_taken || format.recognises(&prefixed) { prefixed } else { usual }
    }

    pub fn results_file(&self) -> PathBuf {
        self.file("results.json", Format::Results)
    }

    pub fn html_file(&self) -> PathBuf {
        self.file("report.html", Format::Html)
    }

    pub fn write_results(&self, results: &Results) -> Result<()> {
        let _lock = lock_folder(&self.folder)?;
        write(&self.results_file(), Format::Results, json::to_bytes(results)?)
    }

    /// Writes a file that not every run has. With no `content`, an earlier run's file is removed.
    pub fn replace(&self, name: &str, format: Format, content: Option<&str>) -> Result<()> {
        let path = self.file(name, format);
        match content {
            Some(content) => write(&path, format, content),
            None => {
                remove_if_ours(&path, format);
                Ok(())
            }
        }
    }

    /// Replaces the previous run's charts with `charts`, each given as a file name and its SVG.
    /// `is_chart_name` recognises the names that a run can give a chart, so that a copy which the
    /// user saved under another name is kept.
    pub fn replace_charts(
        &self,
        charts: &[(&str, &str)],
        is_chart_name: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let charts_dir = Self { folder: self.subfolder("charts") };
        let _lock = lock_folder(&charts_dir.folder)?;
        // Charts are not synced to disk one by one, since there can be thousands and they can be
        // drawn again.
        let staging = tempfile::Builder::new().prefix(".tmp").tempdir_in(&charts_dir.folder)?;
        let mut current = HashSet::new();
        for (name, svg) in charts {
            let path = charts_dir.file(name, Format::Chart);
            check_destination(&path, Format::Chart)?;
            fs_err::write(staging.path().join(name), svg)?;
            fs_err::rename(staging.path().join(name), &path)?;
            current.insert(path);
        }
        for old in files::sorted_entries(&charts_dir.folder)? {
            if !current.contains(&old)
                && is_chart_name(files::name(&old).trim_start_matches(PREFIX))
            {
                remove_if_ours(&old, Format::Chart);
            }
        }
        Ok(())
    }

    /// Creates the folder for the workers' logs, and removes our logs that are empty or old.
    pub fn prepare_logs(&self) -> Result<PathBuf> {
        let logs = self.subfolder("logs");
        fs_err::create_dir_all(&logs)
            .or_help("name a folder that you can write to with --out-dir")?;
        for log in files::sorted_entries(&logs)? {
            if is_our_log(&files::name(&log)) && is_stale(&log) {
                // Another run that shares the folder may have removed the log already.
                let _ = std::fs::remove_file(log);
            }
        }
        Ok(logs)
    }

    fn subfolder(&self, name: &str) -> PathBuf {
        let usual = self.folder.join(name);
        let is_taken = usual.symlink_metadata().is_ok() && !usual.is_dir();
        if is_taken { self.folder.join(format!("{PREFIX}{name}")) } else { usual }
    }
}

/// A log is named `trtbench-LABEL-HASH-SECONDS-PROCESS.log`.
fn is_our_log(name: &str) -> bool {
    let Some(middle) = name.strip_prefix(LOG_PREFIX).and_then(|rest| rest.strip_suffix(".log"))
    else {
        return false;
    };
    let parts: Vec<&str> = middle.split('-').collect();
    let [.., hash, seconds, process] = parts[..] else { return false };
    let is_hash = hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok();
    is_hash
        && seconds.len() >= 10
        && seconds.parse::<u64>().is_ok()
        && process.parse::<u32>().is_ok()
}

fn is_stale(log: &Path) -> bool {
    let Ok(found) = log.symlink_metadata() else { return false };
    let age = found.modified().ok().and_then(|modified| modified.elapsed().ok());
    found.is_file() && (found.len() == 0 || age > Some(LOGS_KEPT_FOR))
}

/// Claims a folder for a copy of a git revision. Any file in the folder may then be replaced.
/// Returns the lock that keeps other runs out of the folder.
pub fn claim_revision_folder(folder: &Path) -> Result<std::fs::File> {
    let lock = lock_folder(folder)?;
    let marker = folder.join(REVISION_MARKER);
    if !marker.exists() {
        if fs_err::read_dir(folder)?.next().is_some() {
            bail!(
                "the folder `{}` holds files that trtbench did not write, so the old revision cannot be laid out in it", folder.display();
                "rename that folder"
            );
        }
        fs_err::write(marker, "")?;
    }
    Ok(lock)
}
