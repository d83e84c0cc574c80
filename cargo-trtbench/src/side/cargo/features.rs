//! Finds the `required-features` of a bench target that are off, and says how to turn them on.

use cargo_metadata::{Metadata, Package, PackageId};
use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::files;

use super::project::{Project, run_metadata};
use crate::store::LeftOut;

impl Project {
    /// The features among `required` that are off in `package`, as `--features` takes them.
    pub(super) fn lacking_features(
        &self,
        package: &Package,
        required: &[String],
    ) -> Result<Vec<String>> {
        if required.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = self.options.metadata_command_with_features();
        command.other_options(self.network_flags());
        let resolved =
            run_metadata(&mut command).map_err(|error| self.ort_conflict().unwrap_or(error))?;
        let lacking = required.iter().filter(|feature| !is_on(&resolved, package, feature));
        Ok(lacking.map(|feature| self.feature_flag(package, feature)).collect())
    }

    /// Names the targets that are left out. The fix is this very command, with the features added.
    pub fn features_error(&self, left_out: &[LeftOut]) -> Error {
        let causes: Vec<String> = left_out.iter().map(ToString::to_string).collect();
        let mut features: Vec<&str> =
            left_out.iter().flat_map(|target| &target.features).map(String::as_str).collect();
        features.sort_unstable();
        features.dedup();

        let arguments = std::env::args_os().skip(1);
        let mut words: Vec<String> =
            arguments.map(|word| files::shell_word(&word.to_string_lossy())).collect();
        // Cargo passes the name of its subcommand on.
        if words.first().is_some_and(|first| first == "trtbench") {
            words.remove(0);
        }
        let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let flag =
            if self.variation.features.is_some() { "--against-features" } else { "--features" };
        words.insert(end_of_flags, format!("{flag} {}", features.join(",")));
        error!("{}", causes.join("; "); "run `cargo trtbench {}`", words.join(" "))
    }

    /// How `--features` names a feature of `package`.
    pub(super) fn feature_flag(&self, package: &Package, feature: &str) -> String {
        let is_root = self.metadata.root_package().is_some_and(|root| root.name == package.name);
        if is_root || feature.contains('/') {
            return feature.to_owned();
        }
        format!("{}/{feature}", package.name)
    }
}

/// Whether a feature of `package` is on. A feature of a dependency is written `crate/feature`.
fn is_on(resolved: &Metadata, package: &Package, feature: &str) -> bool {
    let node_of =
        |id: &PackageId| resolved.resolve.as_ref()?.nodes.iter().find(|node| node.id == *id);
    let has = |id: &PackageId, name: &str| {
        node_of(id).is_some_and(|node| node.features.iter().any(|enabled| **enabled == name))
    };
    let Some((key, feature)) = feature.split_once('/') else { return has(&package.id, feature) };
    let renamed = package.dependencies.iter().find(|found| found.rename.as_deref() == Some(key));
    let name = renamed.map_or(key, |dependency| &dependency.name);
    let mut dependencies = node_of(&package.id).into_iter().flat_map(|node| &node.dependencies);
    dependencies.any(|id| *resolved[id].name == name && has(id, feature))
}
