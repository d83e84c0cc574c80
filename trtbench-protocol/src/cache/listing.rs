//! Lists and removes cache entries, for `cargo trtbench cache`.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::entry::{MANIFEST, Manifest, lock_path, open_lock, remove_folder};
use super::location::root;
use crate::error::Result;
use crate::files;
use crate::units::Bytes;

const DIGEST_DIGITS: usize = 32;

/// An entry as `cargo trtbench cache` shows it.
pub struct Listed {
    pub kind: String,
    pub label: String,
    pub folder: PathBuf,
    pub size: Bytes,
    pub last_used: SystemTime,
}

/// Lists every entry, the most recently used first. Entries that a killed run left unfinished are
/// included.
pub fn list() -> Result<Vec<Listed>> {
    let root = root()?;
    if !root.is_dir() {
        return Ok(Vec::new());
    }
    let mut entries = Vec::new();
    for kind_folder in files::sorted_entries(&root)? {
        if !kind_folder.is_dir() {
            continue;
        }
        for folder in files::sorted_entries(&kind_folder)? {
            if is_entry(&folder) {
                entries.push(describe(files::name(&kind_folder), folder));
            }
        }
    }
    entries.sort_by_key(|entry| Reverse(entry.last_used));
    Ok(entries)
}

/// The root may hold other folders too. An entry is named by a digest, and has a lock file.
fn is_entry(folder: &Path) -> bool {
    let stem = folder.file_stem().unwrap_or_default().to_string_lossy();
    let is_digest = stem.len() == DIGEST_DIGITS && stem.chars().all(|c| c.is_ascii_hexdigit());
    is_digest && folder.is_dir() && lock_path(folder).is_file()
}

fn describe(kind: String, folder: PathBuf) -> Listed {
    let label = match Manifest::read(&folder) {
        Some(manifest) => manifest.label,
        None => "(unfinished)".to_owned(),
    };
    let size = size_of_files(&folder);
    let last_used = last_use(&folder).unwrap_or_else(|_| SystemTime::now());
    Listed { kind, label, folder, size, last_used }
}

fn size_of_files(folder: &Path) -> Bytes {
    let files = files::files_below(folder).unwrap_or_default();
    let metadata = files.iter().filter_map(|file| file.symlink_metadata().ok());
    Bytes(metadata.map(|metadata| metadata.len()).sum())
}

/// When an entry was last used. An unfinished entry has no manifest, so its folder's time is taken.
fn last_use(folder: &Path) -> std::io::Result<SystemTime> {
    let metadata = folder.join(MANIFEST).metadata().or_else(|_| folder.metadata())?;
    metadata.modified()
}

/// Removes an entry and returns true, or returns false if another process is creating the entry.
pub fn remove(entry: &Listed) -> Result<bool> {
    let lock = open_lock(&entry.folder)?;
    if lock.try_lock().is_err() {
        return Ok(false);
    }
    remove_folder(&entry.folder)?;
    Ok(true)
}
