//! Prepares the old revision for cargo, with its own configuration and with the dependencies that
//! the new side has compiled already.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::tree::Revision;
use crate::side::cargo::reuse::Unit;
use crate::side::cargo::{BenchBinary, Project, is_part_of_runtime, variables};

impl Revision {
    /// This revision's version of a project that has just been compiled.
    pub fn project(&mut self, new: &Project) -> Result<Project> {
        self.provide_lock_file(new)?;
        for manifest in local_manifests(new) {
            self.provide_crate(&manifest)?;
        }
        let sources = self.untracked_sources(new);
        let is_code = |file: &&PathBuf| files::extension(file) == "rs";
        for included in sources.iter().filter(|file| !is_code(file)) {
            self.follow(included)?;
        }
        let manifest = self.mirrored(&new.root().join("Cargo.toml"));
        let configs = self.own_configs()?;
        let build_dir = self.variation.build_dir(&self.folder);
        let find = || new.in_other_tree(manifest.clone(), build_dir.clone(), configs.clone());
        let old = find().or_else(|_| {
            // The manifest may have been committed without the bench file that it names.
            for module in sources.iter().filter(is_code) {
                self.follow(module)?;
            }
            find()
        })?;

        let old = old.varied(&self.variation)?;
        old.reuse(new, |unit| self.is_in_repository(unit))?;
        Ok(old)
    }

    /// Compiles the benches of `old`, which is this revision's version of the project `new`.
    pub fn compile(&self, old: &Project, new: &Project) -> Result<Vec<BenchBinary>> {
        let binaries = old.compile()?;
        self.check_sources(old)?;
        new.share_loose_libraries(old, |unit| !self.is_in_repository(unit))?;
        Ok(binaries)
    }

    /// The files in the repository that a project was compiled from, and that git does not track.
    fn untracked_sources(&self, project: &Project) -> Vec<PathBuf> {
        let units = project.units();
        let own_units = units.iter().filter(|unit| self.is_in_repository(unit));
        let mut sources: Vec<PathBuf> = own_units.flat_map(|unit| project.sources(unit)).collect();
        sources.retain(|file| file.starts_with(&self.repository) && !self.is_tracked_now(file));
        sources
    }

    /// Refuses an old side that was compiled from a tracked crate of the user's current tree. A copy
    /// of trtbench's runtime there is none of the user's code.
    fn check_sources(&self, old: &Project) -> Result<()> {
        for manifest in local_manifests(old) {
            let is_runtime = is_part_of_runtime(&files::name(files::folder_of(&manifest)));
            if self.is_tracked_now(&manifest) && !is_runtime {
                bail!(
                    "the old revision depends on `{}` of the current tree", files::folder_of(&manifest).display();
                    "name that crate by a relative `path`"
                );
            }
        }
        Ok(())
    }

    fn is_in_repository(&self, unit: &Unit) -> bool {
        unit.local_manifest.as_ref().is_some_and(|manifest| manifest.starts_with(&self.repository))
    }

    /// Gives the user's `Cargo.lock` to a revision that has none.
    fn provide_lock_file(&mut self, project: &Project) -> Result<()> {
        let lock_file = project.lock_file();
        let copy = self.mirrored(&lock_file);
        if lock_file.exists() && !copy.exists() {
            self.added.record(&lock_file)?;
            // Cargo writes to the lock file, so a link would change the user's.
            files::copy(&lock_file, &copy)?;
        }
        Ok(())
    }

    /// Adds a local crate of the new side to the mirror, if git does not hold that crate.
    fn provide_crate(&mut self, manifest: &Path) -> Result<()> {
        let folder = files::folder_of(manifest);
        if !folder.starts_with(&self.repository) {
            return self.link_outside_crate(folder);
        }
        if !self.is_tracked_now(manifest) {
            self.provide(folder)?;
        } else if !self.mirrored(manifest).exists() {
            // A link may lead to the crate. If the crate is new, the old side does not need it.
            self.follow(manifest)?;
        }
        Ok(())
    }

    /// Links a crate from outside the repository into the mirror. The link is to the crate's topmost
    /// folder that does not contain the repository, so that the crate's workspace comes along.
    fn link_outside_crate(&mut self, folder: &Path) -> Result<()> {
        let top = folder.ancestors().take_while(|above| !self.repository.starts_with(above)).last();
        if let Some(top) = top
            && !self.mirrored(top).exists()
        {
            self.added.record(top)?;
            fs_err::os::unix::fs::symlink(top, self.mirrored(top))?;
        }
        Ok(())
    }

    /// The old side's cargo configuration files, outermost first. Returns `None` if they have the
    /// same effect as the new side's.
    fn own_configs(&mut self) -> Result<Option<Vec<PathBuf>>> {
        let mut configs = Vec::new();
        let mut differs = false;
        for new_config in possible_configs()? {
            let mirrored = self.mirrored(&new_config);
            let old_config = if self.is_tracked_now(&new_config) || mirrored.exists() {
                mirrored
            } else {
                new_config.clone()
            };
            differs |= std::fs::read(&old_config).ok() != std::fs::read(&new_config).ok();
            if old_config.exists() {
                configs.push(old_config);
            }
        }
        // A relative path in `[env]` starts from the place of its configuration file. In the mirror,
        // the same text therefore names another file.
        for variable in variables::read(&configs)?.into_values() {
            if variable.relative && self.original(&variable.value).is_some() {
                self.provide(&variable.value)?;
                differs = true;
            }
        }
        Ok(differs.then_some(configs))
    }
}

/// The manifests of the workspace members and `path` dependencies that a project was compiled from.
fn local_manifests(project: &Project) -> Vec<PathBuf> {
    project.units().iter().filter_map(|unit| unit.local_manifest.clone()).collect()
}

/// Every path at which cargo looks for a configuration file, outermost first, without cargo's home.
fn possible_configs() -> Result<Vec<PathBuf>> {
    let home = variables::cargo_home();
    let mut paths = Vec::new();
    for ancestor in std::env::current_dir()?.ancestors() {
        let folder = ancestor.join(".cargo");
        if Some(&folder) != home.as_ref() {
            paths.push(folder.join("config"));
            paths.push(folder.join("config.toml"));
        }
    }
    paths.reverse();
    Ok(paths)
}
