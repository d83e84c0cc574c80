//! Gives the old side's project its own features and variables.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;

use cargo_metadata::Package;
use memchr::memmem;
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::files;

use super::project::Project;
use super::reuse::{self, Unit};
use crate::side::variation::Variation;

/// The file in a build directory that says which variables its contents were compiled with.
const VARIABLES_STAMP: &str = ".trtbench-variables";

impl Project {
    /// This project with another set-up. It must have a build directory of its own.
    pub fn varied(mut self, variation: &Variation) -> Result<Self> {
        if let Some(features) = &variation.features {
            self.check_features(features)?;
            self.options.features.clone_from(features);
            self.options.all_features = false;
        }
        self.variation = variation.clone();
        Ok(self)
    }

    /// Refuses a feature that no selected package has. Cargo checks those of dependencies.
    fn check_features(&self, features: &[String]) -> Result<()> {
        let packages = self.packages()?;
        for feature in features {
            if packages.iter().all(|package| feature_in(package, feature).is_none()) {
                let known: BTreeSet<&String> =
                    packages.iter().flat_map(|package| package.features.keys()).collect();
                bail!(
                    "--against-features names `{feature}`, and the old side has no such feature";
                    "its features are: {}", quoted(known)
                );
            }
        }
        Ok(())
    }

    /// The features that the flags turn on, with all that those imply, each after its package.
    pub fn resolved_features(&self) -> Result<BTreeSet<(&str, &str)>> {
        let mut resolved = BTreeSet::new();
        for package in self.packages()? {
            let named = self.options.named_features();
            let mut pending: Vec<&str> =
                named.filter_map(|name| feature_in(package, name)).collect();
            if self.options.all_features {
                pending.extend(package.features.keys().map(String::as_str));
            }
            if !self.options.no_default_features && package.features.contains_key("default") {
                pending.push("default");
            }
            while let Some(feature) = pending.pop() {
                if resolved.insert((package.name.as_str(), feature)) {
                    let implied = package.features.get(feature).into_iter().flatten();
                    pending.extend(implied.map(String::as_str));
                }
            }
        }
        Ok(resolved)
    }

    /// The value that a variable has in this project's workers.
    pub fn value_of(&self, name: &str) -> Result<Option<OsString>> {
        let configured = super::variables::for_worker(&self.variables()?);
        let value = configured.into_iter().find(|(key, _)| key == name).map(|(_, value)| value);
        Ok(value.or_else(|| std::env::var_os(name)))
    }

    /// Hands the variables of the set-up to cargo, and so to rustc and to build scripts.
    pub(super) fn pass_variables(&self, cargo: &mut Command) -> Result<()> {
        let configured = self.variables()?;
        if self.variation.variables.contains_key("RUSTFLAGS") {
            // Cargo would prefer this one.
            cargo.env_remove("CARGO_ENCODED_RUSTFLAGS");
        }
        for (name, value) in &self.variation.variables {
            cargo.env(name, value);
            if configured.get(name).is_some_and(|variable| variable.force) {
                let key = toml_edit::Key::new(name);
                cargo.arg("--config").arg(format!("env.{key}.force=false"));
            }
        }
        Ok(())
    }

    /// Copies the compiled dependencies of `new` into this project's build directory. The units that
    /// `is_own` accepts are left for cargo to compile.
    pub fn reuse(&self, new: &Self, is_own: impl Fn(&Unit) -> bool) -> Result<()> {
        new.clear_loose_libraries(self)?;
        let units = new.units();
        let mut shared: Vec<&Unit> = units.iter().filter(|unit| !is_own(unit)).collect();
        if !self.variation.variables.is_empty() {
            // A further copy would replace the crates that have been compiled here with the variables.
            if self.keep_if_compiled_alike(&shared)? {
                return Ok(());
            }
            let readers = shared.iter().filter(|unit| self.is_script_that_names_a_variable(unit));
            let readers: BTreeSet<_> = readers.map(|unit| unit.package.clone()).collect();
            shared.retain(|unit| !readers.contains(&unit.package));
        }
        reuse::copy(shared.into_iter(), new.build_dir(), self.build_dir())
    }

    /// Cargo runs a build script again only for the variables that the script has declared.
    fn is_script_that_names_a_variable(&self, unit: &Unit) -> bool {
        files::name(&unit.product).starts_with("build-script-")
            && std::fs::read(&unit.product).is_ok_and(|script| {
                let mut names = self.variation.variables.keys();
                names.any(|name| memmem::find(&script, name.as_bytes()).is_some())
            })
    }

    /// Empties the build directory, unless it was filled with these variables and these dependencies.
    /// Returns whether it was kept.
    fn keep_if_compiled_alike(&self, dependencies: &[&Unit]) -> Result<bool> {
        let modified = |unit: &Unit| unit.product.metadata().ok()?.modified().ok();
        let products: BTreeSet<_> =
            dependencies.iter().map(|unit| (files::name(&unit.product), modified(unit))).collect();
        let key = Key::new("build").field("variables", &self.variation.variables);
        let stamp = key.field("dependencies", &products).digest().to_string();
        let file = self.build_dir().join(VARIABLES_STAMP);
        if std::fs::read_to_string(&file).is_ok_and(|found| found == stamp) {
            return Ok(true);
        }
        if self.build_dir().exists() {
            fs_err::remove_dir_all(self.build_dir())?;
        }
        files::write(&file, stamp).map(|()| false)
    }
}

/// What a feature on the command line is called in `package`, if it applies to that package.
fn feature_in<'a>(package: &Package, feature: &'a str) -> Option<&'a str> {
    let own = feature.strip_prefix(&format!("{}/", package.name)).unwrap_or(feature);
    let is_known = match own.split_once('/') {
        Some((name, _)) => package.dependencies.iter().any(|dependency| {
            dependency.rename.as_ref().unwrap_or(&dependency.name) == name.trim_end_matches('?')
        }),
        None => own == "default" || package.features.contains_key(own),
    };
    is_known.then_some(own)
}
