//! NVIDIA's Python packages for TensorRT, and which plans each of them can load.

use std::path::PathBuf;

use trtbench_runtime::client::plan_file::Version;

/// The first major version of TensorRT with the `STRONGLY_TYPED` flag and all the types that we use.
pub const OLDEST_MAJOR: i32 = 10;

/// One of NVIDIA's Python packages for TensorRT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Package {
    Full,
    /// The lean runtime has no builder, and loads only plans that were built as version-compatible.
    Lean,
    Rtx,
}

impl Package {
    /// Every package, in order of preference.
    pub const ALL: [Self; 3] = [Self::Full, Self::Lean, Self::Rtx];

    pub fn module(self) -> &'static str {
        match self {
            Self::Full => "tensorrt",
            Self::Lean => "tensorrt_lean",
            Self::Rtx => "tensorrt_rtx",
        }
    }
}

/// An installed package, with the shared libraries that it loads.
#[derive(Clone, Debug)]
pub struct Binding {
    pub package: Package,
    pub version: String,
    pub libraries: Vec<PathBuf>,
}

impl Binding {
    /// The module and its version, such as `tensorrt 10.3.0`.
    pub fn name(&self) -> String {
        format!("{} {}", self.package.module(), self.version)
    }

    pub fn parsed_version(&self) -> Version {
        Version::parse(&self.version)
    }

    /// Whether this package may load a plan that the version `built_by` built. A plan of an earlier
    /// release of the same major version loads only if it was built as version-compatible.
    pub(super) fn may_load(&self, built_by: Version) -> bool {
        let own = self.parsed_version();
        own.major() == built_by.major() && own.release() >= built_by.release()
    }

    /// Whether this package is the very release that built a plan, and not its lean runtime.
    pub(super) fn is_release(&self, built_by: Version) -> bool {
        self.package != Package::Lean && self.parsed_version().release() == built_by.release()
    }

    pub(super) fn is_supported(&self) -> bool {
        self.package == Package::Rtx || self.parsed_version().major() >= OLDEST_MAJOR
    }
}
