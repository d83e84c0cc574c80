//! Replaces files that belong together, such as a model, its weights and its plan, as one.
//!
//! The new files are written in full beside the old ones first. They are then moved into place in
//! an order in which no old file ever stands beside a new one, even if the process is killed.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use trtbench_graph::onnx::Model;
use trtbench_protocol::cache::Digest;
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
    /// The names that the set takes although it has no new file for them. An old file there is removed.
    reserved: Vec<String>,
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
            reserved: Vec::new(),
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

    /// Takes a name for which the set has no new file, since an old file of that name would pass for
    /// one of the set's.
    pub fn reserve(&mut self, name: &str) {
        self.reserved.push(name.to_owned());
    }

    /// Counts a file of the folder as written by trtbench, unless the ledger knows better.
    pub fn adopt(&mut self, name: &str) {
        let digests = Vec::from_iter(digest(&self.folder.join(name)));
        let entry = Entry { set: self.main.clone(), digests };
        self.ledger.files.entry(name.to_owned()).or_insert(entry);
    }

    /// Fails if the folder has a file of a reserved name that the set must not remove.
    pub fn check_reserved(&self) -> Result<()> {
        self.check_replaceable(self.reserved.iter())
    }

    fn has_name(&self, name: &String) -> bool {
        self.names.contains(name) || self.reserved.contains(name)
    }

    /// Fails if the folder has a file of one of these names that the set must not replace.
    fn check_replaceable<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        let mut unlisted = Vec::new();
        for name in names {
            let path = self.folder.join(name);
            let Ok(found) = path.symlink_metadata() else { continue };
            if self.is_source(&path) {
                bail!(
                    "`{}` is a file of the model itself, and would be replaced", path.display();
                    "name another folder with --out"
                );
            }
            if let Some(owner) = self.other_owner(name) {
                bail!(
                    "`{}` belongs to `{owner}` beside it, and cannot be replaced alone", path.display();
                    "name another place with --out, or move `{owner}` away"
                );
            }
            // An empty file, as `mktemp` makes one, holds nothing to lose.
            let is_empty = found.is_file() && found.len() == 0;
            if !is_empty && !self.is_listed(name) {
                unlisted.push(path);
            }
        }
        let Some(first) = unlisted.first() else { return Ok(()) };
        let cause = if self.ledger.files.contains_key(&files::name(first)) {
            "has changed since trtbench wrote it"
        } else {
            "is not a file that trtbench is known to have written"
        };
        Err(not_ours(&unlisted, &format!("`{}` {cause}", first.display())))
    }

    /// A file outside this set that needs the file `name`: the main file of another set, or a model
    /// that loads its weights from it, such as a copy that the user made.
    fn other_owner(&self, name: &str) -> Option<String> {
        if let Some(Entry { set, .. }) = self.ledger.files.get(name)
            && !self.has_name(set)
            && self.folder.join(set).exists()
        {
            return Some(set.clone());
        }
        let path = self.folder.join(name);
        let loads_it = |other: &&PathBuf| {
            files::extension(other) == "onnx"
                && !self.has_name(&files::name(other))
                && Model::side_files_of(other).contains(&path)
        };
        let others = files::sorted_entries(&self.folder).unwrap_or_default();
        others.iter().find(loads_it).map(|model| files::name(model))
    }

    /// Moves the new files into place, and removes the files that only the old set had.
    pub fn commit(mut self) -> Result<()> {
        let mut changed = Vec::new();
        for name in &self.names {
            let staged = self.staging.path().join(name);
            fs_err::File::open(&staged)?.sync_all()?;
            let content = Digest::of_file(&staged)?;
            if digest(&self.folder.join(name)).as_ref() != Some(&content) {
                changed.push((name.clone(), content));
            }
        }
        self.check_replaceable(changed.iter().map(|(name, _)| name).chain(&self.reserved))?;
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
            self.has_name(&entry.set)
                && self.other_owner(name).is_none()
                && !self.names.contains(name)
                && self.is_listed(name)
                && !self.is_source(&self.folder.join(name))
        };
        self.ledger.files.iter().filter(is_leftover).map(|(name, _)| name.clone()).collect()
    }

    /// Moves the old files aside and the new files into place. If a move fails, all are undone.
    fn swap(&self, replaced: &[&String], leftovers: &[String]) -> Result<()> {
        let aside = tempfile::tempdir_in(self.staging.path())?;
        let mut moves = Vec::new();
        // A single file is replaced by one rename, so that its name is never missing.
        if replaced.len() > 1 || !leftovers.is_empty() {
            for name in replaced.iter().rev().copied().chain(leftovers) {
                let old = self.folder.join(name);
                if old.exists() {
                    moves.push((old, aside.path().join(name)));
                }
            }
        }
        for name in replaced {
            moves.push((self.staging.path().join(name), self.folder.join(name)));
        }
        for (done, (from, to)) in moves.iter().enumerate() {
            if let Err(error) = fs_err::rename(from, to) {
                for (from, to) in moves[..done].iter().rev() {
                    fs_err::rename(to, from)?;
                }
                return Err(error.into());
            }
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
