//! Adds today's dependencies to an old lock file, and finds the old versions that had to give way.

use std::collections::BTreeSet;
use std::path::Path;

use cargo_metadata::Dependency;
use cargo_metadata::semver::Version;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use crate::side::cargo::is_part_of_runtime;

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Lock {
    version: Option<u32>,
    #[serde(default)]
    package: Vec<Locked>,
}

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
struct Locked {
    name: String,
    version: Version,
    source: Option<String>,
    checksum: Option<String>,
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Locked {
    fn id(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    /// The git repository and branch, or the registry, without the commit.
    fn origin(&self) -> Option<&str> {
        self.source.as_deref()?.split('#').next()
    }

    /// Whether cargo could take either package for the same dependency.
    fn competes_with(&self, other: &Self) -> bool {
        let series = |version: &Version| match (version.major, version.minor) {
            (0, 0) => [0, 0, version.patch],
            (0, minor) => [0, minor, 0],
            (major, _) => [major, 0, 0],
        };
        let has_one_version = self.origin().is_none_or(|origin| origin.starts_with("git+"));
        self.name == other.name
            && self.origin() == other.origin()
            && (has_one_version || series(&self.version) == series(&other.version))
    }
}

impl Lock {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&files::read_text(file, "the lock file")?)
    }

    /// Gives each dependency its version, since a bare name may become ambiguous in a merged file.
    fn parse(text: &str) -> Result<Self> {
        let mut lock: Self = toml_edit::de::from_str(text)?;
        let all = lock.package.clone();
        for entry in lock.package.iter_mut().flat_map(|package| &mut package.dependencies) {
            if let Some(package) = all.iter().find(|package| package.name == *entry) {
                *entry = package.id();
            }
        }
        Ok(lock)
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        Ok(fs_err::write(file, toml_edit::ser::to_string(self)?)?)
    }

    /// Forgets the version of trtbench's runtime, since today's bench needs today's.
    pub fn without_runtime(mut self) -> Self {
        self.package.retain(|package| !is_part_of_runtime(&package.name));
        self
    }

    /// Adds the packages of `today` that compete with none of these. They are compiled already.
    pub fn filled_from(&self, today: &Self) -> Self {
        let is_new = |new: &&Locked| !self.package.iter().any(|old| old.competes_with(new));
        let package = self.package.iter().chain(today.package.iter().filter(is_new));
        Self { version: self.version, package: package.cloned().collect() }
    }

    /// The name and version of each package that `roots` lead to here, and that `resolved` lacks.
    /// The `members` of the workspace are not followed, since they list their dev-dependencies too.
    pub fn lost_in(&self, resolved: &Self, roots: &[&Dependency], members: &[&str]) -> Vec<String> {
        let is_root = |package: &&Locked| {
            roots.iter().any(|root| root.name == package.name && root.req.matches(&package.version))
        };
        let mut unvisited: Vec<&Locked> = self.package.iter().filter(is_root).collect();
        let mut visited = BTreeSet::new();
        let mut lost = Vec::new();
        while let Some(package) = unvisited.pop() {
            if members.contains(&package.name.as_str()) || !visited.insert(package.id()) {
                continue;
            }
            let is_same = |new: &Locked| new.id() == package.id() && new.source == package.source;
            let has_successor = resolved.package.iter().any(|new| new.name == package.name);
            if package.source.is_some() && has_successor && !resolved.package.iter().any(is_same) {
                lost.push(package.id());
            }
            for entry in &package.dependencies {
                let id = entry.split(" (").next().unwrap_or(entry);
                let is_meant = |other: &&Locked| id.starts_with(&other.name) && other.id() == id;
                unvisited.extend(self.package.iter().filter(is_meant));
            }
        }
        lost.sort();
        lost
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each package is its name, its version, and then its dependencies.
    fn lock(packages: &[&str]) -> Lock {
        let table = |package: &&str| {
            let words: Vec<&str> = package.split(' ').collect();
            let [name, version, dependencies @ ..] = &words[..] else { unreachable!() };
            format!(
                "[[package]]\nname = {name:?}\nversion = {version:?}\nsource = 'registry+x'\ndependencies = {dependencies:?}\n"
            )
        };
        Lock::parse(&packages.iter().map(table).collect::<String>()).unwrap()
    }

    #[test]
    fn old_versions_stay_and_one_that_gave_way_is_named() {
        let old = lock(&["engine 1.0.0 math", "math 0.3.1", "tester 1.0.0"]);
        let today = lock(&["engine 1.4.0 math", "math 0.4.0", "plots 2.0.0"]);
        let merged = old.filled_from(&today);
        let ids: Vec<String> = merged.package.iter().map(Locked::id).collect();
        assert_eq!(
            ids,
            ["engine 1.0.0", "math 0.3.1", "tester 1.0.0", "math 0.4.0", "plots 2.0.0"]
        );
        assert_eq!(merged.package[0].dependencies, ["math 0.3.1"]);

        let root = json!({"name": "engine", "req": "1", "kind": null, "optional": false,
            "uses_default_features": true, "features": []});
        let root: Dependency = serde_json::from_value(root).unwrap();
        assert!(old.lost_in(&merged, &[&root], &[]).is_empty());
        let upgraded = lock(&["engine 1.0.0 math", "math 0.3.9", "tester 1.1.0"]);
        assert_eq!(old.lost_in(&upgraded, &[&root], &[]), ["math 0.3.1"]);
    }
}
