//! Records how a package's benches were compiled.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::cache::Digest;

/// How a package's benches were compiled. It holds no URL and no absolute path.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Build {
    /// The version of rustc.
    pub compiler: Option<String>,
    /// The name of the cargo profile.
    pub profile: String,
    /// The settings that affect the code, such as `opt-level`, `lto` and `rustflags`, by name.
    pub settings: BTreeMap<String, String>,
    /// The package's features that were on, and each `crate/feature` that a flag turned on.
    pub features: BTreeSet<String>,
    /// The crates of `Cargo.lock` that the package depends on and that were compiled, by name.
    pub crates: BTreeMap<String, Crate>,
    /// A hash of each value in the `[env]` of cargo's configuration, by the variable's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, Digest>,
    /// A hash of each file that a string in the package's bench files names, such as a list of inputs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Digest>,
}

/// A crate that a package depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Crate {
    /// Each version in the build. One that is not from crates.io says so, as in `1.2.0 (git 1a2b3c4d)`.
    pub versions: BTreeSet<String>,
    /// The crate's features that were on.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub features: BTreeSet<String>,
    /// Whether the package's own manifest names the crate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
}
