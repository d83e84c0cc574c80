//! Selects the bench targets that use trtbench, without compiling anything.

use cargo_metadata::{Package, Target};
use memchr::memmem;
use trtbench_protocol::error::{Result, bail};

use super::project::{Project, RUNTIME};
use super::variables::Variables;
use crate::store::LeftOut;

/// A bench target whose source file names the runtime crate.
pub(super) struct BenchTarget<'a> {
    pub package: &'a Package,
    pub target: &'a Target,
    /// Whether the source file contains `#[trt_bench`.
    pub has_attribute: bool,
}

/// Every bench target of a package whose source file names the runtime crate.
fn bench_targets(package: &Package) -> Result<Vec<BenchTarget<'_>>> {
    let Some(runtime) = package.dependencies.iter().find(|dependency| dependency.name == RUNTIME)
    else {
        return Ok(Vec::new());
    };
    let crate_name = runtime.rename.as_deref().unwrap_or(RUNTIME).replace('-', "_");
    let mut found = Vec::new();
    for target in package.targets.iter().filter(|target| target.is_bench()) {
        let source = fs_err::read(&target.src_path)?;
        let contains = |text: &str| memmem::find(&source, text.as_bytes()).is_some();
        if contains(&crate_name) {
            found.push(BenchTarget { package, target, has_attribute: contains("#[trt_bench") });
        }
    }
    Ok(found)
}

/// Whether `selected` holds every bench target of `package` that uses trtbench.
pub(super) fn is_fully_selected(package: &Package, selected: &[BenchTarget]) -> bool {
    let is_selected = |bench: &BenchTarget| {
        selected
            .iter()
            .any(|other| other.package.id == package.id && other.target.name == bench.target.name)
    };
    bench_targets(package).is_ok_and(|benches| benches.iter().all(is_selected))
}

/// The feature that a word of `--features` names, without its package.
fn bare_feature(flag: &str) -> &str {
    flag.rsplit('/').next().unwrap_or(flag)
}

impl Project {
    /// The bench targets that use trtbench and that cargo's flags select. Fails if there are none.
    pub(super) fn selected_targets(&self) -> Result<Vec<BenchTarget<'_>>> {
        let names = &self.options.benches;
        let (selected, left_out) = self.by_features()?;
        // Cargo skips a target whose required features are off, unless `--bench` names it.
        if !left_out.is_empty() && (selected.is_empty() || !names.is_empty()) {
            return Err(self.features_error(&left_out));
        }
        for name in names {
            if selected.iter().all(|bench| bench.target.name != *name) {
                bail!(
                    "no bench target `{name}` uses {RUNTIME}";
                    "check its name, and select its package with -p"
                );
            }
        }
        if selected.is_empty() {
            bail!(
                "no bench target here uses {RUNTIME}";
                "run `cargo trtbench init`, select a package with -p or --workspace, or pass --model"
            );
        }
        Ok(selected)
    }

    /// The bench targets that would be selected if their `required-features` were on.
    pub fn left_out(&self) -> Result<Vec<LeftOut>> {
        Ok(self.by_features()?.1)
    }

    /// The bench targets that use trtbench, in the selected packages and with the selected names.
    fn named_targets(&self) -> Result<Vec<BenchTarget<'_>>> {
        let names = &self.options.benches;
        let mut targets = Vec::new();
        for package in self.packages()? {
            targets.extend(bench_targets(package)?);
        }
        targets.retain(|bench| names.is_empty() || names.contains(&bench.target.name));
        Ok(targets)
    }

    /// Divides the targets into those that have their required features, and those that do not.
    fn by_features(&self) -> Result<(Vec<BenchTarget<'_>>, Vec<LeftOut>)> {
        let mut selected = Vec::new();
        let mut left_out = Vec::new();
        for bench in self.named_targets()? {
            let features = self.lacking_features(bench.package, &bench.target.required_features)?;
            if features.is_empty() {
                selected.push(bench);
            } else {
                let package = bench.package.name.to_string();
                left_out.push(LeftOut { package, target: bench.target.name.clone(), features });
            }
        }
        Ok((selected, left_out))
    }

    /// Whether `--features` names this feature.
    pub fn is_asked_for(&self, feature: &str) -> bool {
        self.options.named_features().any(|flag| bare_feature(flag) == feature)
    }

    /// Drops the flags that are meant for bench targets which `today` has and this older copy lacks.
    /// Returns whether any target can be compiled, and the targets that are left out.
    pub fn select_own_benches(&mut self, today: &Self) -> Result<(bool, Vec<LeftOut>)> {
        let own = self.named_targets()?;
        let mut later = today.named_targets()?;
        later.retain(|new| own.iter().all(|old| old.target.name != new.target.name));
        let packages = self.packages()?;
        let is_for_later_bench = |flag: &str| {
            let feature = bare_feature(flag);
            let mut required = later.iter().flat_map(|bench| &bench.target.required_features);
            required.any(|name| name == feature)
                && packages.iter().all(|package| !package.features.contains_key(feature))
        };
        let flags = self.options.named_features().filter(|flag| !is_for_later_bench(flag));
        self.options.features = flags.map(str::to_owned).collect();

        let (selected, left_out) = self.by_features()?;
        self.options.benches = selected.iter().map(|bench| bench.target.name.clone()).collect();
        Ok((!self.options.benches.is_empty(), left_out))
    }

    /// This older copy of `today`, whose manifests now have one of today's targets, with only that
    /// target selected. Its required features are turned on, since they may not have been defaults.
    pub fn for_bench(
        &self,
        today: &Self,
        package: &Package,
        target: &Target,
        variables: Variables,
    ) -> Result<Self> {
        let mut edited = self.read_again(today)?;
        if self.variation.features.is_none() {
            for feature in &target.required_features {
                let flag = edited.feature_flag(package, feature);
                edited.options.features.push(flag);
            }
        }
        edited.options.benches = vec![target.name.clone()];
        edited.lent_variables = variables;
        Ok(edited)
    }
}
