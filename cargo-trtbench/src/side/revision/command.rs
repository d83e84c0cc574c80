//! Prepares a revision to run the command of `exec`, so that the command runs the old code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use object::FileKind;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_runtime::client::Program;

use super::tree::Revision;
use crate::side::cargo::variables::target_dir_variables;

const BUILD_HELP: &str = "give a command that builds the program, such as `cargo run --release` or `sh -c 'make && ./program'`";

impl Revision {
    /// The same command in this revision's tree. Fails where it would run the user's current code.
    pub fn command(&mut self, command: &Program) -> Result<Program> {
        let here = std::env::current_dir()?;
        let folder = self.enter(&here)?;
        if !folder.is_dir() {
            bail!("the old revision lacks the folder `{}`", files::name(&here); "run the command from a folder that both sides have");
        }
        self.provide_everything();
        self.withdraw_shared_programs()?;
        for argument in &command.args {
            self.refuse_absolute_path(argument)?;
        }
        let path = self.program_path(&command.path, &here)?;
        let mut program = Program { path, folder: Some(folder), ..command.clone() };
        program.overrides.extend(self.own_target_dir(&here));
        Ok(program)
    }

    /// An untracked executable or object file was probably built from the new code. A shared library
    /// stays, since it is usually another project's.
    fn withdraw_shared_programs(&mut self) -> Result<()> {
        for file in self.shared.clone() {
            let is_library = files::name(&file).contains(".so");
            if file.starts_with(&self.repository) && !is_library && is_machine_code(&file) {
                fs_err::remove_file(self.mirrored(&file))?;
                self.shared.remove(&file);
            }
        }
        Ok(())
    }

    fn refuse_absolute_path(&self, argument: &OsString) -> Result<()> {
        let text = argument.to_string_lossy();
        let repository = self.repository.to_string_lossy();
        let Some(start) = text.find(&*repository) else { return Ok(()) };
        let rest = &text[start + repository.len()..];
        let paths = [rest, rest.split([' ', '"', '\'']).next().unwrap_or(rest)];
        let holds_code = |rest: &str| {
            let path = PathBuf::from(format!("{repository}{rest}"));
            let path = path.canonicalize().unwrap_or(path);
            self.tracked_now.iter().any(|tracked| tracked.starts_with(&path))
                || (path.starts_with(&self.repository)
                    && is_machine_code(&path)
                    && !is_in_python_environment(&path))
        };
        if paths.into_iter().any(holds_code) {
            bail!(
                "an argument has an absolute path into the current tree, so the old side would use today's files";
                "write that path relative to the working directory"
            );
        }
        Ok(())
    }

    /// Where the old side finds the program itself.
    fn program_path(&self, path: &Path, here: &Path) -> Result<PathBuf> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let found = if path.components().count() > 1 {
            Some(files::normalized(&here.join(path))?)
        } else {
            let mut places =
                std::env::split_paths(&search_path).map(|folder| here.join(folder).join(path));
            places.find(|place| place.is_file())
        };
        let Some(found) = found else { return Ok(path.to_owned()) };
        let real = found.canonicalize().unwrap_or_else(|_| found.clone());
        if is_in_python_environment(&found) || !real.starts_with(&self.repository) {
            if real.ancestors().any(|folder| folder.join(".rustc_info.json").exists()) {
                bail!("`{}` was built from the new code", files::name(path); "{BUILD_HELP}");
            }
            return Ok(found);
        }
        let own = self.mirrored(if found.starts_with(&self.repository) { &found } else { &real });
        if !own.exists() {
            bail!("the old revision has no `{}`, or git does not track it", files::near(&found); "{BUILD_HELP}");
        }
        Ok(own)
    }

    /// If both sides compiled into one folder, cargo would take one side's program for the other's.
    fn own_target_dir(&self, here: &Path) -> Vec<(OsString, OsString)> {
        let manifests = here.ancestors().map(|folder| self.mirrored(folder));
        let root = manifests.filter(|folder| folder.join("Cargo.toml").is_file()).last();
        let target_dir = root.unwrap_or_else(|| self.mirrored(here)).join("target");
        target_dir_variables(&target_dir)
    }
}

fn is_machine_code(file: &Path) -> bool {
    let kind = std::fs::File::open(file).map(|file| FileKind::parse(&object::ReadCache::new(file)));
    matches!(kind, Ok(Ok(FileKind::Elf32 | FileKind::Elf64)))
}

fn is_in_python_environment(file: &Path) -> bool {
    let is_environment =
        |folder: &Path| folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists();
    file.ancestors().any(is_environment)
}
