//! The places in the code that give the GPU its work, as the results file holds them.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use trtbench_protocol::cache::Digest;

/// The innermost frame of a stack in the user's workspace, or else the library that the program called.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Place {
    /// The name of the function. Empty if it has no symbol.
    pub function: String,
    /// The source file, from the top of the repository.
    pub file: Option<PathBuf>,
    /// The line in that file, from 1.
    pub line: Option<u32>,
    /// A hash of the line's text, by which it is recognised after it has moved.
    pub code: Option<Digest>,
    /// The file name of the library that has the function, if the program has no line tables.
    pub library: Option<String>,
}

impl Place {
    /// The file with its line, or else the library.
    pub fn holder(&self) -> Option<String> {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => Some(format!("{}:{line}", file.display())),
            (Some(file), None) => Some(file.display().to_string()),
            (None, _) => self.library.clone(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.holder() {
            Some(holder) if self.function.is_empty() => write!(f, "{holder}"),
            Some(holder) => write!(f, "{holder} ({})", self.function),
            None => write!(f, "{}", self.function),
        }
    }
}

/// What a call site asks of the CUDA driver. A fill of memory counts as a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum SiteKind {
    Launch,
    Copy,
    Allocation,
    Release,
    Wait,
}

impl fmt::Display for SiteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// All requests of one kind from one place. Each figure is a mean for one call of the benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallSite {
    #[serde(flatten)]
    pub place: Place,
    /// What is asked of the driver.
    pub kind: SiteKind,
    /// The number of requests.
    pub count: f64,
    /// The bytes that they copy.
    pub bytes: f64,
    /// The time of their kernels or copies on the GPU, in nanoseconds.
    pub gpu_ns: f64,
    /// The time that the host spends in the driver, in nanoseconds.
    pub host_ns: f64,
    /// How long the GPU then stands idle until its next work, in nanoseconds.
    pub idle_ns: f64,
}

impl CallSite {
    /// The time for which the site keeps the GPU either busy or waiting.
    pub fn cost_ns(&self) -> f64 {
        self.gpu_ns + self.idle_ns
    }
}

/// A call site that is new, or that costs more than on the old side.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SiteChange {
    /// The site on the new side.
    pub site: CallSite,
    /// The same site on the old side. Absent if it was added.
    pub before: Option<CallSite>,
}

impl SiteChange {
    /// A mean count is not exact where the start of the calls is not.
    const COUNT_NOISE: f64 = 0.5;

    /// Whether the site is new or makes more requests, and has not merely slowed.
    pub fn does_more(&self) -> bool {
        self.before.as_ref().is_none_or(|before| self.site.count > before.count + Self::COUNT_NOISE)
    }

    /// How many nanoseconds more the site costs. Idle time moves between sites, so only a new one counts it.
    pub fn added_ns(&self) -> f64 {
        match &self.before {
            Some(before) => self.site.gpu_ns - before.gpu_ns,
            None => self.site.cost_ns(),
        }
    }
}
