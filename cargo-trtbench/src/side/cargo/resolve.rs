//! Asks cargo whether a workspace's dependencies fit together. Nothing is compiled, and only the
//! registry's index is downloaded.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use cargo_metadata::Dependency;
use trtbench_protocol::error::{Context, Error, Result, error};

use super::lock_file::{LockFile, LockedPackage};
use super::project::{Project, RUNTIME, cargo_error};

/// The crates that link ONNX Runtime. Cargo allows one of them in a build, in one version.
const ONNX_RUNTIME_CRATES: [&str; 3] = ["ort", "ort-sys", "onnxruntime-sys"];

impl LockFile {
    /// Whether any crate other than trtbench's runtime depends on ONNX Runtime.
    pub fn has_own_ort(&self) -> bool {
        let links = |package: &LockedPackage| ONNX_RUNTIME_CRATES.contains(&package.name.as_str());
        self.packages.iter().any(|package| {
            package.name != RUNTIME
                && !links(package)
                && self.dependencies_of(package).into_iter().any(links)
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
        LockFile::read(&self.lock_file())
    }

    /// Has cargo lock what the manifests need now, with as few changes as it can, even with `--locked`.
    pub fn check_resolution(&self) -> Result<()> {
        let mut cargo = self.read_again(self)?.cargo("tree");
        cargo.arg("--depth=0");
        run_quietly(cargo)
    }

    fn update(&self, flags: &[&str]) -> Result<()> {
        let mut cargo = self.cargo("update");
        cargo.arg("--workspace").args(flags);
        run_quietly(cargo)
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

fn run_quietly(mut cargo: Command) -> Result<()> {
    cargo.args(["--quiet", "--color=never"]).stdin(Stdio::null());
    let output = cargo.output().context("cannot run cargo")?;
    if !output.status.success() {
        return Err(cargo_error(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}

/// Whether a dependency is trtbench's runtime, with a feature that pulls in `ort`.
fn is_runtime_with_ort(dependency: &Dependency) -> bool {
    let needs_ort = |feature: &String| feature == "ort" || feature == "load-dynamic";
    dependency.name == RUNTIME
        && (dependency.uses_default_features || dependency.features.iter().any(needs_ort))
}
