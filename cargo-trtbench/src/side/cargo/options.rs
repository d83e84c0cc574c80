//! The flags that trtbench passes on to cargo.

use std::path::PathBuf;

use cargo_metadata::{CargoOpt, MetadataCommand};

use crate::side::variation::split_features;

/// Which packages and bench targets to compile, and how. Each field is the flag of that name, unless it says otherwise.
#[derive(Clone, Default)]
pub struct CargoOptions {
    pub manifest_path: Option<PathBuf>,
    pub packages: Vec<String>,
    pub workspace: bool,
    pub exclude: Vec<String>,
    pub features: Vec<String>,
    pub all_features: bool,
    pub no_default_features: bool,
    pub benches: Vec<String>,
    pub profile: Option<String>,
    pub locked: bool,
    /// Whether criterion's benchmarks are wanted too.
    pub criterion: bool,
    /// Whether the workspace's own crates get line tables.
    pub line_tables: bool,
}

impl CargoOptions {
    /// Each feature that `--features` names.
    pub fn named_features(&self) -> impl Iterator<Item = &str> {
        split_features(&self.features)
    }

    /// Whether no flag chooses the features.
    pub fn has_default_features(&self) -> bool {
        self.named_features().next().is_none() && !self.all_features && !self.no_default_features
    }

    pub(super) fn metadata_command(&self) -> MetadataCommand {
        let mut command = MetadataCommand::new();
        if let Some(path) = &self.manifest_path {
            command.manifest_path(path);
        }
        command
    }

    pub(super) fn metadata_command_with_features(&self) -> MetadataCommand {
        let mut command = self.metadata_command();
        if self.all_features {
            command.features(CargoOpt::AllFeatures);
        }
        if self.no_default_features {
            command.features(CargoOpt::NoDefaultFeatures);
        }
        command.features(CargoOpt::SomeFeatures(self.features.clone()));
        command
    }
}
