//! Selects the bench targets that use trtbench, without compiling anything.

use cargo_metadata::{Package, Target};
use memchr::memmem;
use trtbench_protocol::error::{Result, bail};

use super::project::{Project, RUNTIME, run_metadata};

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

impl Project {
    /// Fails if cargo's flags select no bench target that uses trtbench.
    pub fn check_benches(&self) -> Result<()> {
        self.selected_targets()?;
        Ok(())
    }

    /// The bench targets that use trtbench and that cargo's flags select.
    pub(super) fn selected_targets(&self) -> Result<Vec<BenchTarget<'_>>> {
        let names = &self.options.benches;
        let mut selected = Vec::new();
        for package in self.packages()? {
            for bench in bench_targets(package)? {
                // Cargo skips a target whose required features are off, unless `--bench` names it.
                let is_selected = if names.is_empty() {
                    self.has_required_features(&bench)?
                } else {
                    names.contains(&bench.target.name)
                };
                if is_selected {
                    selected.push(bench);
                }
            }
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

    fn has_required_features(&self, bench: &BenchTarget) -> Result<bool> {
        let required = &bench.target.required_features;
        if required.is_empty() {
            return Ok(true);
        }
        let enabled = self.enabled_features(bench.package)?;
        // A feature of a dependency, written `crate/feature`, is left for cargo to check.
        Ok(required.iter().all(|feature| feature.contains('/') || enabled.contains(feature)))
    }

    fn enabled_features(&self, package: &Package) -> Result<Vec<String>> {
        let mut command = self.options.metadata_command_with_features();
        command.other_options(self.network_flags());
        let metadata =
            run_metadata(&mut command).map_err(|error| self.ort_conflict().unwrap_or(error))?;
        let nodes = metadata.resolve.map(|resolve| resolve.nodes).unwrap_or_default();
        let own_nodes = nodes.iter().filter(|node| node.id == package.id);
        Ok(own_nodes.flat_map(|node| &node.features).map(ToString::to_string).collect())
    }
}
