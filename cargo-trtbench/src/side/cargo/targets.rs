//! Selects the bench targets that use trtbench or criterion, without compiling anything.

use cargo_metadata::{Package, Target};
use trtbench_protocol::error::{Result, bail};

use super::project::{Project, RUNTIME};
use super::variables::Variables;
use crate::store::LeftOut;

const CRITERION: &str = "criterion";

/// A bench target whose source file names the runtime crate or criterion.
pub(super) struct BenchTarget<'a> {
    pub package: &'a Package,
    pub target: &'a Target,
    /// Whether the source file contains `#[trt_bench`.
    pub has_attribute: bool,
    uses_runtime: bool,
    /// Whether it has criterion groups, on their own or as arguments of `main!`.
    pub has_groups: bool,
    /// Whether the source file contains `criterion_main!`.
    pub has_main_macro: bool,
}

impl BenchTarget<'_> {
    /// Whether it may have `#[trt_bench]` functions, which can also be in its modules.
    fn may_declare(&self) -> bool {
        self.has_attribute || (self.uses_runtime && !self.has_groups)
    }
}

/// Every bench target of a package whose source file names the runtime crate or criterion.
fn bench_targets(package: &Package) -> Result<Vec<BenchTarget<'_>>> {
    // A crate such as CodSpeed's takes criterion's place under criterion's name.
    let crate_name = |name: &str| {
        let mut dependencies = package.dependencies.iter();
        let found =
            dependencies.find(|used| used.name == name || used.rename.as_deref() == Some(name))?;
        Some(found.rename.as_deref().unwrap_or(name).replace('-', "_"))
    };
    let [runtime, criterion] = [RUNTIME, CRITERION].map(crate_name);
    if runtime.is_none() && criterion.is_none() {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for target in package.targets.iter().filter(|target| target.is_bench()) {
        let source = String::from_utf8_lossy(&fs_err::read(&target.src_path)?).into_owned();
        let names = |name: &Option<String>| name.as_ref().is_some_and(|name| source.contains(name));
        let uses_runtime = names(&runtime);
        let has_groups =
            if uses_runtime { has_main_with_arguments(&source) } else { names(&criterion) };
        if uses_runtime || has_groups {
            let has_attribute = uses_runtime && source.contains("#[trt_bench");
            let has_main_macro = source.contains("criterion_main!");
            found.push(BenchTarget {
                package,
                target,
                has_attribute,
                uses_runtime,
                has_groups,
                has_main_macro,
            });
        }
    }
    Ok(found)
}

/// Whether `main!` or `criterion_main!` is given any group.
fn has_main_with_arguments(source: &str) -> bool {
    let after_main = source.split("main!").skip(1);
    after_main
        .filter_map(|rest| rest.trim_start().strip_prefix(['(', '{', '[']))
        .any(|arguments| !arguments.trim_start().starts_with([')', '}', ']']))
}

/// Whether `selected` holds every bench target of `package` that uses trtbench.
pub(super) fn is_fully_selected(package: &Package, selected: &[BenchTarget]) -> bool {
    let is_selected = |bench: &BenchTarget| {
        selected
            .iter()
            .any(|other| other.package.id == package.id && other.target.name == bench.target.name)
    };
    bench_targets(package)
        .is_ok_and(|benches| benches.iter().filter(|bench| bench.uses_runtime).all(is_selected))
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
                    "no bench target `{name}` uses {RUNTIME} or criterion";
                    "check its name, and select its package with -p"
                );
            }
        }
        if selected.is_empty() {
            bail!(
                "no bench target here uses {RUNTIME} or criterion";
                "run `cargo trtbench init`, select a package with -p or --workspace, pass --model, or time a program with `cargo trtbench exec`"
            );
        }
        Ok(selected)
    }

    /// The bench targets that would be selected if their `required-features` were on.
    pub fn left_out(&self) -> Result<Vec<LeftOut>> {
        Ok(self.by_features()?.1)
    }

    /// Whether the selected targets have only criterion groups, or `--bench` names such a target.
    pub(super) fn has_only_criterion(&self) -> Result<bool> {
        let targets = self.named_targets_of_any_kind()?;
        let mut only_groups = targets.iter().map(|bench| !bench.may_declare());
        Ok(if self.options.benches.is_empty() {
            only_groups.all(|only| only)
        } else {
            only_groups.any(|only| only)
        })
    }

    /// The wanted bench targets, in the selected packages and with the selected names.
    fn named_targets(&self) -> Result<Vec<BenchTarget<'_>>> {
        let mut targets = self.named_targets_of_any_kind()?;
        targets.retain(|bench| bench.uses_runtime || self.options.criterion);
        Ok(targets)
    }

    fn named_targets_of_any_kind(&self) -> Result<Vec<BenchTarget<'_>>> {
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
