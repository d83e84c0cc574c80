//! Gives the old side the files that git does not track, and no others.
//!
//! A path is followed one name at a time, as the old revision sees it. Where the mirror lacks a
//! name that git does not track, the mirror gets a link to the user's file. So no link and no
//! folder can lead the old side to a tracked file of the new side.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::{cache, files};

use super::tree::Revision;
use crate::store::{OUT_FOLDER, REVISION_MARKER, history};

/// The number of links that Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Files that mark a folder of build products or packages. Such a folder is shared only when a
/// benchmark names it.
const GENERATED_FOLDER_MARKERS: [&str; 6] = [
    REVISION_MARKER,
    ".rustc_info.json",
    "pyvenv.cfg",
    "conda-meta",
    "CMakeCache.txt",
    "meson-private",
];

/// The hidden folders of version control, of cargo and of trtbench. Cargo reads an untracked
/// configuration where it is.
const TOOL_FOLDERS: [&str; 6] = [".git", ".hg", ".jj", ".svn", ".cargo", ".trtbench"];

impl Revision {
    /// Makes a file or folder available to the old side, with its contents and side files, and
    /// returns the old side's path for it. The returned path may not exist. `path` is absolute, and
    /// is either in the user's tree or in the mirror.
    pub fn provide(&mut self, path: &Path) -> Result<PathBuf> {
        let original = match self.original(path) {
            Some(original) => original,
            // The old side made such a file itself, in a build script or in a bench body.
            None if path.starts_with(&self.folder) || cache::holds_tensor(path) => {
                return Ok(path.to_owned());
            }
            None => path.to_owned(),
        };
        let real = self.follow(&original)?;
        self.add_contents(&real)?;
        // The last name is kept even if it is a link, since side files are looked for beside it.
        let named = match (original.parent(), original.file_name()) {
            (Some(folder), Some(name)) => self.follow(folder)?.join(name),
            _ => real,
        };
        self.add_side_files(&named)?;
        Ok(self.mirrored(&named))
    }

    /// Shares all untracked files, for code that opens files by itself.
    pub fn provide_everything(&mut self) {
        let repository = self.repository.clone();
        // A file that cannot be shared is reported later, by the benchmark that needs it.
        self.add_contents(&repository).ok();
    }

    /// Returns the mirror of a folder that paths start from, without sharing the folder's contents.
    pub fn enter(&mut self, folder: &Path) -> Result<PathBuf> {
        let real = self.follow(folder)?;
        Ok(self.mirrored(&real))
    }

    /// Makes the tracked links that lead back into the user's repository stay in the mirror.
    pub(super) fn redirect_links(&mut self) {
        for link in self.checkouts.links.clone() {
            let Ok(target) = self.mirrored(&link).read_link() else { continue };
            if self.leads_into_repository(&target) {
                // A broken link matters only to a benchmark that names it.
                self.follow(&link).ok();
            }
        }
    }

    fn leads_into_repository(&self, target: &Path) -> bool {
        if target.starts_with(&self.repository) {
            return true;
        }
        target.is_absolute()
            && target.canonicalize().is_ok_and(|real| real.starts_with(&self.repository))
    }

    /// Adds each name of `path` to the mirror, following links as the old revision sees them.
    /// Returns where the path ends, as a path in the user's tree.
    pub(super) fn follow(&mut self, path: &Path) -> Result<PathBuf> {
        self.follow_from(PathBuf::new(), path, &mut 0)
    }

    /// Follows `path` from the folder `current`. `link_count` counts the links followed so far.
    fn follow_from(
        &mut self,
        mut current: PathBuf,
        path: &Path,
        link_count: &mut usize,
    ) -> Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::RootDir => current = PathBuf::from("/"),
                Component::ParentDir => {
                    current.pop();
                }
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    let next = current.join(name);
                    self.add_if_untracked(&next)?;
                    let Some(target) = self.link_target(&next)? else {
                        current = next;
                        continue;
                    };
                    if *link_count == MAX_LINKS {
                        bail!("`{}` is in a loop of links", next.display(); "remove the link");
                    }
                    *link_count += 1;
                    current = self.follow_from(current, &target, link_count)?;
                }
            }
        }
        Ok(current)
    }

    /// Where a link of the mirror leads, as a path in the user's tree. A tracked link with an
    /// absolute target is first redirected into the mirror. Returns `None` for anything that is not
    /// a link, and for trtbench's own links to shared files.
    fn link_target(&self, original: &Path) -> Result<Option<PathBuf>> {
        let link = self.mirrored(original);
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
        symlink(self.mirrored(&target), &link)?;
        Ok(Some(target))
    }

    /// Adds one name to the mirror, if the user's tree has it and git does not track it. A folder is
    /// added empty, and anything else as a link.
    fn add_if_untracked(&mut self, original: &Path) -> Result<()> {
        if let Some(error) = self.checkouts.unavailable.get(original) {
            return Err(error.clone());
        }
        let copy = self.mirrored(original);
        let folder = files::folder_of(original);
        if copy.symlink_metadata().is_ok() || !self.mirrored(folder).is_dir() {
            return Ok(());
        }
        let Ok(metadata) = original.symlink_metadata() else { return Ok(()) };
        // A folder of the old revision may be a link in the user's tree.
        let real_folder = folder.canonicalize()?;
        let real = real_folder.join(original.file_name().unwrap_or_default());
        if self.tracked_now.contains(&real) {
            return Ok(());
        }

        self.added.record(original)?;
        if metadata.is_dir() {
            fs_err::create_dir(copy)?;
        } else if metadata.is_symlink() {
            if real.starts_with(&self.repository) {
                self.shared.insert(real.clone());
            }
            let target = real_folder.join(real.read_link()?);
            symlink(self.mirrored(&target), copy)?;
        } else {
            self.shared.insert(real.clone());
            symlink(real, copy)?;
        }
        Ok(())
    }

    /// Adds everything below a folder to the mirror, or fetches a file's content from Git LFS.
    fn add_contents(&mut self, real: &Path) -> Result<()> {
        self.add_unvisited_contents(real, &mut HashSet::new())
    }

    /// Does the work of [`Self::add_contents`], and skips the folders in `visited`. After a failure
    /// the other entries are still added, and the first error is returned.
    fn add_unvisited_contents(
        &mut self,
        real: &Path,
        visited: &mut HashSet<PathBuf>,
    ) -> Result<()> {
        let copy = self.mirrored(real);
        let Ok(metadata) = copy.symlink_metadata() else { return Ok(()) };
        if metadata.is_file() {
            let fetched = self.checkouts.fetch_if_pointer(real, &copy);
            // A pointer that is found inside a folder fails only a benchmark that names that file.
            let is_named_directly = visited.is_empty();
            return if is_named_directly { fetched } else { Ok(()) };
        }
        if !metadata.is_dir() || visited.contains(real) {
            return Ok(());
        }
        visited.insert(real.to_owned());

        let mut first_error = None;
        for name in names_in_either(&copy, real) {
            if self.should_skip(&real.join(&name)) {
                continue;
            }
            let added = self
                .follow_from(real.to_owned(), Path::new(&name), &mut 0)
                .and_then(|entry| self.add_unvisited_contents(&entry, visited));
            if let Err(error) = added {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Whether an entry is left out when the folder that holds it is shared.
    fn should_skip(&self, entry: &Path) -> bool {
        let is_generated = entry.ends_with(OUT_FOLDER)
            || entry.ends_with(history::FOLDER)
            || TOOL_FOLDERS.iter().any(|name| entry.ends_with(name))
            || self.is_cache_without_models(entry)
            || self.own_folders.iter().any(|folder| folder == entry)
            || GENERATED_FOLDER_MARKERS.iter().any(|marker| entry.join(marker).exists());
        let is_in_revision = self.mirrored(entry).exists();
        let is_unused_submodule =
            self.checkouts.unavailable.contains_key(entry) && !entry.join(".git").exists();
        (is_generated && !is_in_revision) || is_unused_submodule
    }

    /// Whether a folder is tagged as a cache, and is neither in a `.cache` nor a cache of the Hugging
    /// Face hub. Those two are where libraries keep their models.
    fn is_cache_without_models(&self, folder: &Path) -> bool {
        if !folder.join("CACHEDIR.TAG").exists() {
            return false;
        }
        let inside = folder.strip_prefix(&self.repository).unwrap_or(folder);
        let entries = files::sorted_entries(folder).unwrap_or_default();
        !inside.iter().any(|name| name == ".cache")
            && !entries.iter().any(|entry| files::name(entry).starts_with("models--"))
    }

    /// Adds the files that a model loads from beside itself.
    fn add_side_files(&mut self, original: &Path) -> Result<()> {
        let model = self.mirrored(original);
        let mut parts = match files::extension(original).as_str() {
            "pdmodel" | "json" => vec![model.with_extension("pdiparams")],
            _ => Model::side_files_of(&model),
        };
        for part in &parts {
            let real = self.follow(&self.original(part).unwrap_or_default())?;
            self.add_contents(&real)?;
        }
        parts.push(model);
        self.gather_in_mirror(&parts)
    }

    /// Puts all files of a model into the mirror, if some are there and others are links out of it.
    /// A side file must really lie in its model's folder, so a symbolic link is not enough.
    fn gather_in_mirror(&self, parts: &[PathBuf]) -> Result<()> {
        let mut has_part_inside = false;
        let mut links_to_outside = Vec::new();
        for part in parts {
            let Ok(real) = part.canonicalize() else { continue };
            if real.starts_with(&self.folder) {
                has_part_inside = true;
            } else {
                links_to_outside.push((part, real));
            }
        }
        if !has_part_inside {
            return Ok(());
        }
        for (link, real) in links_to_outside {
            fs_err::remove_file(link)?;
            if fs_err::hard_link(&real, link).is_err() {
                fs_err::copy(&real, link)?;
            }
        }
        Ok(())
    }
}

/// The names of the entries of two folders.
fn names_in_either(first: &Path, second: &Path) -> BTreeSet<OsString> {
    let mut names = BTreeSet::new();
    for folder in [first, second] {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        names.extend(entries.map(|entry| entry.file_name()));
    }
    names
}
