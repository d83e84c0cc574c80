//! The format of an archive: its manifest, and the names of its members.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use super::supplied::Contents;
use crate::side::cargo::variables::Variables;
use crate::store::{Build, Git, LeftOut};

pub const SCHEMA_VERSION: u32 = 1;

/// The folder of an archive that holds the bench binaries, and beside them their shared libraries.
pub const BINARY_FOLDER: &str = "bin";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub schema_version: u32,
    pub arch: String,
    pub git: Option<Git>,
    pub targets: Vec<PackedTarget>,
    #[serde(default)]
    pub contents: Contents,
    /// The `[env]` table of the workspace's own cargo configuration.
    #[serde(default)]
    pub variables: Variables,
    /// For each further name of a packed library, such as its soname, the name that it is packed under.
    #[serde(default)]
    pub library_links: BTreeMap<String, String>,
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
}

/// A bench target in an archive.
#[derive(Serialize, Deserialize)]
pub struct PackedTarget {
    pub package: String,
    pub name: String,
    /// The package's folder on the machine that made the archive.
    pub folder: PathBuf,
    /// The limits in the manifests of the package and its workspace.
    #[serde(default)]
    pub limits: Vec<String>,
    /// For each of `limits`, the value of `ManifestLimit::table`.
    #[serde(default)]
    pub limit_tables: Vec<Option<String>>,
    /// How the target was compiled.
    #[serde(default)]
    pub build: Option<Build>,
    /// Whether the binary has criterion benchmarks that were asked for.
    #[serde(default)]
    pub runs_criterion: bool,
    /// Whether the binary has only those, and is no worker.
    #[serde(default)]
    pub is_plain: bool,
}

/// The member that holds the binary of the target at `index` in [`Manifest::targets`].
pub fn binary_member(index: usize) -> PathBuf {
    Path::new(BINARY_FOLDER).join(index.to_string())
}

/// The member that holds a data file. The member's name repeats the file's whole original path, so
/// that every way of naming the file in a bench file, relative or absolute, leads to it again.
pub fn data_member(original: &Path) -> Result<PathBuf> {
    Ok(Path::new("tree").join(files::normalized(original)?.strip_prefix("/")?))
}
