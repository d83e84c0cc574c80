//! Where, when and on what a run took place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::device::GpuInfo;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Environment {
    /// The plugin's version.
    pub trtbench: String,
    /// RFC 3339, in UTC.
    pub date: String,
    pub cpu: Option<String>,
    pub gpu: Option<GpuInfo>,
    #[serde(default)]
    pub libraries: BTreeMap<String, String>,
    pub git: Option<Git>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Git {
    pub commit: String,
    pub branch: Option<String>,
    /// Whether tracked files differed from the commit.
    pub dirty: bool,
}

impl Environment {
    pub fn now(gpu: Option<&GpuInfo>, git: Option<Git>) -> Self {
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = processors
            .lines()
            .find(|line| line.starts_with("model name"))
            .and_then(|line| line.split_once(':'));
        Self {
            trtbench: env!("CARGO_PKG_VERSION").to_owned(),
            date: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            cpu: model.map(|(_, name)| name.trim().to_owned()),
            gpu: gpu.cloned(),
            libraries: BTreeMap::new(),
            git,
        }
    }

    /// Whether it is the same code on the same kind of machine.
    pub fn is_like(&self, other: &Self) -> bool {
        let gpu = |it: &Self| it.gpu.as_ref().map(|gpu| (gpu.name.clone(), gpu.driver.clone()));
        gpu(self) == gpu(other) && self.cpu == other.cpu && self.git == other.git
    }
}

impl Git {
    /// Such as `1a2b3c4d`, with a `+` for uncommitted changes.
    pub fn short(&self) -> String {
        self.commit.chars().take(8).chain(self.dirty.then_some('+')).collect()
    }
}
