//! A cargo workspace: its folders, its selected packages, and how to run cargo on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cargo_metadata::{Metadata, MetadataCommand, Package};
use trtbench_protocol::error::{Context, Error, Result, bail, error, quoted};

use super::options::CargoOptions;
use super::reuse::Unit;
use super::variables::{self, Variables};
use crate::side::variation::Variation;

/// The crate that a package depends on to declare benchmarks.
pub const RUNTIME: &str = "trtbench-runtime";

/// Whether a package is the runtime, or one of trtbench's crates that the runtime is made of.
pub fn is_part_of_runtime(package: &str) -> bool {
    [RUNTIME, "trtbench-graph", "trtbench-macros", "trtbench-protocol"].contains(&package)
}

/// A cargo workspace, with the flags that select its packages and bench targets.
pub struct Project {
    pub metadata: Metadata,
    pub(super) options: CargoOptions,
    /// The set-up of an old side, if that differs from the user's own.
    pub(super) variation: Variation,
    offline: bool,
    target_dir: PathBuf,
    /// The folder of cargo's intermediate build products.
    build_dir: PathBuf,
    /// The configuration files to use in place of those that cargo would find.
    configs: Option<Vec<PathBuf>>,
    /// The `[env]` variables that an old revision takes from today's configuration.
    pub(super) lent_variables: Variables,
    units: Mutex<Vec<Unit>>,
}

/// Whether there is a `Cargo.toml` in the working directory or above it.
pub fn is_inside_project() -> bool {
    std::env::current_dir()
        .is_ok_and(|here| here.ancestors().any(|folder| folder.join("Cargo.toml").is_file()))
}

pub fn package_folder(package: &Package) -> &Path {
    package.manifest_path.parent().map_or(Path::new("/"), |folder| folder.as_std_path())
}

/// Turns what a failed cargo command printed into an error.
pub(super) fn cargo_error(stderr: &str) -> Error {
    error!("{}", stderr.trim().trim_start_matches("error: "))
}

pub(super) fn run_metadata(command: &mut MetadataCommand) -> Result<Metadata> {
    command.exec().map_err(|error| match error {
        cargo_metadata::Error::CargoMetadata { stderr } => cargo_error(&stderr),
        other => error!("cannot run cargo: {other}"),
    })
}

impl Project {
    /// Finds the user's project. Criterion's benchmarks are the default where it has no others.
    pub fn find(options: &CargoOptions, offline: bool) -> Result<Self> {
        let mut project = Self::read(options, offline)?;
        project.options.criterion |= project.has_only_criterion().unwrap_or(false);
        Ok(project)
    }

    fn read(options: &CargoOptions, offline: bool) -> Result<Self> {
        let metadata = run_metadata(options.metadata_command().no_deps()).or_help(
            "run this in a cargo project, or pass --model or --archive, which need none",
        )?;
        let target_dir = PathBuf::from(&metadata.target_directory);
        let build_dir = metadata.build_directory.as_ref().map_or(target_dir.clone(), PathBuf::from);
        Ok(Self {
            metadata,
            options: options.clone(),
            variation: Variation::default(),
            offline,
            target_dir,
            build_dir,
            configs: None,
            lent_variables: Variables::new(),
            units: Mutex::default(),
        })
    }

    /// The project that the working directory is in, if there is one and cargo is installed.
    pub fn around() -> Option<Self> {
        if !is_inside_project() {
            return None;
        }
        Self::find(&CargoOptions::default(), true).ok()
    }

    /// Selects this project's packages in another copy of the workspace, such as an old revision.
    pub fn in_other_tree(
        &self,
        manifest: PathBuf,
        target_dir: PathBuf,
        configs: Option<Vec<PathBuf>>,
    ) -> Result<Self> {
        let options = CargoOptions { manifest_path: Some(manifest), ..self.options.clone() };
        let found = Self::read(&options, self.offline)?;
        let mut other = Self { build_dir: target_dir.clone(), target_dir, configs, ..found };

        // A package that only this tree has must not be requested from the other tree.
        let selected = self.packages()?;
        let members = other.metadata.workspace_packages();
        let mut unselected: Vec<String> =
            members.iter().map(|member| member.name.to_string()).collect();
        unselected.retain(|name| selected.iter().all(|package| *package.name != *name));
        other.options.workspace = true;
        other.options.packages = Vec::new();
        other.options.exclude = unselected;
        Ok(other)
    }

    /// Reads this copy of `today`'s workspace again, after its manifests were edited.
    pub(super) fn read_again(&self, today: &Self) -> Result<Self> {
        let manifest = self.root().join("Cargo.toml");
        let mut edited =
            today.in_other_tree(manifest, self.target_dir.clone(), self.configs.clone())?;
        edited.options =
            CargoOptions { exclude: edited.options.exclude, locked: false, ..self.options.clone() };
        edited.variation = self.variation.clone();
        Ok(edited)
    }

    pub fn member(&self, name: &str) -> Option<&Package> {
        self.metadata.workspace_packages().into_iter().find(|member| *member.name == name)
    }

    pub fn profile_name(&self) -> &str {
        self.options.profile.as_deref().unwrap_or("bench")
    }

    pub fn root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    pub fn target_dir(&self) -> &Path {
        &self.target_dir
    }

    pub fn build_dir(&self) -> &Path {
        &self.build_dir
    }

    /// The crates and build script runs that went into the compiled benches.
    pub fn units(&self) -> MutexGuard<'_, Vec<Unit>> {
        self.units.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The packages that cargo's own flags select.
    pub fn packages(&self) -> Result<Vec<&Package>> {
        let options = &self.options;
        let mut members = self.metadata.workspace_packages();
        for name in &options.packages {
            if members.iter().all(|member| *member.name != *name) {
                let names = quoted(members.iter().map(|member| &member.name));
                bail!("the workspace has no package `{name}`"; "choose one of {names}");
            }
        }
        let defaults = self.metadata.workspace_default_packages();
        members.retain(|package| {
            if options.workspace {
                !options.exclude.contains(&package.name)
            } else if options.packages.is_empty() {
                defaults.contains(package)
            } else {
                options.packages.contains(&package.name)
            }
        });
        Ok(members)
    }

    pub(super) fn network_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.offline {
            flags.push("--offline".to_owned());
        }
        if self.options.locked {
            flags.push("--locked".to_owned());
        }
        flags
    }

    /// A cargo command for this project, with the project's configuration.
    pub(super) fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.arg(subcommand).args(self.network_flags());
        cargo.envs(variables::for_worker(&self.lent_variables));
        if let Some(configs) = &self.configs {
            // Cargo reads the configuration files above its working directory, and `/` has none.
            cargo.current_dir("/");
            for config in configs {
                cargo.arg("--config").arg(config);
            }
        }
        if let Some(manifest) = &self.options.manifest_path {
            cargo.arg("--manifest-path").arg(manifest);
        }
        cargo
    }

    /// The `[env]` variables of the configuration that [`Self::cargo`] runs with.
    pub fn variables(&self) -> Result<Variables> {
        let mut variables = variables::read(&self.config_files()?)?;
        variables.extend(self.lent_variables.clone());
        Ok(variables)
    }

    /// The configuration files that [`Self::cargo`] runs with. Each overrides those before it.
    pub(super) fn config_files(&self) -> Result<Vec<PathBuf>> {
        let Some(own_configs) = &self.configs else {
            return Ok(variables::configs_for(&std::env::current_dir()?));
        };
        let mut configs = variables::configs_for(Path::new("/"));
        configs.extend_from_slice(own_configs);
        Ok(configs)
    }
}
