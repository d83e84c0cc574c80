//! Records how a bench binary was compiled: its features, profile, compiler and crates.

use std::collections::BTreeMap;
use std::path::Path;

use cargo_metadata::{Artifact, DependencyKind, Package, PackageId};
use object::{Object, ObjectSection, ReadCache};
use serde::Deserialize;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::files;

use super::lock_file::{LockFile, LockedPackage};
use super::profile;
use super::project::{Project, package_folder};
use crate::store::{Build, Crate, redact};

/// The features that were on in each package that cargo has compiled.
pub(super) type Compiled = BTreeMap<PackageId, Vec<String>>;

impl Project {
    /// Describes the build of `package`, of which `bench` is a compiled bench target.
    pub(super) fn record(&self, package: &Package, bench: &Artifact, compiled: &Compiled) -> Build {
        let profile = self.options.profile.clone().unwrap_or_else(|| "bench".to_owned());
        let binary = bench.executable.as_ref().map_or(Path::new(""), |path| path.as_std_path());
        let mut tables = vec![self.root().join("Cargo.toml")];
        tables.extend(self.config_files().unwrap_or_default());
        let variable = |name: &str| self.variation.variable(name)?.into_string().ok();
        let mut settings = profile::settings(&profile, &tables, variable);
        settings.extend([
            ("opt-level".to_owned(), bench.profile.opt_level.clone()),
            ("debug-assertions".to_owned(), bench.profile.debug_assertions.to_string()),
            ("overflow-checks".to_owned(), bench.profile.overflow_checks.to_string()),
        ]);
        settings.extend(rustflags(package, binary).map(|flags| ("rustflags".to_owned(), flags)));
        let mut variables = BTreeMap::new();
        for (name, variable) in self.variables().unwrap_or_default() {
            // Baselines are committed, so not even a hash of a secret may go into them.
            let shown = redact::variable(&name, &variable.value.to_string_lossy());
            variables.insert(name, Digest::of_bytes(shown.as_bytes()));
        }

        let crates = self.crates(package, compiled).unwrap_or_default();
        let mut features = bench.features.clone();
        for feature in self.options.named_features() {
            if feature.split_once('/').is_some_and(|(name, _)| crates.contains_key(name)) {
                features.push(feature.to_owned());
            }
        }
        let features = features.into_iter().collect();
        let files = named_files(package);
        Build { compiler: compiler(binary), profile, settings, features, crates, variables, files }
    }

    /// The crates that `package` depends on, without those of other platforms and unused features.
    fn crates(&self, package: &Package, compiled: &Compiled) -> Option<BTreeMap<String, Crate>> {
        let lock = LockFile::read(&self.lock_file()).ok()?;
        let features: BTreeMap<_, _> =
            compiled.iter().filter_map(|(id, on)| Some((name_and_version(id)?, on))).collect();
        let is_root =
            |locked: &&LockedPackage| locked.source.is_none() && locked.name == *package.name;
        let root = lock.packages.iter().find(is_root)?;
        let mut crates = BTreeMap::<String, Crate>::new();
        let mut reached = vec![root];
        let mut next = 0;
        while let Some(&user) = reached.get(next) {
            next += 1;
            for dependency in lock.dependencies_of(user) {
                let key = (dependency.name.as_str(), dependency.version.as_str());
                let Some(on) = features.get(&key) else { continue };
                let is_for_other_tests = user != root && self.is_only_for_tests(user, dependency);
                if is_for_other_tests || reached.contains(&dependency) {
                    continue;
                }
                reached.push(dependency);
                let entry = crates.entry(dependency.name.clone()).or_default();
                entry.versions.insert(dependency.described_version());
                entry.features.extend(on.iter().cloned());
                entry.direct |= user == root;
            }
        }
        Some(crates)
    }

    /// Whether `user` is a workspace member that has `dependency` only as a dev-dependency.
    fn is_only_for_tests(&self, user: &LockedPackage, dependency: &LockedPackage) -> bool {
        let member = self.metadata.packages.iter().find(|member| *member.name == user.name);
        user.source.is_none()
            && member.is_some_and(|member| {
                let mut uses =
                    member.dependencies.iter().filter(|used| used.name == dependency.name);
                uses.all(|used| used.kind == DependencyKind::Development)
            })
    }
}

/// Hashes the files that string literals in a package's bench files name. Code that reads its inputs
/// from such a file does other work once that file changes.
fn named_files(package: &Package) -> BTreeMap<String, Digest> {
    let mut digests = BTreeMap::new();
    for bench in package.targets.iter().filter(|target| target.is_bench()) {
        let source = bench.src_path.as_std_path();
        let code = std::fs::read_to_string(source).unwrap_or_default();
        for text in code.split('"').filter(|text| Path::new(text).is_relative()) {
            // `include_str!` starts from the source file, and running code from the package.
            let places = [package_folder(package).join(text), files::folder_of(source).join(text)];
            if let Some(file) = places.iter().find(|place| place.is_file()) {
                digests.extend(Digest::of_file(file).map(|digest| (text.to_owned(), digest)));
            }
        }
    }
    digests
}

/// Splits a package id, which is `URL#NAME@VERSION`, or `URL#VERSION` if the URL ends in the name.
fn name_and_version(id: &PackageId) -> Option<(&str, &str)> {
    let (url, fragment) = id.repr.rsplit_once('#')?;
    match fragment.split_once('@') {
        Some(parts) => Some(parts),
        None => Some((url.split('?').next()?.rsplit('/').next()?, fragment)),
    }
}

/// The version that rustc wrote into a binary. Asking `rustc` might find another toolchain.
fn compiler(binary: &Path) -> Option<String> {
    let data = ReadCache::new(std::fs::File::open(binary).ok()?);
    let file = object::File::parse(&data).ok()?;
    let comments = String::from_utf8_lossy(file.section_by_name(".comment")?.data().ok()?);
    let version = comments.split('\0').find_map(|text| text.strip_prefix("rustc version "))?;
    Some(format!("rustc {version}"))
}

/// The flags that cargo passed to rustc, if there were any. They come from several variables and
/// configuration files, and only cargo's fingerprint of the binary has the outcome.
fn rustflags(package: &Package, binary: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Fingerprint {
        rustflags: Vec<String>,
    }
    let (_, hash) = binary.file_name()?.to_str()?.rsplit_once('-')?;
    let folder = binary.ancestors().nth(2)?.join(format!(".fingerprint/{}-{hash}", package.name));
    let entries = files::sorted_entries(&folder).ok()?;
    let file = entries.iter().find(|file| files::extension(file) == "json")?;
    let Fingerprint { rustflags } = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    (!rustflags.is_empty()).then(|| redact::setting(&rustflags.join(" ")))
}
