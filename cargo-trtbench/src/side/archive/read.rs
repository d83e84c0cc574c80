//! Finds the bench binaries and the data files of an unpacked archive.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Context, Result, bail, quoted};

use super::manifest::{BINARY_FOLDER, Manifest, PackedTarget, binary_member, data_member};
use super::supplied::{Copies, content_digest};
use super::unpack::unpack_once;
use crate::side::cargo::variables::Variables;
use crate::side::cargo::{self, BenchBinary, CargoOptions, ManifestLimit};
use crate::store::{Git, LeftOut};

/// An archive, unpacked into the cache.
pub struct Archive {
    manifest: Manifest,
    /// The archive's folder in the cache.
    root: PathBuf,
    /// The folder that `--data-dir` names.
    data_dir: Option<PathBuf>,
    /// The files that the archive's benchmarks have taken from this machine.
    pub supplied: BTreeSet<PathBuf>,
}

impl Archive {
    pub fn open(path: &Path, data_dir: Option<&Path>) -> Result<Self> {
        let (manifest, root) = unpack_once(path)
            .context(format_args!("cannot use the archive `{}`", path.display()))
            .or_help("make it again with `cargo trtbench archive`")?;
        let data_dir = data_dir.map(Path::to_owned);
        Ok(Self { manifest, root, data_dir, supplied: BTreeSet::new() })
    }

    pub fn git(&self) -> Option<Git> {
        self.manifest.git.clone()
    }

    /// The selected bench targets that were not packed, because their features were off.
    pub fn left_out(&self, options: &CargoOptions) -> Vec<LeftOut> {
        let mut targets = self.manifest.left_out.clone();
        targets.retain(|target| selects(options, &target.package, &target.target));
        targets
    }

    /// The bench binaries that cargo's `--package` and `--bench` select.
    pub fn binaries(&self, options: &CargoOptions) -> Result<Vec<BenchBinary>> {
        let targets = &self.manifest.targets;
        let left_out = targets.iter().filter(|target| !is_selected(target, options));
        let incomplete_tables: Vec<_> = left_out.flat_map(|target| &target.limit_tables).collect();
        let variables = self.variables()?;

        let mut binaries = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            if !is_selected(target, options) {
                continue;
            }
            let folder = self.unpacked_path(&target.folder)?;
            fs_err::create_dir_all(&folder)?;
            let path = self.root.join(binary_member(index));
            let libraries = vec![self.root.join(BINARY_FOLDER)];
            binaries.push(BenchBinary {
                package: target.package.clone(),
                name: target.name.clone(),
                build: target.build.clone().map(Into::into),
                program: cargo::program(path, &folder, &variables, libraries)?,
                is_worker: !target.is_plain,
                runs_criterion: target.runs_criterion,
                limits: limits(target, &incomplete_tables),
            });
        }
        if options.criterion && !binaries.iter().any(|binary| binary.runs_criterion) {
            bail!("the archive has no criterion benchmarks"; "make it with `cargo trtbench archive --criterion`");
        }
        if binaries.is_empty() {
            let names = quoted(targets.iter().map(|target| &target.name));
            bail!("the archive has no such bench target"; "choose one of {names}");
        }
        Ok(binaries)
    }

    /// The file to use for a path that a bench file of `package` names: the packed copy, or one that
    /// this machine supplies. `other` is the archive that this one is compared with.
    pub fn locate(&mut self, package: &str, path: &Path, other: Option<&Self>) -> Result<PathBuf> {
        let folder = self.package_folder(package).map(Path::to_owned).unwrap_or_default();
        let relative = path.strip_prefix(&folder).unwrap_or(path);
        let data_dir = std::path::absolute(self.data_dir.as_deref().unwrap_or(Path::new(".")))?;
        let copies = Copies {
            relative,
            packed: self.unpacked_path(&folder.join(path))?,
            supplied: data_dir.join(relative),
            has_data_dir: self.data_dir.is_some(),
        };
        if let Some(other) = other
            && let Some(own_digest) = self.original_digest(package, relative)
            && let Some(other_digest) = other.original_digest(package, relative)
            && own_digest != other_digest
        {
            return copies.choose_matching(&own_digest);
        }
        Ok(copies.choose(&mut self.supplied))
    }

    /// Where a path of the machine that made the archive is in the cache.
    fn unpacked_path(&self, original: &Path) -> Result<PathBuf> {
        Ok(self.root.join(data_member(original)?))
    }

    /// The archive's `[env]` variables, with each path moved into the unpacked archive. A path that
    /// was not packed then does not exist, and so cannot lead to another side's file.
    fn variables(&self) -> Result<Variables> {
        let mut variables = self.manifest.variables.clone();
        for variable in variables.values_mut().filter(|variable| variable.relative) {
            variable.value = self.unpacked_path(&variable.value)?;
        }
        Ok(variables)
    }

    /// A package's folder on the machine that made the archive.
    fn package_folder(&self, package: &str) -> Option<&Path> {
        let target = self.manifest.targets.iter().find(|target| target.package == package)?;
        Some(&target.folder)
    }

    /// The digest of what was at a path of a package when the archive was made, if that is known.
    fn original_digest(&self, package: &str, relative: &Path) -> Option<Digest> {
        if let Some(digests) = self.manifest.contents.get(package)
            && let Some(recorded) = digests.get(relative)
        {
            return Some(recorded.clone());
        }
        let original = self.package_folder(package)?.join(relative);
        content_digest(&self.unpacked_path(&original).ok()?).ok()
    }
}

fn is_selected(target: &PackedTarget, options: &CargoOptions) -> bool {
    selects(options, &target.package, &target.name)
}

fn selects(options: &CargoOptions, package: &str, target: &str) -> bool {
    let allows =
        |names: &[String], name: &str| names.is_empty() || names.iter().any(|given| given == name);
    allows(&options.benches, target) && allows(&options.packages, package)
}

/// A target's limits. `incomplete_tables` are the manifest tables that also cover unselected targets.
fn limits(target: &PackedTarget, incomplete_tables: &[&Option<String>]) -> Vec<ManifestLimit> {
    let mut limits = Vec::new();
    for (position, text) in target.limits.iter().enumerate() {
        let table = match target.limit_tables.get(position) {
            Some(table) if !incomplete_tables.contains(&table) => table.clone(),
            _ => None,
        };
        limits.push(ManifestLimit { text: text.clone(), table });
    }
    limits
}
