//! Puts the modules and data of today's bench into the mirror.

use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::bench_file::{BenchFile, is_rust};
use crate::side::cargo::package_folder;
use crate::side::revision::loan::Loan;
use crate::side::revision::tree::Revision;

impl Revision {
    /// Lends what the bench is compiled from.
    pub(super) fn lend_sources(&mut self, bench: &BenchFile) -> Result<()> {
        for file in &bench.sources {
            if file.starts_with(&self.repository) {
                self.lend(bench, file)?;
            } else {
                self.follow(file)?;
            }
        }
        Ok(())
    }

    /// Lends the tracked data that the bench names. Any other file that was added since stays away,
    /// because the old code might read it too, as it might a new configuration file.
    pub(super) fn lend_named_files(&mut self, bench: &BenchFile) -> Result<()> {
        let named = bench.named_paths();
        let is_named = |file: &&PathBuf| {
            let relative = file.strip_prefix(package_folder(bench.package));
            let relative = relative.or(file.strip_prefix(&self.repository));
            relative.is_ok_and(|relative| named.covers(relative)) && !is_rust(file)
        };
        let wanted: Vec<PathBuf> = self.tracked_now.iter().filter(is_named).cloned().collect();
        for file in wanted {
            if self.lend(bench, &file)? {
                for side_file in Model::side_files_of(&file) {
                    self.lend(bench, &side_file)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the revision today's `file`, if it belongs to the bench, or is data that the revision
    /// has in no version. Returns whether it did.
    pub(super) fn lend(&mut self, bench: &BenchFile, file: &Path) -> Result<bool> {
        let Ok(real) = file.canonicalize() else { return Ok(false) };
        let place = bench.old_place(file);
        let is_absent = self.mirrored(&place).symlink_metadata().is_err();
        if real != file && real.starts_with(&self.repository) {
            // A link must lead to the old version of its target.
            if is_absent {
                symlink(self.mirrored(&bench.old_place(&real)), self.make_room(&place)?)?;
            }
            return Ok(real.is_file() && self.lend(bench, &real)?);
        }
        let loan = Loan::File(file.to_owned());
        let is_lent = bench.owns(file)
            || self.pinned.contains(&loan)
            || (is_absent && bench.may_borrow(file) && !self.may_be_renamed(&place));
        if !is_lent {
            return Ok(false);
        }
        let copy = self.make_room(&place)?;
        if is_rust(file) {
            // Cargo notices another content only by a later time, which a link would not have.
            fs_err::write(copy, fs_err::read(file)?)?;
        } else {
            symlink(file, copy)?;
        }
        if file != bench.root() {
            self.loans.insert(loan);
        }
        Ok(true)
    }

    /// Whether a new file may be the next version of a file that is gone: one of the same name, or
    /// one of the same type in the same folder.
    fn may_be_renamed(&self, new: &Path) -> bool {
        self.checkouts.files.iter().any(|old| {
            let is_alike = old.file_name() == new.file_name()
                || (old.parent() == new.parent() && old.extension() == new.extension());
            is_alike && old.symlink_metadata().is_err()
        })
    }

    /// Clears the mirror's place for a file, and returns it. The next export undoes the change.
    pub(super) fn make_room(&mut self, original: &Path) -> Result<PathBuf> {
        let folder = self.follow(files::folder_of(original))?;
        let is_absent = |above: &&Path| !self.mirrored(above).exists();
        let absent: Vec<&Path> = folder.ancestors().take_while(is_absent).collect();
        let existing = self.mirrored(folder.ancestors().nth(absent.len()).unwrap_or(&folder));
        // Writing through a link to a shared folder would change the user's files.
        if !existing.canonicalize()?.starts_with(&self.mirror.root) {
            bail!("`{}` is not in the repository", original.display());
        }
        for above in absent.into_iter().rev() {
            self.added.record(above)?;
            fs_err::create_dir(self.mirrored(above))?;
        }
        let original = folder.join(original.file_name().unwrap_or_default());
        self.added.record(&original)?;
        let copy = self.mirrored(&original);
        if copy.symlink_metadata().is_ok() {
            fs_err::remove_file(&copy)?;
        }
        Ok(copy)
    }
}
