//! Asks cargo whether a workspace's dependencies fit together. Nothing is compiled, and only the
//! registry's index is downloaded.

use std::path::PathBuf;
use std::process::Stdio;

use cargo_metadata::Dependency;
use serde::Deserialize;
use trtbench_protocol::error::{Context, Error, Result, error};
use trtbench_protocol::files;

use super::project::{Project, RUNTIME, cargo_error};

/// The crates that link ONNX Runtime. Cargo allows one of them in a build, in one version.
const ONNX_RUNTIME_CRATES: [&str; 3] = ["ort", "ort-sys", "onnxruntime-sys"];

/// The dependency graph in `Cargo.lock`.
#[derive(Deserialize)]
pub struct LockFile {
    package: Vec<LockedPackage>,
}

#[derive(Deserialize)]
struct LockedPackage {
    name: String,
    /// Each dependency's name, followed by a version if the lock file holds several versions.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl LockedPackage {
    fn depends_on_onnx_runtime(&self) -> bool {
        let mut names = self.dependencies.iter().filter_map(|entry| entry.split(' ').next());
        names.any(|name| ONNX_RUNTIME_CRATES.contains(&name))
    }
}

impl LockFile {
    /// Whether any crate other than trtbench's runtime depends on ONNX Runtime.
    pub fn has_own_ort(&self) -> bool {
        self.package.iter().any(|package| {
            package.name != RUNTIME
                && !ONNX_RUNTIME_CRATES.contains(&package.name.as_str())
                && package.depends_on_onnx_runtime()
        })
    }
}

impl Project {
    pub fn lock_file(&self) -> PathBuf {
        self.root().join("Cargo.lock")
    }

    /// Brings the lock file up to date with the manifests, as any build would, and reads it.
    pub fn resolve(&self) -> Result<LockFile> {
        self.update(&[])?;
        let text = files::read_text(&self.lock_file(), "the lock file")?;
        Ok(toml_edit::de::from_str(&text)?)
    }

    fn update(&self, flags: &[&str]) -> Result<()> {
        let mut cargo = self.cargo("update");
        cargo.args(["--workspace", "--quiet", "--color=never"]).args(flags).stdin(Stdio::null());
        let output = cargo.output().context("cannot run cargo")?;
        if !output.status.success() {
            return Err(cargo_error(&String::from_utf8_lossy(&output.stderr)));
        }
        Ok(())
    }

    /// An error with advice, if cargo fails because trtbench's runtime and the application need
    /// different versions of `ort`.
    pub(super) fn ort_conflict(&self) -> Option<Error> {
        let members = self.metadata.workspace_packages();
        let package =
            members.iter().find(|member| member.dependencies.iter().any(is_runtime_with_ort))?;
        let failure = self.update(&["--dry-run"]).err()?;
        let is_about = |name: &&str| failure.message().contains(&format!("version for `{name}`"));
        if !ONNX_RUNTIME_CRATES.iter().any(is_about) {
            return None;
        }
        Some(error!(
            "{RUNTIME} brings its own version of `ort`, and cargo allows only one in a build";
            "in `{}`, give {RUNTIME} `default-features = false`, without the features `ort` and `load-dynamic`; `b.app` needs neither",
            package.manifest_path
        ))
    }
}

/// Whether a dependency is trtbench's runtime, with a feature that pulls in `ort`.
fn is_runtime_with_ort(dependency: &Dependency) -> bool {
    let needs_ort = |feature: &String| feature == "ort" || feature == "load-dynamic";
    dependency.name == RUNTIME
        && (dependency.uses_default_features || dependency.features.iter().any(needs_ort))
}
