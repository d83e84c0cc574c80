//! Compiles the benches of the old revision, with its own settings and the new side's dependencies.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::Revision;
use crate::side::cargo::Project;
use crate::side::{reuse, variables};

impl Revision {
    /// The old revision of a project that has just been compiled.
    pub fn project(&mut self, new: &Project) -> Result<Project> {
        self.complete(new)?;
        let manifest = self.mirror(&new.root().join("Cargo.toml"));
        let old = new.elsewhere(manifest, self.folder.join("build"), self.own_configs()?)?;
        let units = new.units();
        let same_on_both_sides = units
            .iter()
            .filter(|unit| unit.local.as_ref().is_none_or(|it| !it.starts_with(&self.repository)));
        reuse::copy(same_on_both_sides, new.build_dir(), old.build_dir())?;
        Ok(old)
    }

    /// Refuses an old side that was compiled from a tracked crate of the new one.
    pub fn check_sources(&self, old: &Project) -> Result<()> {
        let units = old.units();
        match units.iter().flat_map(|unit| &unit.local).find(|it| self.is_tracked_now(it)) {
            Some(manifest) => bail!(
                "it depends on `{}` of the current tree", files::folder_of(manifest).display();
                "name that crate by a relative `path`"
            ),
            None => Ok(()),
        }
    }

    /// Adds what the old revision needs to compile and git does not hold.
    fn complete(&mut self, project: &Project) -> Result<()> {
        let lock = project.root().join("Cargo.lock");
        // Cargo writes to it, so it cannot be a link.
        if lock.exists() && !self.mirror(&lock).exists() {
            self.ledger.note(&lock)?;
            files::copy(&lock, &self.mirror(&lock))?;
        }
        for manifest in project.units().iter().flat_map(|unit| &unit.local) {
            let folder = files::folder_of(manifest);
            if folder.starts_with(&self.repository) {
                if !self.is_tracked_now(manifest) {
                    self.provide(folder)?;
                } else if !self.mirror(manifest).exists() {
                    // A link may lead to it. If it is new, the old side does not need it.
                    self.follow(manifest)?;
                }
                continue;
            }
            // Its topmost folder that is not above the repository too, so that its workspace comes along.
            let top = folder.ancestors().take_while(|it| !self.repository.starts_with(it)).last();
            if let Some(top) = top.filter(|top| !self.mirror(top).exists()) {
                self.ledger.note(top)?;
                fs_err::os::unix::fs::symlink(top, self.mirror(top))?;
            }
        }
        Ok(())
    }

    /// The old side's cargo configuration files, outermost first, if they are not the new side's.
    fn own_configs(&mut self) -> Result<Option<Vec<PathBuf>>> {
        let home = variables::cargo_home();
        let (here, mut configs, mut differ) = (std::env::current_dir()?, Vec::new(), false);
        let folders =
            here.ancestors().map(|it| it.join(".cargo")).filter(|it| Some(it) != home.as_ref());
        for config in folders.flat_map(|folder| ["config", "config.toml"].map(|it| folder.join(it)))
        {
            let is_new = config.exists() && self.is_tracked_now(&config);
            let old = self.mirror(&config);
            let old = if is_new || old.exists() { old } else { config.clone() };
            let read = |path: &Path| std::fs::read(path).ok();
            differ |= read(&old) != read(&config);
            configs.extend(old.exists().then_some(old));
        }
        configs.reverse();
        // A path in `[env]` starts from its file's folder, so the same text names another file there.
        for variable in variables::read(&configs)?.into_values().filter(|it| it.relative) {
            if self.original(&variable.value).is_some() {
                self.provide(&variable.value)?;
                differ = true;
            }
        }
        Ok(differ.then_some(configs))
    }
}
