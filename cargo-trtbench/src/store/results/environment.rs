//! Records the machine, date and commit of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::device::GpuInfo;

use super::build::Build;

/// The machine, date and commit of a run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Environment {
    /// The version of the plugin, `cargo-trtbench`.
    pub trtbench: String,
    /// The time of the run, in RFC 3339 format and in UTC.
    pub date: String,
    /// The model name of the CPU.
    pub cpu: Option<String>,
    /// The GPU, if the run used one.
    pub gpu: Option<GpuInfo>,
    /// The version of each library that was loaded, by name.
    #[serde(default)]
    pub libraries: BTreeMap<String, String>,
    /// The state of the git repository, if the run was in one.
    pub git: Option<Git>,
    /// How the benches of each cargo package were compiled, by the package's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub builds: BTreeMap<String, Build>,
}

/// The state of a git repository.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Git {
    /// The hash of the commit that was checked out.
    pub commit: String,
    /// The branch that was checked out, if any.
    pub branch: Option<String>,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
}

impl Environment {
    /// Describes this machine at the present time.
    pub fn now(gpu: Option<&GpuInfo>, git: Option<Git>) -> Self {
        Self {
            trtbench: env!("CARGO_PKG_VERSION").to_owned(),
            date: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            cpu: cpu_model(),
            gpu: gpu.cloned(),
            libraries: BTreeMap::new(),
            git,
            builds: BTreeMap::new(),
        }
    }

    /// How the benches of a benchmark's package were compiled, if that is recorded.
    pub fn build_of(&self, package: Option<&str>) -> Option<&Build> {
        self.builds.get(package?)
    }

    /// Whether both environments have the same git state, CPU, GPU model and driver.
    pub fn is_like(&self, other: &Self) -> bool {
        let gpu = |environment: &Self| {
            let gpu = environment.gpu.as_ref()?;
            Some((gpu.name.clone(), gpu.driver.clone()))
        };
        gpu(self) == gpu(other) && self.cpu == other.cpu && self.git == other.git
    }
}

fn cpu_model() -> Option<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = processors.lines().find(|line| line.starts_with("model name"))?;
    let (_, name) = line.split_once(':')?;
    Some(name.trim().to_owned())
}

impl Git {
    /// The short hash of the commit, such as `1a2b3c4d`, with a `+` for uncommitted changes.
    pub fn short(&self) -> String {
        self.commit.chars().take(8).chain(self.dirty.then_some('+')).collect()
    }
}
