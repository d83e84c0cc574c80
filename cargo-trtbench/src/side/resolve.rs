//! Asks cargo whether a workspace's dependencies fit together. Nothing is compiled or downloaded
//! but the registry's index.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Deserialize;
use trtbench_protocol::error::{Context, Result, error};
use trtbench_protocol::files;

use super::cargo::{Project, RUNTIME};

/// The crates that link ONNX Runtime. Cargo allows one of them in a build, in one version.
const ONNX_RUNTIME: [&str; 3] = ["ort", "ort-sys", "onnxruntime-sys"];

#[derive(Deserialize)]
pub struct Lock {
    package: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    name: String,
    /// Each is a name, and then a version if there are several.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Lock {
    /// Whether anything but our runtime depends on ONNX Runtime.
    pub fn has_own_ort(&self) -> bool {
        let theirs = self
            .package
            .iter()
            .filter(|it| it.name != RUNTIME && !ONNX_RUNTIME.contains(&&*it.name));
        let mut names =
            theirs.flat_map(|it| &it.dependencies).filter_map(|it| it.split(' ').next());
        names.any(|name| ONNX_RUNTIME.contains(&name))
    }
}

impl Project {
    pub fn lock_file(&self) -> PathBuf {
        self.root().join("Cargo.lock")
    }

    /// Brings the lock file up to date with the manifests, as any build would, and reads it.
    pub fn resolve(&self) -> Result<Lock> {
        self.update(&[])?;
        Ok(toml_edit::de::from_str(&files::read_text(&self.lock_file(), "the lock file")?)?)
    }

    fn update(&self, flags: &[&str]) -> Result<()> {
        let mut cargo: Command = self.cargo("update");
        cargo.args(["--workspace", "--quiet", "--color=never"]).args(flags).stdin(Stdio::null());
        let output = cargo.output().context("cannot run cargo")?;
        let text = String::from_utf8_lossy(&output.stderr);
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| error!("{}", text.trim().trim_start_matches("error: ")))
    }

    /// The fix, if cargo fails because our `ort` and the application's are of different versions.
    pub(super) fn ort_conflict(&self) -> Option<trtbench_protocol::error::Error> {
        let brings_ort = |it: &cargo_metadata::Dependency| {
            it.name == RUNTIME
                && (it.uses_default_features
                    || it.features.iter().any(|it| it == "ort" || it == "load-dynamic"))
        };
        let packages = self.metadata.workspace_packages();
        let package = packages.into_iter().find(|it| it.dependencies.iter().any(brings_ort))?;
        let refusal = self.update(&["--dry-run"]).err()?;
        ONNX_RUNTIME.iter().any(|name| refusal.message().contains(&format!("version for `{name}`"))).then(|| {
            error!(
                "{RUNTIME} brings its own version of `ort`, and cargo allows only one in a build";
                "in `{}`, give {RUNTIME} `default-features = false`, without the features `ort` and `load-dynamic`; `b.app` needs neither",
                package.manifest_path
            )
        })
    }
}
