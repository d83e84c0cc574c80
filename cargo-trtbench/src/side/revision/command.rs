//! Prepares a revision to run the command of `exec`, so that the command runs the old code.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::FileKind;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_runtime::client::Program;

use super::tree::Revision;
use crate::side::cargo::variables::target_dir_variables;
use crate::side::git;

const INHERITED_SETTINGS: [&str; 4] =
    [".cargo/config.toml", ".cargo/config", "rust-toolchain.toml", "rust-toolchain"];
const BUILD_HELP: &str = "give a command that builds the program, such as `cargo run --release` or `sh -c 'make && ./program'`";

impl Revision {
    /// The same command in this revision's tree. Fails where it would run the user's current code.
    pub fn command(&mut self, command: &Program) -> Result<Program> {
        let here = std::env::current_dir()?;
        self.remove_leftovers()?;
        let folder = self.enter(&here)?;
        if !folder.is_dir() {
            bail!("the old revision lacks the folder `{}`", files::name(&here); "run the command from a folder that both sides have");
        }
        self.provide_everything();
        self.withdraw_shared_programs()?;
        self.copy_shared_files()?;
        self.add_repository()?;
        self.refuse_todays_settings(&here)?;
        for argument in &command.args {
            self.refuse_todays_code(argument, &here)?;
        }
        let path = self.program_path(&command.path, &here)?;
        let mut program = Program { path, folder: Some(folder), ..command.clone() };
        program.overrides.extend(self.mirrored_variables()?);
        program.overrides.extend(self.own_target_dir(&here));
        Ok(program)
    }

    /// Cargo and rustup also read the settings of the folders above the mirror, which may be the user's.
    fn refuse_todays_settings(&self, here: &Path) -> Result<()> {
        for folder in here.ancestors().filter(|folder| self.folder.starts_with(folder)) {
            for file in INHERITED_SETTINGS.map(|name| folder.join(name)) {
                let old = std::fs::read(self.mirrored(&file)).ok();
                // Rustup reads only the nearest file, and cargo merges them all.
                let is_hidden = old.is_some() && files::name(&file).starts_with("rust-toolchain");
                if self.tracked_now.contains(&file)
                    && !is_hidden
                    && std::fs::read(&file).ok() != old
                {
                    bail!(
                        "`{}` has changed, and would also apply to the old side, which is laid out below it", files::near(&file);
                        "pass --out-dir with a folder outside the repository"
                    );
                }
            }
        }
        Ok(())
    }

    /// An untracked executable, object file or static library was probably built from the new code, and so was an
    /// executable script that git ignores. A shared library stays, since it is usually another project's.
    fn withdraw_shared_programs(&mut self) -> Result<()> {
        let list = ["ls-files", "-z", "--others", "--exclude-standard"];
        let listed = git::output(git::command(&self.repository).args(list))?;
        let not_ignored: HashSet<PathBuf> =
            listed.split('\0').map(|name| self.repository.join(name)).collect();
        for file in self.shared.clone() {
            let is_library = files::name(&file).split('.').skip(1).any(|ending| ending == "so");
            let is_generated_script = !not_ignored.contains(&file) && is_own_script(&file);
            let is_built = is_generated_script || (!is_library && is_machine_code(&file));
            if file.starts_with(&self.repository) && is_built {
                fs_err::remove_file(self.mirrored(&file))?;
                self.shared.remove(&file);
            }
        }
        Ok(())
    }

    /// Looks at each word of an argument, since the argument may be a line for a shell or a list of paths.
    fn refuse_todays_code(&self, argument: &OsString, here: &Path) -> Result<()> {
        let text = argument.to_string_lossy();
        let words =
            text.split([' ', '"', '\'', ':', '=', ';', ',', '(', ')', '\n']).chain([&*text]);
        let from_each_mention = text
            .match_indices(&*self.repository.to_string_lossy())
            .map(|(start, _)| start)
            .collect::<Vec<_>>();
        for word in words.chain(from_each_mention.into_iter().map(|start| &text[start..])) {
            let path = Path::new(word);
            // A relative path leaves the mirror only if it leaves the repository.
            let Ok(real) = here.join(path).canonicalize() else { continue };
            if path.is_relative() && real.starts_with(&self.repository) {
                continue;
            }
            if self.holds_tracked_files(&real) {
                bail!(
                    "an argument has an absolute path into the current tree, so the old side would use today's files";
                    "write that path relative to the working directory"
                );
            }
            if self.is_built_today(&real) {
                bail!("`{}` was built from the new code", files::name(path); "{BUILD_HELP}");
            }
        }
        Ok(())
    }

    fn holds_tracked_files(&self, real: &Path) -> bool {
        real.starts_with(&self.repository)
            && self.tracked_now.iter().any(|tracked| tracked.starts_with(real))
    }

    /// Whether a file is a program in the repository or in one of cargo's target folders.
    fn is_built_today(&self, real: &Path) -> bool {
        let is_in_target = real.ancestors().any(|folder| folder.join(".rustc_info.json").exists());
        (is_in_target || real.starts_with(&self.repository))
            && is_machine_code(real)
            && !is_in_python_environment(real)
    }

    /// The variables that name tracked files or folders, as `PYTHONPATH` often does, pointed at the mirror.
    fn mirrored_variables(&self) -> Result<Vec<(OsString, OsString)>> {
        let mut variables = Vec::new();
        for (name, value) in std::env::vars_os().filter(|(name, _)| name != "HOME") {
            let mirror_of = |path: &PathBuf| {
                let real = path
                    .canonicalize()
                    .ok()
                    .filter(|real| path.is_absolute() && self.holds_tracked_files(real))?;
                Some(self.mirrored(&real))
            };
            let paths = Vec::from_iter(std::env::split_paths(&value));
            if paths.iter().any(|path| mirror_of(path).is_some()) {
                let mirrored = paths.into_iter().map(|path| mirror_of(&path).unwrap_or(path));
                variables.push((name, std::env::join_paths(mirrored)?));
            }
        }
        Ok(variables)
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
            if self.is_built_today(&real) {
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
    matches!(kind, Ok(Ok(FileKind::Elf32 | FileKind::Elf64))) || files::extension(file) == "a"
}

/// Whether a file is an executable script, and not one of an installed package.
fn is_own_script(file: &Path) -> bool {
    let is_executable =
        file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o100 != 0);
    let mut start = [0; 2];
    is_executable
        && !file.iter().any(|name| name == "node_modules")
        && std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!"
}

fn is_in_python_environment(file: &Path) -> bool {
    let is_environment =
        |folder: &Path| folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists();
    file.ancestors().any(is_environment)
}
