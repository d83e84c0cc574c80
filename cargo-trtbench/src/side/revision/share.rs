//! Gives the old side the files that git does not track, and no others.
//!
//! A path is followed one name at a time, as the old revision sees it. Where the mirror lacks a
//! name that git does not track, it gets a link to the user's file. So no link and no folder can
//! lead the old side to a tracked file of the new one.

use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::{cache, files};

use super::Revision;
use crate::store::{OUT_FOLDER, REVISION_MARKER};

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;
/// A folder with one of these holds build products or packages, and is shared only by its name.
const NOT_DATA: [&str; 3] = [REVISION_MARKER, "CACHEDIR.TAG", "pyvenv.cfg"];

impl Revision {
    /// The old side's path for a file or folder, with all that is in it or belongs to it. It may
    /// not exist. `path` is absolute, and the user's or in the mirror.
    pub fn provide(&mut self, path: &Path) -> Result<PathBuf> {
        let original = match self.original(path) {
            Some(original) => original,
            // The old side made these itself, in a build script or in a bench body.
            None if path.starts_with(&self.folder) => return Ok(path.to_owned()),
            None if cache::holds_tensor(path) => return Ok(path.to_owned()),
            None => path.to_owned(),
        };
        let real = self.follow(&original)?;
        self.fill(&real, &mut HashSet::new())?;
        let named = match original.parent().zip(original.file_name()) {
            Some((folder, name)) => self.follow(folder)?.join(name),
            None => real,
        };
        self.bring_companions(&named)?;
        Ok(self.mirror(&named))
    }

    /// For code that opens files by itself: shares all untracked files that are not hidden.
    pub fn provide_everything(&mut self) {
        // What cannot be had is named by the benchmark that fails for the lack of it.
        let _ = self.fill(&self.repository.clone(), &mut HashSet::new());
    }

    /// The mirror of a folder that paths start from, with nothing in it shared yet.
    pub fn enter(&mut self, folder: &Path) -> Result<PathBuf> {
        let real = self.follow(folder)?;
        Ok(self.mirror(&real))
    }

    /// Makes the tracked links that lead back into the repository stay in the mirror.
    pub(super) fn redirect_links(&mut self) -> Result<()> {
        for link in self.checkouts.links.clone() {
            let Ok(target) = self.mirror(&link).read_link() else { continue };
            let inside = |path: &Path| path.starts_with(&self.repository);
            if inside(&target)
                || target.is_absolute() && target.canonicalize().is_ok_and(|it| inside(&it))
            {
                // A link that leads nowhere matters only to what names it.
                let _ = self.follow(&link);
            }
        }
        Ok(())
    }

    /// Whether git tracks the file in the user's tree that `path` leads to.
    pub(super) fn is_tracked_now(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.tracked_now.contains(&real))
    }

    /// Brings each name of `path` into the mirror. Returns the user's path for where it ends.
    pub(super) fn follow(&mut self, path: &Path) -> Result<PathBuf> {
        self.follow_from(PathBuf::new(), path, &mut 0)
    }

    fn follow_from(&mut self, mut at: PathBuf, path: &Path, links: &mut usize) -> Result<PathBuf> {
        for part in path.components() {
            let Component::Normal(name) = part else {
                match part {
                    Component::ParentDir => drop(at.pop()),
                    Component::RootDir => at = "/".into(),
                    _ => {}
                }
                continue;
            };
            let next = at.join(name);
            self.bring(&next)?;
            at = match self.link_target(&next)? {
                None => next,
                Some(_) if *links == MOST_LINKS => {
                    bail!("`{}` is in a loop of links", next.display(); "remove the link")
                }
                Some(target) => {
                    *links += 1;
                    self.follow_from(at, &target, links)?
                }
            };
        }
        Ok(at)
    }

    /// Where a link of the mirror leads, as the user's path. `None` for anything else, and for
    /// our own links to what is shared.
    fn link_target(&self, original: &Path) -> Result<Option<PathBuf>> {
        let link = self.mirror(original);
        let Ok(target) = link.read_link() else { return Ok(None) };
        if let Some(target) = self.original(&target) {
            return Ok(Some(target));
        }
        if target.is_relative() {
            return Ok(Some(target));
        }
        if !self.checkouts.links.contains(original) {
            return Ok(None);
        }
        fs_err::remove_file(&link)?;
        symlink(self.mirror(&target), &link)?;
        Ok(Some(target))
    }

    /// Adds one name to the mirror, if the user has it and git does not track it.
    fn bring(&mut self, original: &Path) -> Result<()> {
        if let Some(error) = self.checkouts.unavailable.get(original) {
            return Err(error.clone());
        }
        let (copy, folder) = (self.mirror(original), files::folder_of(original));
        if copy.symlink_metadata().is_ok() || !self.mirror(folder).is_dir() {
            return Ok(());
        }
        let Ok(found) = original.symlink_metadata() else { return Ok(()) };
        // A folder of the old revision may be a link in the user's tree.
        let folder = folder.canonicalize()?;
        let real = folder.join(original.file_name().unwrap_or_default());
        if self.tracked_now.contains(&real) {
            return Ok(());
        }
        self.ledger.note(original)?;
        if found.is_dir() {
            return Ok(fs_err::create_dir(copy)?);
        }
        if !found.is_symlink() || real.starts_with(&self.repository) {
            self.shared.insert(real.clone());
        }
        let target =
            if found.is_symlink() { self.mirror(&folder.join(real.read_link()?)) } else { real };
        Ok(symlink(target, copy)?)
    }

    /// Brings all that is in a folder. It goes on past a failure, and returns the first.
    fn fill(&mut self, real: &Path, seen: &mut HashSet<PathBuf>) -> Result<()> {
        let copy = self.mirror(real);
        match copy.symlink_metadata() {
            Ok(found) if found.is_file() => {
                // Of a folder, it fails only the benchmark that names it.
                let fetched = self.checkouts.fetch_if_pointer(real, &copy);
                return if seen.is_empty() { fetched } else { Ok(()) };
            }
            Ok(found) if found.is_dir() && seen.insert(real.to_owned()) => {}
            _ => return Ok(()),
        }
        let listed = [&copy, real].map(|folder| files::sorted_entries(folder).unwrap_or_default());
        let names: BTreeSet<_> = listed.iter().flatten().filter_map(|it| it.file_name()).collect();
        let mut outcome = Ok(());
        for name in names {
            let (entry, is_old) = (real.join(name), copy.join(name).exists());
            let ours = name == OUT_FOLDER
                || self.ours.contains(&entry)
                || NOT_DATA.iter().any(|it| entry.join(it).exists());
            let unused =
                self.checkouts.unavailable.contains_key(&entry) && !entry.join(".git").exists();
            if ours && !is_old || unused {
                continue;
            }
            let followed = self.follow_from(real.to_owned(), name.as_ref(), &mut 0);
            outcome = outcome.and(followed.and_then(|real| self.fill(&real, seen)));
        }
        outcome
    }

    /// Brings the files that a model loads from beside itself.
    fn bring_companions(&mut self, original: &Path) -> Result<()> {
        let model = self.mirror(original);
        let mut parts = match files::extension(original).as_str() {
            "pdmodel" | "json" => vec![model.with_extension("pdiparams")],
            _ => Model::side_files_of(&model),
        };
        for part in &parts {
            let real = self.follow(&self.original(part).unwrap_or_default())?;
            self.fill(&real, &mut HashSet::new())?;
        }
        parts.retain(|part| part.exists());
        parts.push(model);
        // A side file must really lie in its model's folder, which a link from the mirror does not.
        let reals: Vec<PathBuf> = parts.iter().filter_map(|it| it.canonicalize().ok()).collect();
        if reals.iter().any(|real| real.starts_with(&self.folder)) {
            for (part, real) in
                parts.iter().zip(&reals).filter(|it| !it.1.starts_with(&self.folder))
            {
                fs_err::remove_file(part)?;
                fs_err::hard_link(real, part).or_else(|_| fs_err::copy(real, part).map(drop))?;
            }
        }
        Ok(())
    }
}
