//! Finds and compiles the bench targets of a cargo project that use trtbench, and no others.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cargo_metadata::{CargoOpt, Message, Metadata, MetadataCommand, Package};
use trtbench_protocol::error::{Context, Result, bail, error, quoted};
use trtbench_protocol::request::WORKER_VARIABLE;
use trtbench_runtime::client::Program;

use super::manifest_limits::{self, ManifestLimit};
use super::reuse::Unit;
use super::variables::{self, Variables};

pub const RUNTIME: &str = "trtbench-runtime";

/// Which packages and bench targets to compile, and how. Each field is cargo's flag of that name.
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
}

impl CargoOptions {
    fn metadata(&self) -> MetadataCommand {
        let mut command = MetadataCommand::new();
        if let Some(path) = &self.manifest_path {
            command.manifest_path(path);
        }
        command
    }

    fn metadata_with_features(&self) -> MetadataCommand {
        let mut command = self.metadata();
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

pub struct Project {
    pub metadata: Metadata,
    args: CargoOptions,
    offline: bool,
    target_dir: PathBuf,
    /// Where cargo keeps what it compiles on the way.
    build_dir: PathBuf,
    /// The configuration files to use in place of those that cargo would find.
    configs: Option<Vec<PathBuf>>,
    units: Mutex<Vec<Unit>>,
}

/// A bench target that uses the runtime, with its source.
type Candidate<'a> = (&'a Package, &'a cargo_metadata::Target, String);

/// A bench binary that can be a worker.
pub struct BenchBinary {
    pub package: String,
    /// The name of its bench target.
    pub name: String,
    pub program: Program,
    pub limits: Vec<ManifestLimit>,
}

pub fn is_inside_project() -> bool {
    std::env::current_dir()
        .is_ok_and(|here| here.ancestors().any(|folder| folder.join("Cargo.toml").is_file()))
}

pub fn package_folder(package: &Package) -> &Path {
    package.manifest_path.parent().map_or(Path::new("/"), |folder| folder.as_std_path())
}

fn run_metadata(command: &mut MetadataCommand) -> Result<Metadata> {
    command.exec().map_err(|error| match error {
        cargo_metadata::Error::CargoMetadata { stderr } => {
            error!("{}", stderr.trim().trim_start_matches("error: "))
        }
        other => error!("cannot run cargo: {other}"),
    })
}

/// The bench targets whose source names the runtime, with the source.
fn benches(package: &Package) -> Result<Vec<(&cargo_metadata::Target, String)>> {
    let Some(runtime) = package.dependencies.iter().find(|it| it.name == RUNTIME) else {
        return Ok(Vec::new());
    };
    let (name, mut found) =
        (runtime.rename.as_deref().unwrap_or(RUNTIME).replace('-', "_"), Vec::new());
    for target in package.targets.iter().filter(|target| target.is_bench()) {
        let source = String::from_utf8_lossy(&fs_err::read(&target.src_path)?).into_owned();
        found.extend(source.contains(&name).then_some((target, source)));
    }
    Ok(found)
}

impl Project {
    pub fn find(args: &CargoOptions, offline: bool) -> Result<Self> {
        let metadata = run_metadata(args.metadata().no_deps()).or_help(
            "run this in a cargo project, or pass --model or --archive, which need none",
        )?;
        let target_dir: PathBuf = metadata.target_directory.clone().into();
        let build_dir = metadata.build_directory.clone().map_or(target_dir.clone(), Into::into);
        let (args, units) = (args.clone(), Mutex::default());
        Ok(Self { metadata, args, offline, target_dir, build_dir, configs: None, units })
    }

    /// The project that the working directory is in, if there is one and cargo is at hand.
    pub fn around() -> Option<Self> {
        is_inside_project().then(|| Self::find(&CargoOptions::default(), true).ok()).flatten()
    }

    /// The same packages in another tree.
    pub fn elsewhere(
        &self,
        manifest: PathBuf,
        target_dir: PathBuf,
        configs: Option<Vec<PathBuf>>,
    ) -> Result<Self> {
        let mut args = self.args.clone();
        args.manifest_path = Some(manifest);
        let build_dir = target_dir.clone();
        let mut other = Self { target_dir, build_dir, configs, ..Self::find(&args, self.offline)? };
        // What is new in this tree is not asked of the other.
        let (members, ours) = (other.metadata.workspace_packages(), self.packages()?);
        let shared =
            members.into_iter().filter(|it| ours.iter().any(|package| package.name == it.name));
        other.args.workspace = false;
        other.args.packages = shared.map(|package| package.name.to_string()).collect();
        Ok(other)
    }

    /// The workspace's limits, then the package's.
    fn limits(&self, package: &Package, chosen: &[Candidate]) -> Result<Vec<ManifestLimit>> {
        let all_chosen = |package: &&Package| {
            let is_chosen =
                |name: &str| chosen.iter().any(|it| it.0.id == package.id && it.1.name == name);
            benches(package).is_ok_and(|all| all.iter().all(|(target, _)| is_chosen(&target.name)))
        };
        let workspace = self.metadata.workspace_packages().iter().all(all_chosen);
        let workspace = workspace.then(|| "[workspace.metadata.trtbench]".to_owned());
        let own = all_chosen(&package)
            .then(|| format!("[package.metadata.trtbench] of `{}`", package.name));
        let tables = [
            (manifest_limits::limits(&self.metadata.workspace_metadata, "workspace")?, workspace),
            (manifest_limits::limits(&package.metadata, "package")?, own),
        ];
        let written = |(texts, table): (Vec<String>, Option<String>)| {
            texts.into_iter().map(move |text| ManifestLimit { text, table: table.clone() })
        };
        Ok(tables.into_iter().flat_map(written).collect())
    }

    pub fn build_dir(&self) -> &Path {
        &self.build_dir
    }

    /// What the last compile was made of.
    pub fn units(&self) -> MutexGuard<'_, Vec<Unit>> {
        self.units.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there is any selected bench target, without compiling.
    pub fn check_benches(&self) -> Result<()> {
        self.candidates().map(drop)
    }

    pub fn root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    pub fn target_dir(&self) -> &Path {
        &self.target_dir
    }

    /// The packages that cargo's own flags select.
    pub fn packages(&self) -> Result<Vec<&Package>> {
        let (flags, members) = (&self.args, self.metadata.workspace_packages());
        if let Some(name) =
            flags.packages.iter().find(|&name| members.iter().all(|it| *it.name != *name))
        {
            bail!("the workspace has no package `{name}`"; "it has {}", quoted(members.iter().map(|it| &it.name)));
        }
        let defaults = self.metadata.workspace_default_packages();
        let chosen = |package: &&Package| match flags.workspace {
            true => !flags.exclude.contains(&package.name),
            false if flags.packages.is_empty() => defaults.contains(package),
            false => flags.packages.contains(&package.name),
        };
        Ok(members.into_iter().filter(chosen).collect())
    }

    /// The selected ones of [`benches`].
    fn candidates(&self) -> Result<Vec<Candidate<'_>>> {
        let mut found = Vec::new();
        for package in self.packages()? {
            for (target, source) in benches(package)? {
                if self.args.benches.contains(&target.name)
                    || self.args.benches.is_empty() && self.has_features(package, target)?
                {
                    found.push((package, target, source));
                }
            }
        }
        if let Some(name) =
            self.args.benches.iter().find(|&name| found.iter().all(|it| it.1.name != *name))
        {
            bail!("no bench target `{name}` uses {RUNTIME}"; "check its name, and select its package with -p");
        }
        if found.is_empty() {
            bail!("no bench target here uses {RUNTIME}"; "run `cargo trtbench init`, select a package with -p or --workspace, or pass --model");
        }
        Ok(found)
    }

    /// Cargo passes over a target whose required features are off, unless it is named.
    fn has_features(&self, package: &Package, target: &cargo_metadata::Target) -> Result<bool> {
        if target.required_features.is_empty() {
            return Ok(true);
        }
        let mut command = self.args.metadata_with_features();
        command.other_options(self.network_flags());
        let nodes = run_metadata(&mut command)
            .map_err(|error| self.ort_conflict().unwrap_or(error))?
            .resolve
            .map(|resolve| resolve.nodes)
            .unwrap_or_default();
        let on: Vec<_> = nodes
            .into_iter()
            .filter(|node| node.id == package.id)
            .flat_map(|node| node.features)
            .collect();
        Ok(target
            .required_features
            .iter()
            .all(|needed| needed.contains('/') || on.iter().any(|it| **it == *needed)))
    }

    fn network_flags(&self) -> Vec<String> {
        let flags = [("--offline", self.offline), ("--locked", self.args.locked)];
        flags.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned()).collect()
    }

    /// A cargo command for this project, with its configuration.
    pub(super) fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.arg(subcommand).args(self.network_flags());
        if let Some(configs) = &self.configs {
            // Cargo reads the files above its working directory, and the root has none.
            cargo.current_dir("/");
            cargo.args(configs.iter().flat_map(|path| ["--config".as_ref(), path.as_os_str()]));
        }
        cargo.args(
            self.args
                .manifest_path
                .iter()
                .flat_map(|path| ["--manifest-path".as_ref(), path.as_os_str()]),
        );
        cargo
    }

    fn variables(&self) -> Result<Variables> {
        let found = variables::configs_above(&std::env::current_dir()?);
        variables::read(&variables::with_home(self.configs.clone().unwrap_or(found)))
    }

    fn cargo_bench(&self) -> Command {
        let (mut cargo, features) = (self.cargo("bench"), &self.args);
        cargo.args(["--no-run", "--message-format=json-render-diagnostics"]);
        cargo
            .arg("--target-dir")
            .arg(self.target_dir())
            .env("CARGO_BUILD_BUILD_DIR", &self.build_dir);
        cargo.args(self.args.profile.iter().flat_map(|profile| ["--profile", profile]));
        cargo.args(features.features.iter().flat_map(|feature| ["--features", feature]));
        cargo.args(features.all_features.then_some("--all-features"));
        cargo.args(features.no_default_features.then_some("--no-default-features"));
        cargo
    }

    fn note(&self, message: &Message) {
        let mut units = self.units();
        match message {
            Message::CompilerArtifact(artifact) => {
                let is_local = artifact.package_id.repr.starts_with("path+");
                let local = is_local.then(|| PathBuf::from(&artifact.manifest_path));
                let unit = |file| Unit {
                    package: artifact.package_id.clone(),
                    local: local.clone(),
                    product: PathBuf::from(file),
                };
                units.extend(artifact.filenames.iter().map(unit));
            }
            Message::BuildScriptExecuted(script) => {
                let compiled = units.iter().find(|unit| unit.package == script.package_id).cloned();
                units.extend(
                    compiled.map(|unit| Unit { product: script.out_dir.clone().into(), ..unit }),
                );
            }
            _ => {}
        }
    }

    /// Compiles the selected bench targets.
    pub fn compile(&self) -> Result<Vec<BenchBinary>> {
        // A mistyped key in a manifest is found before the long compile.
        let candidates = self.candidates()?;
        let mut limits = HashMap::new();
        for package in self.packages()? {
            limits.insert(&package.id, self.limits(package, &candidates)?);
        }
        let mut cargo = self.cargo_bench();
        // Every selected package counts for the features, even one with no such bench.
        cargo.args(self.packages()?.iter().flat_map(|package| ["--package", &package.id.repr]));
        cargo.args(candidates.iter().flat_map(|(_, target, _)| ["--bench", &target.name]));
        let mut child = cargo
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run cargo")?;
        let (mut artifacts, mut library_folders) = (Vec::new(), Vec::new());
        for message in child
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| Message::parse_stream(BufReader::new(out)))
        {
            let message = message?;
            self.note(&message);
            match message {
                Message::CompilerArtifact(artifact) if artifact.target.is_bench() => {
                    artifacts.push(artifact)
                }
                // Cargo puts these on the library path when it runs a binary.
                Message::BuildScriptExecuted(script) => library_folders.extend(
                    (script
                        .linked_paths
                        .iter()
                        .map(|path| PathBuf::from(path.as_str().trim_start_matches("native="))))
                    .filter(|path| path.starts_with(self.target_dir())),
                ),
                _ => {}
            }
        }
        if !child.wait()?.success() {
            return Err(self.ort_conflict().unwrap_or_else(
                || error!("the benches did not compile"; "see cargo's messages above"),
            ));
        }
        let (mut compiled, variables) = (Vec::new(), self.variables()?);
        for (package, target, source) in candidates {
            let artifact = artifacts
                .iter()
                .find(|it| it.package_id == package.id && it.target.name == target.name);
            let path = artifact
                .and_then(|it| it.executable.clone())
                .ok_or_else(|| error!("cargo did not build `{}`", target.name))?;
            // Without this name in it, a binary is no worker and would run its own benchmarks.
            if memchr::memmem::find(&fs_err::read(&path)?, WORKER_VARIABLE.as_bytes()).is_some() {
                let program = Program {
                    library_folders: library_folders.clone(),
                    ..program(path.into(), package_folder(package), &variables)
                };
                compiled.push(BenchBinary {
                    package: package.name.to_string(),
                    name: target.name.clone(),
                    program,
                    limits: limits[&package.id].clone(),
                });
            } else if source.contains("#[trt_bench") {
                bail!(
                    "the bench target `{}` does not start trtbench", target.name;
                    "end it with `trtbench_runtime::main!();`, and give its [[bench]] `harness = false`"
                );
            }
        }
        Ok(compiled)
    }
}

/// A bench binary that runs in its package's folder, as under cargo.
pub fn program(path: PathBuf, folder: &Path, variables: &Variables) -> Program {
    Program {
        path,
        env: variables::to_set(variables)
            .chain([("CARGO_MANIFEST_DIR".into(), folder.into())])
            .collect(),
        folder: Some(folder.to_owned()),
        ..Program::default()
    }
}
