//! Reads the dependency graph in `Cargo.lock`.

use std::path::Path;

use serde::Deserialize;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

const CRATES_IO: [&str; 2] =
    ["registry+https://github.com/rust-lang/crates.io-index", "sparse+https://index.crates.io/"];

#[derive(Deserialize)]
pub struct LockFile {
    #[serde(rename = "package")]
    pub(super) packages: Vec<LockedPackage>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct LockedPackage {
    pub name: String,
    pub version: String,
    /// Where the crate comes from. A workspace member and a `path` dependency have no source.
    pub source: Option<String>,
    /// Each as `NAME`, `NAME VERSION` or `NAME VERSION (SOURCE)`, whichever is enough to find it.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl LockFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Ok(toml_edit::de::from_str(&files::read_text(path, "the lock file")?)?)
    }

    /// The packages that `package` itself depends on.
    pub(super) fn dependencies_of(&self, package: &LockedPackage) -> Vec<&LockedPackage> {
        let find = |entry: &String| self.packages.iter().find(|locked| locked.is_named_by(entry));
        package.dependencies.iter().filter_map(find).collect()
    }
}

impl LockedPackage {
    fn is_named_by(&self, entry: &str) -> bool {
        let mut parts = entry.splitn(3, ' ');
        if parts.next() != Some(&self.name) {
            return false;
        }
        // An entry names a git source without the commit that follows its `#`.
        let own_source = self.source.as_deref().and_then(|source| source.split('#').next());
        parts.next().is_none_or(|version| version == self.version)
            && parts.next().is_none_or(|source| {
                source.trim_matches(['(', ')']).split('#').next() == own_source
            })
    }

    /// The version, with the kind of its source. A source's URL is left out, since it may hold
    /// credentials or the name of a private host.
    pub fn described_version(&self) -> String {
        let origin = match self.source.as_deref() {
            Some(source) if CRATES_IO.contains(&source) => return self.version.clone(),
            Some(source) if source.starts_with("git+") => {
                format!("git {:.8}", source.rsplit_once('#').map_or("", |(_, commit)| commit))
            }
            Some(_) => "another registry".to_owned(),
            None => "local".to_owned(),
        };
        format!("{} ({origin})", self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_are_told_apart_and_described_without_their_urls() {
        let text = r#"package = [
            { name = "app", version = "0.1.0", dependencies = ["a 2.0.0", "b 1.0.0 (git+https://me:pw@host/b?branch=x)", "c", "d"] },
            { name = "a", version = "1.0.0", source = "registry+https://github.com/rust-lang/crates.io-index" },
            { name = "a", version = "2.0.0", source = "registry+https://github.com/rust-lang/crates.io-index" },
            { name = "b", version = "1.0.0", source = "registry+https://github.com/rust-lang/crates.io-index" },
            { name = "b", version = "1.0.0", source = "git+https://me:pw@host/b?branch=x#0123456789abcdef" },
            { name = "c", version = "3.0.0", source = "sparse+https://me:pw@host/" },
            { name = "d", version = "4.0.0" }]"#;
        let lock: LockFile = toml_edit::de::from_str(text).unwrap();
        let dependencies = lock.dependencies_of(&lock.packages[0]);
        assert_eq!(
            Vec::from_iter(dependencies.into_iter().map(LockedPackage::described_version)),
            ["2.0.0", "1.0.0 (git 01234567)", "3.0.0 (another registry)", "4.0.0 (local)"]
        );
    }
}
