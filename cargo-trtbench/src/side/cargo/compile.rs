//! Compiles the selected bench targets, and describes how to start each binary.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use cargo_metadata::diagnostic::DiagnosticLevel;
use cargo_metadata::{Artifact, BuildScript, CompilerMessage, Message};
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::request::WORKER_VARIABLE;
use trtbench_runtime::client::Program;

use super::line_tables;
use super::manifest_limits::{self, ManifestLimit};
use super::project::{Project, package_folder};
use super::record::Compiled;
use super::reuse::Unit;
use super::targets::BenchTarget;
use super::variables::{self, Variables};
use crate::side::program::criterion::PORT_VARIABLE;
use crate::store;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// How many of the compiler's errors a row repeats. Cargo has printed them all.
const MOST_ERRORS: usize = 3;

/// A bench binary that can be a worker, or that has criterion benchmarks, or both.
#[derive(Clone)]
pub struct BenchBinary {
    pub package: String,
    /// The name of the bench target.
    pub name: String,
    pub program: Program,
    pub is_worker: bool,
    /// Whether it has criterion benchmarks, and those are wanted.
    pub runs_criterion: bool,
    pub limits: Vec<ManifestLimit>,
    /// How the binary was compiled. An archive of an earlier release does not say.
    pub build: Option<Arc<store::Build>>,
}

/// What a run of `cargo bench --no-run` produced.
#[derive(Default)]
struct Build {
    benches: Vec<Artifact>,
    compiled: Compiled,
    /// The folders of build scripts that cargo puts on the library path when it runs a binary.
    library_folders: Vec<PathBuf>,
}

impl Build {
    /// Cargo's description of a compiled bench target, and the path of its binary.
    fn executable(&self, bench: &BenchTarget) -> Result<(&Artifact, PathBuf)> {
        let name = &bench.target.name;
        let artifact = self.benches.iter().find(|artifact| {
            artifact.package_id == bench.package.id && artifact.target.name == *name
        });
        match artifact {
            Some(artifact @ Artifact { executable: Some(path), .. }) => Ok((artifact, path.into())),
            _ => bail!("cargo did not build `{name}`"),
        }
    }
}

impl Project {
    /// Compiles the selected bench targets.
    pub fn compile(&self) -> Result<Vec<BenchBinary>> {
        let selected = self.selected_targets()?;
        // The limits are read first, so that a mistyped key is found before the long compile.
        let mut limits = HashMap::new();
        for package in self.packages()? {
            limits.insert(&package.id, manifest_limits::read(&self.metadata, package, &selected)?);
        }
        let build = self.run_build(self.build_command(&selected, "json-render-diagnostics")?)?;
        let variables = self.variables()?;

        let mut binaries = Vec::new();
        for bench in selected {
            let (artifact, path) = build.executable(&bench)?;
            // A binary that lacks these names would ignore the variables, and run benchmarks of its own.
            let code = fs_err::read(&path)?;
            let contains = |name: &str| memchr::memmem::find(&code, name.as_bytes()).is_some();
            let is_worker = contains(WORKER_VARIABLE);
            let runs_criterion =
                self.options.criterion && bench.has_groups && contains(PORT_VARIABLE);
            if bench.has_attribute && !is_worker {
                bail!(
                    "the bench target `{}` does not start trtbench", bench.target.name;
                    "end it with `trtbench_runtime::main!();`, and give its [[bench]] `harness = false`"
                );
            }
            if is_worker || runs_criterion {
                // As under cargo, libraries are also found beside the binary and one folder up.
                let beside = path.ancestors().skip(1).take(2).map(Path::to_owned);
                let libraries = build.library_folders.iter().cloned().chain(beside).collect();
                let program = Program {
                    overrides: self.variation.overrides(),
                    ..program(path, package_folder(bench.package), &variables, libraries)?
                };
                binaries.push(BenchBinary {
                    package: bench.package.name.to_string(),
                    name: bench.target.name.clone(),
                    program,
                    is_worker,
                    runs_criterion,
                    limits: limits[&bench.package.id].clone(),
                    build: Some(self.record(bench.package, artifact, &build.compiled).into()),
                });
            } else if self.options.criterion && bench.has_groups && bench.has_main_macro {
                bail!(
                    "the bench target `{}` does not start criterion", bench.target.name;
                    "give its [[bench]] `harness = false`"
                );
            }
        }
        Ok(binaries)
    }

    /// After a failed compile, the compiler's first errors if all of them are in bench targets.
    pub fn bench_errors(&self) -> Option<String> {
        let mut cargo = self.build_command(&self.selected_targets().ok()?, "json").ok()?;
        let output = cargo.stdin(Stdio::null()).output().ok()?;
        let mut errors = Vec::new();
        for message in Message::parse_stream(output.stdout.as_slice()).flatten() {
            if let Message::CompilerMessage(CompilerMessage { target, message, .. }) = message
                && message.level == DiagnosticLevel::Error
            {
                if !target.is_bench() {
                    return None;
                }
                let span = message.spans.iter().find(|span| span.is_primary);
                let place = span.map(|span| {
                    format!(" (`{}:{}`)", files::name(span.file_name.as_ref()), span.line_start)
                });
                errors.push(message.message + &place.unwrap_or_default());
            }
        }
        errors.truncate(MOST_ERRORS);
        (!errors.is_empty()).then(|| errors.join("; "))
    }

    fn build_command(&self, selected: &[BenchTarget], message_format: &str) -> Result<Command> {
        let options = &self.options;
        let mut cargo = self.cargo("bench");
        self.pass_variables(&mut cargo)?;
        cargo.args(["--no-run", "--message-format", message_format]);
        cargo.arg("--target-dir").arg(self.target_dir());
        cargo.env("CARGO_BUILD_BUILD_DIR", self.build_dir());
        if let Some(profile) = &options.profile {
            cargo.args(["--profile", profile]);
        }
        if options.line_tables {
            cargo.args(line_tables::flags(&self.metadata, self.profile_name()));
        }
        for feature in &options.features {
            cargo.args(["--features", feature]);
        }
        if options.all_features {
            cargo.arg("--all-features");
        }
        if options.no_default_features {
            cargo.arg("--no-default-features");
        }
        // Every selected package affects which features are on, even one with no bench target.
        for package in self.packages()? {
            cargo.args(["--package", &package.id.repr]);
        }
        for bench in selected {
            cargo.args(["--bench", &bench.target.name]);
        }
        Ok(cargo)
    }

    fn run_build(&self, mut cargo: Command) -> Result<Build> {
        cargo.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = cargo.spawn().context("cannot run cargo")?;
        let stdout = child.stdout.take().expect("cargo's output is piped");
        let mut build = Build::default();
        for message in Message::parse_stream(BufReader::new(stdout)) {
            match message? {
                Message::CompilerArtifact(artifact) => self.record_artifact(artifact, &mut build),
                Message::BuildScriptExecuted(script) => self.record_script(script, &mut build),
                _ => {}
            }
        }
        if !child.wait()?.success() {
            let failure = error!("the benches did not compile"; "see cargo's messages above");
            return Err(self.ort_conflict().unwrap_or(failure));
        }
        Ok(build)
    }

    fn record_artifact(&self, artifact: Artifact, build: &mut Build) {
        let is_local = artifact.package_id.repr.starts_with("path+");
        for file in &artifact.filenames {
            self.units().push(Unit {
                package: artifact.package_id.clone(),
                local_manifest: is_local.then(|| PathBuf::from(&artifact.manifest_path)),
                product: file.into(),
            });
        }
        let features = build.compiled.entry(artifact.package_id.clone()).or_default();
        features.extend_from_slice(&artifact.features);
        if artifact.target.is_bench() {
            build.benches.push(artifact);
        }
    }

    fn record_script(&self, script: BuildScript, build: &mut Build) {
        let mut units = self.units();
        let compiled_script = units.iter().find(|unit| unit.package == script.package_id).cloned();
        if let Some(unit) = compiled_script {
            units.push(Unit { product: script.out_dir.into(), ..unit });
        }
        for path in &script.linked_paths {
            let folder = match path.as_str().split_once('=') {
                Some((kind, folder)) if !kind.contains('/') => PathBuf::from(folder),
                _ => PathBuf::from(path),
            };
            if folder.starts_with(self.target_dir()) || folder.starts_with(self.build_dir()) {
                build.library_folders.push(folder);
            }
        }
    }
}

/// Describes how to start a bench binary as cargo would: in its package's folder, with `variables`,
/// and with the folders of its own libraries before the user's, which may name another side's.
pub fn program(
    path: PathBuf,
    folder: &Path,
    variables: &Variables,
    library_folders: Vec<PathBuf>,
) -> Result<Program> {
    let mut env = variables::for_worker(variables);
    env.push(("CARGO_MANIFEST_DIR".into(), folder.into()));
    let configured =
        env.iter().find(|(name, _)| name == LIBRARY_PATH).map(|(_, value)| value.clone());
    let users_path = configured.or_else(|| std::env::var_os(LIBRARY_PATH)).unwrap_or_default();
    let search_path = library_folders.iter().cloned().chain(std::env::split_paths(&users_path));
    env.push((LIBRARY_PATH.into(), std::env::join_paths(search_path)?));
    Ok(Program {
        path,
        env,
        folder: Some(folder.to_owned()),
        library_folders,
        ..Program::default()
    })
}
