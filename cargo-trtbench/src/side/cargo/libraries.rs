//! Finds the shared libraries that build scripts leave in the target folder.
//!
//! A script leaves them in its `OUT_DIR`, or beside the binaries, as `ort`'s `copy-dylibs` does.
//! Cargo knows nothing of the second kind, the *loose* libraries.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use memchr::memmem;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use trtbench_runtime::client::Program;

use super::project::Project;
use super::reuse::{FINGERPRINTS, Unit, hash_in_name};

/// The `engine` of `libengine.so.1`, or `None` for a file that is no shared library.
fn library_stem(file: &Path) -> Option<&str> {
    let (name, version) = file.file_name()?.to_str()?.rsplit_once(".so")?;
    let is_version = version.chars().all(|c| c == '.' || c.is_ascii_digit());
    is_version.then(|| name.strip_prefix("lib").unwrap_or(name))
}

fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|file| library_stem(file).is_some()).collect()
}

/// The loose libraries of a profile's folder, such as `target/release`. A library that cargo made
/// itself has a dep-info file.
fn loose_libraries(profile: &Path) -> Vec<PathBuf> {
    let deps = profile.join("deps");
    let mut libraries = [libraries_in(&deps), libraries_in(profile)].concat();
    libraries.retain(|file| {
        let stem = library_stem(file).unwrap_or_default();
        !deps.join(format!("{stem}.d")).exists()
    });
    libraries
}

/// The `OUT_DIR` of a unit that is a build script's run.
fn out_dir(unit: &Unit) -> Option<&Path> {
    unit.product.ends_with("out").then_some(unit.product.as_path())
}

impl Project {
    /// The folders such as `target/release` that this project was compiled into.
    fn profile_folders(&self) -> BTreeSet<PathBuf> {
        let units = self.units();
        let profiles = units.iter().filter_map(|unit| out_dir(unit)?.ancestors().nth(3));
        profiles.filter(|folder| folder.starts_with(self.build_dir())).map(Path::to_owned).collect()
    }

    /// The libraries of the target folder that `programs` need, each by the name that loads it.
    ///
    /// Those are all loose libraries, and any other whose name stands in a program or in a needed
    /// library. A name stands there for the linker, or for a call of `dlopen`.
    pub fn needed_libraries(&self, programs: &[&Program]) -> Result<BTreeMap<String, PathBuf>> {
        let mut found = Vec::new();
        for folder in programs.iter().flat_map(|program| &program.library_folders) {
            found.extend(libraries_in(folder));
        }
        found.retain(|file| hash_in_name(file).is_none());
        for folder in self.units().iter().filter_map(out_dir) {
            found.extend(files::files_below(folder).unwrap_or_default());
        }
        // Of two libraries with one name, the loader takes the first on its path.
        let mut candidates = BTreeMap::new();
        for file in found.into_iter().filter(|file| library_stem(file).is_some() && file.is_file())
        {
            candidates.entry(files::name(&file)).or_insert(file);
        }

        let mut needed = BTreeMap::new();
        for file in self.profile_folders().iter().flat_map(|profile| loose_libraries(profile)) {
            needed.extend(candidates.remove_entry(&files::name(&file)));
        }
        let binaries = programs.iter().map(|program| &program.path);
        let mut unread: Vec<PathBuf> = binaries.chain(needed.values()).cloned().collect();
        while !candidates.is_empty()
            && let Some(file) = unread.pop()
        {
            let bytes = fs_err::read(file)?;
            let is_named =
                |name: &String, _: &mut PathBuf| memmem::find(&bytes, name.as_bytes()).is_some();
            for (name, library) in candidates.extract_if(.., is_named) {
                unread.push(library.clone());
                needed.insert(name, library);
            }
        }
        Ok(needed)
    }

    /// Removes the loose libraries that another revision left in `old`'s build directory, and makes
    /// cargo run the build scripts there again. Call this before the dependencies are copied.
    pub fn clear_loose_libraries(&self, old: &Self) -> Result<()> {
        for profile in self.profile_folders() {
            let profile = old.build_dir().join(profile.strip_prefix(self.build_dir())?);
            let libraries = loose_libraries(&profile);
            if libraries.is_empty() {
                continue;
            }
            for run in files::sorted_entries(&profile.join("build")).unwrap_or_default() {
                let fingerprint = profile.join(FINGERPRINTS).join(files::name(&run));
                if run.join("output").exists() && fingerprint.exists() {
                    fs_err::remove_dir_all(fingerprint)?;
                }
            }
            for library in libraries {
                fs_err::remove_file(library)?;
            }
        }
        Ok(())
    }

    /// Gives `old` the loose libraries of the build scripts whose runs it took over from this
    /// project, and so did not repeat. A script counts as a library's maker if its output names it.
    pub fn share_loose_libraries(
        &self,
        old: &Self,
        is_reused: impl Fn(&Unit) -> bool,
    ) -> Result<()> {
        let run_of = |unit: &Unit| Some(out_dir(unit)?.parent()?.to_owned());
        let old_runs: HashSet<String> =
            old.units().iter().filter_map(run_of).map(|run| files::name(&run)).collect();
        let mut outputs = String::new();
        for run in self.units().iter().filter(|unit| is_reused(unit)).filter_map(run_of) {
            if old_runs.contains(&files::name(&run)) {
                outputs += &std::fs::read_to_string(run.join("output")).unwrap_or_default();
            }
        }
        for library in self.profile_folders().iter().flat_map(|profile| loose_libraries(profile)) {
            let copy = old.build_dir().join(library.strip_prefix(self.build_dir())?);
            let as_linked = format!("={}\n", library_stem(&library).unwrap_or_default());
            let is_named = outputs.contains(&as_linked) || outputs.contains(&files::name(&library));
            if is_named && copy.symlink_metadata().is_err() {
                fs_err::os::unix::fs::symlink(&library, copy)?;
            }
        }
        Ok(())
    }
}
