//! `init`: add the dev-dependency, a bench target and a first bench file to a crate.

mod bench_file;
mod folder;
mod manifest;

use std::path::{Path, PathBuf};

use trtbench_graph::model::signature;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;

use crate::cli::InitArgs;
use crate::report::console;
use crate::side::cargo::{CargoOptions, Project, RUNTIME, package_folder};
use crate::side::git;

const SAMPLE: &str = "benches/sample.onnx";

pub fn run(args: &InitArgs) -> Result<()> {
    if let Some(folder) = args.model.as_ref().filter(|path| path.is_dir()) {
        return folder::run(folder, &args.common);
    }
    if args.name.is_empty()
        || !args.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        bail!("`{}` cannot name a bench target", args.name; "use letters, digits, `_` and `-`");
    }
    let cargo = CargoOptions {
        manifest_path: args.manifest.manifest_path.clone(),
        packages: Vec::from_iter(args.package.clone()),
        ..CargoOptions::default()
    };
    let project = Project::find(&cargo, args.common.offline)
        .map_err(|error| error.with_help("run this in a crate; `cargo new` makes one"))?;
    let [package] = project.packages()?[..] else {
        bail!("the workspace has several packages"; "choose one with -p")
    };
    let (folder, manifest) = (package_folder(package), package.manifest_path.as_std_path());
    let bench = folder.join(format!("benches/{}.rs", args.name));
    if bench.exists()
        || package.targets.iter().any(|target| target.is_bench() && target.name == args.name)
    {
        bail!("the crate has a bench target `{}` already", args.name; "choose another with --name, or run `cargo trtbench`");
    }
    let mut undo = Undo::default();
    // The lock file is put back, so that it changes once, for the manifest as it will be.
    undo.note(&project.lock_file())?;
    let graph = project.resolve().context("the crate's dependencies do not resolve as they are");
    undo.restore()?;
    let thin = graph?.has_own_ort();
    let declared = package.dependencies.iter().any(|dependency| dependency.name == RUNTIME);
    let dependency = (!declared).then(|| manifest::dependency(thin));
    let runtime_path =
        dependency.as_ref().and_then(|it| Some(PathBuf::from(it.get("path")?.as_str()?)));
    let edited = manifest::edit(&fs_err::read_to_string(manifest)?, &args.name, dependency)?;
    let is_app = thin || args.app;
    let model = args.model.clone().or((!is_app).then(|| folder.join(SAMPLE)));

    let mut edit = || {
        if let Some(sample) = model.as_ref().filter(|it| args.model.is_none() && !it.exists()) {
            undo.write(sample, bench_file::sample_model()?)?;
        }
        undo.write(&bench, first_file(model.as_deref(), folder, is_app)?)?;
        undo.write(manifest, &edited)?;
        project.resolve().context(format_args!("{RUNTIME} does not fit the crate's dependencies, so nothing was changed"))
            .or_help("update the dependency that cargo names, or put the benchmarks in a crate outside this workspace")
    };
    if let Err(error) = edit() {
        return undo.restore().and(Err(error));
    }

    let next = if is_app { "put your own call in it, then run" } else { "measure it with" };
    console::status("Created", format_args!("{}; {next} `cargo trtbench`", files::near(&bench)));
    if is_app && !package.targets.iter().any(|target| target.is_lib() || target.is_rlib()) {
        console::warning(
            "a bench file can call only a library, so move the code that it times into src/lib.rs",
        );
    }
    let fixes = [
        (runtime_path, "name the runtime by `git` and `rev`"),
        (model, "move the model into the repository"),
    ];
    let top = git::output(git::command(folder).args(["rev-parse", "--show-toplevel"]))
        .map_or(project.root().to_owned(), PathBuf::from);
    for (path, fix) in fixes {
        if let Some(path) =
            path.filter(|it| files::normalized(it).is_ok_and(|it| !it.starts_with(&top)))
        {
            console::warning(format_args!(
                "`{}` exists on this machine only; before you commit, {fix}",
                path.display()
            ));
        }
    }
    Ok(())
}

fn first_file(model: Option<&Path>, folder: &Path, is_app: bool) -> Result<String> {
    let Some(model) = model else { return Ok(bench_file::for_app(None)) };
    let (path, signature) =
        (relative(&files::normalized(model)?, folder), signature::of(&Model::read(model)?)?);
    Ok(match is_app {
        true => bench_file::for_app(Some((&path, &signature))),
        false => bench_file::for_model(&path, &signature),
    })
}

/// Files as they were. One that did not exist has no content.
#[derive(Default)]
struct Undo(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Undo {
    fn note(&mut self, path: &Path) -> Result<()> {
        self.0.push((path.to_owned(), path.exists().then(|| fs_err::read(path)).transpose()?));
        Ok(())
    }

    fn write(&mut self, path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.note(path).and_then(|()| files::write(path, bytes))
    }

    fn restore(&self) -> Result<()> {
        for (path, content) in self.0.iter().rev() {
            match content {
                Some(bytes) if std::fs::read(path).ok().as_ref() != Some(bytes) => {
                    files::write(path, bytes)?
                }
                None if path.exists() => {
                    fs_err::remove_file(path)?;
                    // This removes only a folder that is empty now.
                    let _ = std::fs::remove_dir(files::folder_of(path));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(a, b)| a == b).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
