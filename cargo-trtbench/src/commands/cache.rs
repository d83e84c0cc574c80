//! `cache`: list the entries, or prune them by age or size.

use std::time::Duration;

use anstyle::Style;
use trtbench_protocol::cache::{self, Listed};
use trtbench_protocol::error::Result;
use trtbench_protocol::units::Bytes;

use crate::cli::{CacheAction, CacheArgs};
use crate::report::{Grid, console};

pub fn run(args: &CacheArgs) -> Result<()> {
    let entries = cache::list()?;
    match args.action {
        None | Some(CacheAction::List) => list(&entries),
        Some(CacheAction::Prune { older_than, max_size }) => prune(&entries, older_than, max_size),
    }
}

/// The time since an entry was last used.
fn age(entry: &Listed) -> Duration {
    entry.last_used.elapsed().unwrap_or_default()
}

fn total_size<'a>(entries: impl IntoIterator<Item = &'a Listed>) -> Bytes {
    Bytes(entries.into_iter().map(|entry| entry.size.0).sum())
}

/// A rough age, such as `3 h ago`.
fn show_age(age: Duration) -> String {
    match age.as_secs() / 60 {
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

fn list(entries: &[Listed]) -> Result<()> {
    let mut grid = Grid::new(["entry", "kind", "key", "size", "last used"]);
    for entry in entries {
        let folder_name = entry.folder.file_name().unwrap_or_default().to_string_lossy();
        let key: String = folder_name.chars().take(8).collect();
        let ago = show_age(age(entry));
        grid.row([&entry.label, &entry.kind, &key, &entry.size.to_string(), &ago], Style::new());
    }
    if !grid.is_empty() {
        console::print(grid);
    }
    console::print(format_args!(
        "{} entries, {} in {}",
        entries.len(),
        total_size(entries),
        cache::root()?.display()
    ));
    Ok(())
}

/// Removes entries, the least recently used first, until none is too old and the rest fit.
fn prune(entries: &[Listed], older_than: Option<Duration>, max_size: Option<Bytes>) -> Result<()> {
    let mut remaining = total_size(entries);
    let mut removed = Vec::new();
    for entry in entries.iter().rev() {
        let is_too_old = older_than.is_some_and(|limit| age(entry) > limit);
        let is_cache_too_large = max_size.is_some_and(|limit| remaining > limit);
        if (is_too_old || is_cache_too_large) && cache::remove(entry)? {
            remaining.0 -= entry.size.0;
            removed.push(entry);
        }
    }
    let count = removed.len();
    let freed = total_size(removed);
    console::status("Removed", format_args!("{count} entries, {freed}; {remaining} remain"));
    Ok(())
}
