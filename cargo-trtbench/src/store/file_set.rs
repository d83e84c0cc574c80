//! Replaces files that belong together, such as a model, its weights and its plan, as one.
//!
//! The new files are written in full beside the old ones first. They are then moved into place in
//! an order in which no old file ever stands beside a new one, even if the process is killed.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use trtbench_protocol::cache::{self, Digest};
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;

use super::ledger::{Entry, Ledger};
use super::owned::{lock_folder, not_ours};

const STAGING_PREFIX: &str = ".trtbench-staging-";

/// A set of files that is staged for a folder. Dropping the set leaves the folder unchanged.
pub struct FileSet {
    folder: PathBuf,
    /// The file that the set is named after.
    main: String,
    /// The names of the new files. A file comes after the files that it refers to.
    names: Vec<String>,
    /// The real paths of the files that the set is made from, which must not be replaced.
    sources: Vec<PathBuf>,
    ledger: Ledger,
    staging: TempDir,
    _lock: File,
}

impl FileSet {
    pub fn begin(
        folder: &Path,
        main: &str,
        sources: impl Iterator<Item = PathBuf>,
    ) -> Result<Self> {
        let lock = lock_folder(folder)?;
        // No other run holds the lock, so any staging folder is one that a killed run left.
        for entry in fs_err::read_dir(folder)? {
            let path = entry?.path();
            if files::name(&path).starts_with(STAGING_PREFIX) {
                fs_err::remove_dir_all(path)?;
            }
        }
        Ok(Self {
            folder: folder.to_owned(),
            main: main.to_owned(),
            names: Vec::new(),
            sources: sources.filter_map(|path| path.canonicalize().ok()).collect(),
            ledger: Ledger::read(folder)?,
            staging: tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(folder)?,
            _lock: lock,
        })
    }

    /// Adds a file to the set, and returns the place where the caller must write it.
    pub fn add(&mut self, name: &str) -> PathBuf {
        self.names.push(name.to_owned());
        self.staging.path().join(name)
    }

    pub fn add_copy(&mut self, name: &str, original: &Path) -> Result<()> {
        let mut copy = fs_err::File::create(self.add(name))?;
        std::io::copy(&mut files::open(original, "the file")?, &mut copy)?;
        Ok(())
    }

    /// Fails if the folder has a file `name` that a set with the files `names` must not replace.
    pub fn check_replaceable(&self, name: &str, names: &[String]) -> Result<()> {
        let path = self.folder.join(name);
        if path.symlink_metadata().is_err() {
            return Ok(());
        }
        if self.is_source(&path) {
            bail!(
                "`{}` is a file of the model itself, and would be replaced", path.display();
                "name another folder with --out"
            );
        }
        let entry = self.ledger.files.get(name);
        if let Some(Entry { set, .. }) = entry
            && !names.contains(set)
            && self.folder.join(set).exists()
        {
            bail!(
                "`{}` belongs to `{set}` beside it, and cannot be replaced alone", path.display();
                "name another place with --out"
            );
        }
        // A copy of a file that trtbench made and still has in its cache is safe to replace.
        if self.is_listed(name) || digest(&path).is_some_and(|found| cache::holds_product(&found)) {
            return Ok(());
        }
        let cause = match entry {
            Some(_) => "has changed since trtbench wrote it",
            None => "is not a file that trtbench is known to have written",
        };
        Err(not_ours(&path, cause))
    }

    /// Moves the new files into place, and removes the files that only the old set had.
    pub fn commit(mut self) -> Result<()> {
        let mut changed = Vec::new();
        for name in &self.names {
            let staged = self.staging.path().join(name);
            fs_err::File::open(&staged)?.sync_all()?;
            let content = Digest::of_file(&staged)?;
            if digest(&self.folder.join(name)).as_ref() != Some(&content) {
                self.check_replaceable(name, &self.names)?;
                changed.push((name.clone(), content));
            }
        }
        let leftovers = self.leftovers();
        for (name, content) in &changed {
            let fresh = Entry { set: self.main.clone(), digests: Vec::new() };
            self.ledger.files.entry(name.clone()).or_insert(fresh).digests.push(content.clone());
        }
        self.ledger.save()?;

        let replaced: Vec<&String> = changed.iter().map(|(name, _)| name).collect();
        self.swap(&replaced, &leftovers)
            .context(format_args!("cannot write into `{}`", self.folder.display()))?;

        self.ledger.files.retain(|name, _| self.folder.join(name).exists());
        for (name, entry) in &mut self.ledger.files {
            if self.names.contains(name) {
                entry.set.clone_from(&self.main);
            }
        }
        for (name, content) in changed {
            self.ledger
                .files
                .insert(name, Entry { set: self.main.clone(), digests: vec![content] });
        }
        self.ledger.save()
    }

    /// The files that belong to the sets being replaced, and that have no successor in this set.
    fn leftovers(&self) -> Vec<String> {
        let is_leftover = |(name, entry): &(&String, &Entry)| {
            self.names.contains(&entry.set)
                && !self.names.contains(name)
                && self.is_listed(name)
                && !self.is_source(&self.folder.join(name))
        };
        self.ledger.files.iter().filter(is_leftover).map(|(name, _)| name.clone()).collect()
    }

    /// Removes the old files, except the one that the first rename replaces, and renames the new
    /// files into place.
    fn swap(&self, replaced: &[&String], leftovers: &[String]) -> Result<()> {
        // Freeing a large file is slow. Keeping the old files open delays that until all renames
        // are done.
        let old_files = replaced.iter().copied().chain(leftovers);
        let _open: Vec<_> = old_files.map(|name| File::open(self.folder.join(name))).collect();
        for name in replaced.iter().skip(1).rev().copied().chain(leftovers) {
            let path = self.folder.join(name);
            if path.exists() {
                fs_err::remove_file(path)?;
            }
        }
        for name in replaced {
            fs_err::rename(self.staging.path().join(name), self.folder.join(name))?;
        }
        Ok(())
    }

    /// Whether a file of the folder still has the content that the ledger lists for it.
    fn is_listed(&self, name: &str) -> bool {
        let Some(entry) = self.ledger.files.get(name) else { return false };
        digest(&self.folder.join(name)).is_some_and(|found| entry.digests.contains(&found))
    }

    fn is_source(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.sources.contains(&real))
    }
}

/// The digest of a regular file. A link, a folder or a pipe has no digest, and so never counts as
/// written by trtbench.
fn digest(path: &Path) -> Option<Digest> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    Digest::of_file(path).ok()
}
