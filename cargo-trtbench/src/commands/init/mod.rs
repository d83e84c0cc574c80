//! `init`: adds the dev-dependency, a bench target and a first bench file to a crate.

mod bench_file;
mod folder;
mod manifest;
mod open_sizes;
mod undo;

use std::path::{Path, PathBuf};

use cargo_metadata::Package;
use trtbench_graph::model::signature;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;

use self::undo::Undo;
use crate::cli::InitArgs;
use crate::report::console;
use crate::side::cargo::{CargoOptions, Project, RUNTIME, package_folder};
use crate::side::git;

const SAMPLE_MODEL: &str = "benches/sample.onnx";

/// The changes that `init` makes to a package.
struct Changes<'a> {
    package: &'a Package,
    bench_file: PathBuf,
    /// The new text of the package's `Cargo.toml`.
    manifest_text: String,
    /// The runtime's folder, if the new dependency names the runtime by `path`.
    runtime_path: Option<PathBuf>,
    model: Option<PathBuf>,
    /// Whether `model` is the sample model, since the user named none.
    uses_sample: bool,
    /// Whether the bench file times the application's own code.
    is_app: bool,
}

pub fn run(args: &InitArgs) -> Result<()> {
    if let Some(folder) = args.model.as_ref().filter(|path| path.is_dir()) {
        return folder::run(folder, &args.common);
    }
    check_target_name(&args.name)?;
    let project = find_project(args)?;
    let [package] = project.packages()?[..] else {
        bail!("the workspace has several packages"; "choose one with -p")
    };
    let bench_file = new_bench_file(package, &args.name)?;

    // The lock file is put back at once, so that it changes only for the edited manifest.
    let mut undo = Undo::default();
    undo.remember(&project.lock_file())?;
    let resolved = project.resolve().context("the crate's dependencies do not resolve as they are");
    undo.restore()?;
    let has_own_ort = resolved?.has_own_ort();

    let changes = Changes::plan(args, package, bench_file, has_own_ort)?;
    if let Err(error) = changes.apply(&project, &mut undo) {
        undo.restore()?;
        return Err(error);
    }
    changes.report(&project);
    Ok(())
}

fn check_target_name(name: &str) -> Result<()> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if name.is_empty() || !name.chars().all(is_allowed) {
        bail!("`{name}` cannot name a bench target"; "use letters, digits, `_` and `-`");
    }
    Ok(())
}

fn find_project(args: &InitArgs) -> Result<Project> {
    let options = CargoOptions {
        manifest_path: args.manifest.manifest_path.clone(),
        packages: Vec::from_iter(args.package.clone()),
        ..CargoOptions::default()
    };
    Project::find(&options, args.common.offline)
        .map_err(|error| error.with_help("run this in a crate; `cargo new` makes one"))
}

/// The path of the file for a new bench target. Fails if the package has such a target or file.
fn new_bench_file(package: &Package, name: &str) -> Result<PathBuf> {
    let path = package_folder(package).join(format!("benches/{name}.rs"));
    let has_target = package.targets.iter().any(|target| target.is_bench() && target.name == name);
    if has_target || path.exists() {
        bail!(
            "the crate has a bench target `{name}` already";
            "choose another with --name, or run `cargo trtbench`"
        );
    }
    Ok(path)
}

impl<'a> Changes<'a> {
    fn plan(
        args: &InitArgs,
        package: &'a Package,
        bench_file: PathBuf,
        has_own_ort: bool,
    ) -> Result<Self> {
        let has_runtime = package.dependencies.iter().any(|dependency| dependency.name == RUNTIME);
        let dependency = (!has_runtime).then(|| manifest::runtime_dependency(has_own_ort));
        let runtime_path = dependency.as_ref().and_then(manifest::path_of);
        let old_text = files::read_text(package.manifest_path.as_std_path(), "the manifest")?;
        let manifest_text = manifest::edit(&old_text, &args.name, dependency)?;

        let is_app = has_own_ort || args.app;
        let uses_sample = args.model.is_none() && !is_app;
        let model = if uses_sample {
            Some(package_folder(package).join(SAMPLE_MODEL))
        } else {
            args.model.clone()
        };
        Ok(Self { package, bench_file, manifest_text, runtime_path, model, uses_sample, is_app })
    }

    /// Writes the files, and checks that the project's dependencies still resolve.
    fn apply(&self, project: &Project, undo: &mut Undo) -> Result<()> {
        if self.uses_sample
            && let Some(sample) = &self.model
            && !sample.exists()
        {
            undo.write(sample, bench_file::sample_model()?)?;
        }
        undo.write(&self.bench_file, self.bench_file_text()?)?;
        undo.write(self.package.manifest_path.as_std_path(), &self.manifest_text)?;
        let failure =
            format!("{RUNTIME} does not fit the crate's dependencies, so nothing was changed");
        project.resolve().context(failure).or_help(
            "update the dependency that cargo names, or put the benchmarks in a crate outside this workspace",
        )?;
        Ok(())
    }

    fn bench_file_text(&self) -> Result<String> {
        let Some(model) = &self.model else { return Ok(bench_file::for_app(None)) };
        let path = relative_path(&files::normalized(model)?, package_folder(self.package));
        let signature = signature::of(&Model::read(model)?)?;
        if self.is_app {
            Ok(bench_file::for_app(Some((&path, &signature))))
        } else {
            Ok(bench_file::for_model(&path, &signature))
        }
    }

    /// Tells the user what was created, and what is left to do.
    fn report(&self, project: &Project) {
        let file = files::near(&self.bench_file);
        let next =
            if self.is_app { "put your own call in it, then run" } else { "measure it with" };
        console::status("Created", format_args!("{file}; {next} `cargo trtbench`"));
        let has_library =
            self.package.targets.iter().any(|target| target.is_lib() || target.is_rlib());
        if self.is_app && !has_library {
            console::warning(
                "a bench file can call only a library, so move the code that it times into src/lib.rs",
            );
        }

        let mut find_top = git::command(package_folder(self.package));
        find_top.args(["rev-parse", "--show-toplevel"]);
        let repository =
            git::output(&mut find_top).map_or(project.root().to_owned(), PathBuf::from);
        if let Some(runtime) = &self.runtime_path {
            warn_if_outside(runtime, &repository, "name the runtime by `git` and `rev`");
        }
        if let Some(model) = &self.model {
            warn_if_outside(model, &repository, "move the model into the repository");
        }
    }
}

fn warn_if_outside(path: &Path, repository: &Path, fix: &str) {
    if files::normalized(path).is_ok_and(|absolute| !absolute.starts_with(repository)) {
        console::warning(format_args!(
            "`{}` exists on this machine only; before you commit, {fix}",
            path.display()
        ));
    }
}

/// The path that leads from the folder `base` to `path`. Both are absolute.
fn relative_path(path: &Path, base: &Path) -> PathBuf {
    let shared_count = path.iter().zip(base).take_while(|(left, right)| left == right).count();
    let mut relative = PathBuf::new();
    for _ in base.iter().skip(shared_count) {
        relative.push("..");
    }
    relative.extend(path.iter().skip(shared_count));
    relative
}
