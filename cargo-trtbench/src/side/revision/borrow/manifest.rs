//! Edits an old revision's manifests, so that they have today's bench targets and what those need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cargo_metadata::{Dependency, DependencyKind, Package};
use serde_json::{Value, json};
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use super::bench_file::{BenchFile, key_of};
use crate::side::cargo::{Project, RUNTIME, is_part_of_runtime, package_folder};
use crate::side::revision::loan::Loan;
use crate::side::revision::tree::Revision;

const MANIFEST: &str = "Cargo.toml";

/// The manifests that are being edited. Dependencies are written out from cargo's metadata, in which
/// `workspace = true` is resolved already.
pub struct Manifests<'a> {
    revision: &'a mut Revision,
    today: &'a Project,
    old: &'a Project,
    /// Each manifest, by its folder in the user's tree.
    edited: BTreeMap<PathBuf, Value>,
}

fn read(folder: &Path) -> Result<Value> {
    Ok(toml_edit::de::from_str(&files::read_text(&folder.join(MANIFEST), "the manifest")?)?)
}

fn is_dev(dependency: &Dependency) -> bool {
    dependency.kind == DependencyKind::Development
}

impl<'a> Manifests<'a> {
    pub fn new(revision: &'a mut Revision, today: &'a Project, old: &'a Project) -> Self {
        Self { revision, today, old, edited: BTreeMap::new() }
    }

    fn edit(&mut self, folder: &Path) -> Result<&mut Value> {
        if !self.edited.contains_key(folder) {
            self.edited.insert(folder.to_owned(), read(&self.revision.mirrored(folder))?);
        }
        Ok(self.edited.entry(folder.to_owned()).or_default())
    }

    pub fn add_bench(&mut self, bench: &BenchFile) -> Result<()> {
        let folder = &bench.old_folder;
        let old_package = self.old.member(&bench.package.name);
        if old_package.is_none() && !self.edited.contains_key(folder) {
            self.add_empty_package(bench.package)?;
        }
        let name = &bench.target.name;
        let path = self.revision.mirrored(&bench.old_place(bench.root()));
        let mut target = json!({"name": name, "path": path.to_string_lossy(), "harness": false});
        if old_package.is_some_and(|old| old.edition != bench.target.edition) {
            target["edition"] = json!(bench.target.edition);
        }
        let targets = &mut self.edit(folder)?["bench"];
        let mut list = targets.as_array().cloned().unwrap_or_default();
        list.retain(|other| other["name"] != *name);
        list.push(target);
        *targets = list.into();

        let old_dependencies = old_package.into_iter().flat_map(|old| &old.dependencies);
        let mut keys: BTreeSet<&str> = old_dependencies.map(key_of).collect();
        // Dev-dependencies come last, so they win where a crate is listed twice.
        let mut dependencies = Vec::from_iter(&bench.package.dependencies);
        dependencies.retain(|dependency| dependency.kind != DependencyKind::Build);
        dependencies.sort_by_key(|dependency| is_dev(dependency));
        for dependency in dependencies {
            if let Some(entry) = self.dev_dependency(bench, old_package, dependency)? {
                *slot(self.edit(folder)?, "dev-dependencies", dependency) = entry;
                keys.insert(key_of(dependency));
            }
        }
        self.add_features(bench, old_package, &keys)
    }

    /// Adds a member with none of today's code. A bench that needs such code will not compile.
    fn add_empty_package(&mut self, package: &Package) -> Result<()> {
        let folder = package_folder(package);
        let mut manifest = json!({"package": {
            "name": package.name, "version": package.version, "edition": package.edition,
            "build": false, "autolib": false, "autobins": false, "autobenches": false,
        }});
        if folder == self.today.root() {
            manifest["workspace"] =
                self.edit(folder)?.get("workspace").cloned().unwrap_or(json!({}));
        } else {
            let member = self.revision.mirrored(folder);
            let today = self.today;
            let members = &mut self.edit(today.root())?["workspace"]["members"];
            let mut list = members.as_array().cloned().unwrap_or_default();
            list.push(json!(member.to_string_lossy()));
            *members = list.into();
        }
        self.edited.insert(folder.to_owned(), manifest);
        Ok(())
    }

    /// The entry that gives the bench one of today's dependencies, if it needs one and may have it.
    /// A crate that the old package has keeps its old version, and only gains the bench's features.
    fn dev_dependency(
        &mut self,
        bench: &BenchFile,
        old_package: Option<&Package>,
        today: &Dependency,
    ) -> Result<Option<Value>> {
        if self.revision.pinned.contains(&Loan::Crate(today.name.clone())) {
            self.add_helper(&today.name)?;
        }
        let mut same: Vec<&Dependency> =
            old_package.into_iter().flat_map(|old| &old.dependencies).collect();
        same.retain(|old| key_of(old) == key_of(today));
        if today.name == RUNTIME {
            same.retain(|old| !is_dev(old));
        }
        let is_there = |old: &&Dependency| !old.optional && old.kind != DependencyKind::Build;
        let is_wanted = bench.uses(today) || (old_package.is_none() && !today.optional);
        if !is_dev(today) && (!is_wanted || same.iter().any(is_there)) {
            return Ok(None);
        }
        let Some(old) = same.into_iter().max_by_key(|old| is_dev(old)) else {
            return self.new_dependency(today, old_package.is_some());
        };
        let mut merged = old.clone();
        if is_dev(today) {
            merged.features.extend_from_slice(&today.features);
            merged.uses_default_features |= today.uses_default_features;
        }
        Ok(Some(self.entry(&merged)))
    }

    /// The entry for a dependency that the old package lacks. Returns `None` for a local crate that
    /// the revision lacks, unless that is the runtime, or a helper and `may_be_helper`.
    fn new_dependency(&mut self, today: &Dependency, may_be_helper: bool) -> Result<Option<Value>> {
        let mut dependency = today.clone();
        if let Some(folder) = today.path.as_ref().map(|path| path.as_std_path()) {
            let manifest = folder.join(MANIFEST);
            let is_foreign =
                today.name == RUNTIME || !folder.starts_with(&self.revision.repository);
            let old_folder = if let Some(member) = self.old.member(&today.name) {
                package_folder(member).to_owned()
            } else if is_foreign && !self.revision.checkouts.files.contains(&manifest) {
                folder.to_owned()
            } else if self.revision.mirrored(&manifest).exists()
                || (may_be_helper && self.add_helper(&today.name)?)
            {
                self.revision.mirrored(folder)
            } else {
                return Ok(None);
            };
            dependency.path = Some(old_folder.to_string_lossy().into_owned().into());
        }
        Ok(Some(self.entry(&dependency)))
    }

    /// Adds a member that only tests and benches use, with today's code on the old dependencies.
    /// Returns whether the member is such a helper.
    fn add_helper(&mut self, name: &str) -> Result<bool> {
        let today = self.today;
        let Some(package) = today.member(name) else { return Ok(false) };
        let Some(library) = package.targets.iter().find(|target| target.is_lib()) else {
            return Ok(false);
        };
        let folder = package_folder(package);
        if self.edited.contains_key(folder) {
            return Ok(true);
        }
        let members = today.metadata.workspace_packages();
        let mut dependencies = members.iter().flat_map(|member| &member.dependencies);
        let is_shipped = dependencies.any(|other| other.name == name && !is_dev(other));
        let old_members = self.old.metadata.workspace_packages();
        let may_be_renamed = old_members.iter().any(|old| today.member(&old.name).is_none());
        let sources = today.sources_from(library.src_path.as_std_path());
        if is_shipped || may_be_renamed || sources.iter().any(|file| !file.starts_with(folder)) {
            return Ok(false);
        }
        self.add_empty_package(package)?;
        for dependency in &package.dependencies {
            if dependency.kind == DependencyKind::Normal
                && let Some(mut entry) = self.new_dependency(dependency, false)?
            {
                entry["optional"] = json!(dependency.optional);
                *slot(self.edit(folder)?, "dependencies", dependency) = entry;
            }
        }
        let manifest = self.edit(folder)?;
        manifest["lib"] = json!({"name": library.name, "path": library.src_path});
        manifest["features"] = json!(package.features);
        self.revision.loans.insert(Loan::Crate(name.to_owned()));
        Ok(true)
    }

    fn entry(&self, dependency: &Dependency) -> Value {
        let mut features = dependency.features.clone();
        if let Some(member) = self.old.member(&dependency.name) {
            features.retain(|feature| member.features.contains_key(feature));
        }
        let mut entry =
            json!({"features": features, "default-features": dependency.uses_default_features});
        if dependency.rename.is_some() {
            entry["package"] = json!(dependency.name);
        }
        let source = dependency.source.as_ref().map_or("", |source| &source.repr);
        if let Some(path) = &dependency.path {
            entry["path"] = json!(path);
        } else if let Some(git) = source.strip_prefix("git+") {
            let (url, query) = git.split_once('?').unwrap_or((git, ""));
            entry["git"] = json!(url);
            if let Some((kind, reference)) = query.split_once('=') {
                entry[kind] = json!(reference);
            }
        } else {
            entry["version"] = json!(dependency.req);
            if let Some(index) = &dependency.registry {
                entry["registry-index"] = json!(index);
            }
        }
        entry
    }

    /// Declares the features that the old package lacks, so that flags and the bench can name them.
    /// They turn on nothing in third-party crates. `keys` are the package's dependencies.
    fn add_features(
        &mut self,
        bench: &BenchFile,
        old_package: Option<&Package>,
        keys: &BTreeSet<&str>,
    ) -> Result<()> {
        let old = self.old;
        let exists_there = |implied: &&String| match implied.split_once('/') {
            None => !implied.starts_with("dep:"),
            Some((key, feature)) => {
                let is_declared = |member: &Package| member.features.contains_key(feature);
                keys.contains(key) && (key == RUNTIME || old.member(key).is_some_and(is_declared))
            }
        };
        for (name, implied) in &bench.package.features {
            if old_package.is_some_and(|old| name == "default" || old.features.contains_key(name)) {
                continue;
            }
            let implied = Vec::from_iter(implied.iter().filter(exists_there));
            self.edit(&bench.old_folder)?["features"][name] = json!(implied);
            if bench.target.required_features.contains(name) || self.today.is_asked_for(name) {
                self.revision.loans.insert(Loan::Feature(name.clone()));
            }
        }
        Ok(())
    }

    /// Adds the set-up for benches that the workspace lacks, and writes every edited manifest.
    pub fn write(mut self) -> Result<()> {
        let root = self.today.root();
        let today = read(root)?;
        // `release` and `dev` say how the product is compiled, so a change in them must be measured.
        let profile = self.today.profile_name();
        let loan = Loan::Profile(profile.to_owned());
        if !["release", "dev"].contains(&profile)
            && let Some(settings) = today["profile"].get(profile)
        {
            let is_pinned = self.revision.pinned.contains(&loan);
            let old_settings = &mut self.edit(root)?["profile"][profile];
            if is_pinned || old_settings.is_null() {
                *old_settings = settings.clone();
                self.revision.loans.insert(loan);
            }
        }
        for (source, patches) in today["patch"].as_object().into_iter().flatten() {
            let patches = patches.as_object().into_iter().flatten();
            for (name, patch) in patches.filter(|(name, _)| is_part_of_runtime(name)) {
                let mut patch = patch.clone();
                if let Some(path) = patch["path"].as_str().map(|path| root.join(path)) {
                    patch["path"] = json!(path.to_string_lossy());
                }
                self.edit(root)?["patch"][source][name] = patch;
            }
        }
        for (folder, manifest) in &self.edited {
            let file = self.revision.make_room(&folder.join(MANIFEST))?;
            fs_err::write(file, toml_edit::ser::to_string(manifest)?)?;
        }
        Ok(())
    }
}

/// The place of a dependency in a manifest's `table`, or in that table of its platform.
fn slot<'a>(manifest: &'a mut Value, table: &str, dependency: &Dependency) -> &'a mut Value {
    let tables = match &dependency.target {
        Some(platform) => &mut manifest["target"][platform.to_string()],
        None => manifest,
    };
    &mut tables[table][key_of(dependency)]
}
