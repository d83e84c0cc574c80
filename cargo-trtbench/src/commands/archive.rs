//! `archive`: compiles the benches, and packs them with the files that they name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context as _, Result};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::{cache, files};

use super::context;
use crate::cli::ArchiveArgs;
use crate::report::console;
use crate::side::archive::{self, Contents};
use crate::side::cargo::variables::{self, Variables};
use crate::side::cargo::{BenchBinary, CargoOptions, Project};
use crate::side::text_files;
use crate::store::{self, Format, OutDir};
use crate::suite::{self, Target};

pub fn run(args: &ArchiveArgs) -> Result<()> {
    // The machine that runs the archive may have a GPU, and cannot compile.
    let options = CargoOptions { line_tables: true, ..args.cargo.options() };
    let project = Project::find(&options, args.common.offline)?;
    store::check_destination(&args.file, Format::Archive)?;
    let out_dir = OutDir::new(args.common.out_dir.as_deref(), Some(project.target_dir()))?;
    let machine = context::start_machine(&args.common, Some(out_dir.prepare_logs()?))?;
    let binaries = project.compile()?;
    suite::warn_of_left_out(&machine, &project, &project.left_out()?);
    // Listing criterion's benchmarks runs their set-up, which may need the GPU that this machine lacks.
    let workers = binaries.iter().filter(|binary| binary.is_worker);
    let without_criterion =
        |binary: &BenchBinary| BenchBinary { runs_criterion: false, ..binary.clone() };
    let targets =
        Target::of_binaries(&machine.client, &Vec::from_iter(workers.map(without_criterion)))?;
    let contents = digests_of_named_paths(&targets);
    let variables = workspace_variables(&project)?;

    let mut paths = args.include.clone();
    if !args.no_data {
        paths.extend(existing_named_paths(&targets));
    }
    let has_criterion = binaries.iter().any(|binary| binary.runs_criterion);
    if args.include.is_empty() && (has_criterion || targets.iter().any(has_app)) {
        console::warning(
            "the files that your own code opens by itself are not packed; name them with --include",
        );
    }
    let mut data_files = BTreeSet::new();
    for path in &paths {
        for file in files_of(path)? {
            data_files.insert(files::normalized(&file)?);
        }
    }

    archive::write(&args.file, &project, &binaries, &data_files, contents, variables)?;
    let size = Bytes(fs_err::metadata(&args.file)?.len());
    let packed = format!("{} bench targets and {} files", binaries.len(), data_files.len());
    console::status("Packed", format_args!("{packed} into {} ({size})", args.file.display()));
    Ok(())
}

/// The paths of the models and data that a target's benchmarks name. A tensor that a bench body
/// made is left out, since the body makes it again wherever it runs.
fn named_paths(target: &Target) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for declared in &target.declarations {
        let mut settings = declared.declaration.settings.clone();
        let tokenizer_files = text_files::tokenizer_files(&settings, &target.base);
        paths.extend(tokenizer_files.into_iter().filter(|file| file.is_file()));
        for path in settings.paths_mut() {
            if !cache::holds_tensor(path) {
                paths.push(path.clone());
            }
        }
    }
    paths
}

fn digests_of_named_paths(targets: &[Target]) -> Contents {
    let mut contents = Contents::new();
    for target in targets {
        for path in named_paths(target) {
            let digests = contents.entry(target.package.clone().unwrap_or_default()).or_default();
            if let Ok(digest) = archive::content_digest(&target.base.join(&path)) {
                let relative = path.strip_prefix(&target.base).unwrap_or(&path);
                digests.insert(relative.to_owned(), digest);
            }
        }
    }
    contents
}

/// The named paths that exist on this machine. Warns about each of the others.
fn existing_named_paths(targets: &[Target]) -> Vec<PathBuf> {
    let mut all = BTreeSet::new();
    for target in targets {
        all.extend(named_paths(target).iter().map(|path| target.base.join(path)));
    }
    let mut existing = Vec::new();
    for path in all {
        if path.exists() {
            existing.push(path);
        } else {
            console::warning(format_args!(
                "`{}` does not exist, so it is not packed; supply it with --data-dir where the archive runs",
                files::near(&path)
            ));
        }
    }
    existing
}

/// The `[env]` variables of the workspace's own cargo configuration. Configuration from outside the
/// workspace is not packed, since it may hold the user's secrets.
fn workspace_variables(project: &Project) -> Result<Variables> {
    let mut configs = variables::configs_above(&std::env::current_dir()?);
    // Cargo's home lies inside a workspace whose root is the home folder or `/`.
    let home = variables::cargo_home();
    configs.retain(|file| file.starts_with(project.root()) && file.parent() != home.as_deref());
    variables::read(&configs)
}

fn has_app(target: &Target) -> bool {
    target.declarations.iter().any(|declared| declared.declaration.settings.subject.is_app())
}

/// The files to pack for a path: everything below a folder, or a file with its side files.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        return files::files_below(path);
    }
    let mut found = vec![path.to_owned()];
    if files::extension(path) == "onnx" {
        let model =
            Model::read(path).or_help("fix the model, or leave the data out with --no-data")?;
        found.extend(model.side_files().into_iter().map(|file| files::folder_of(path).join(file)));
    }
    let paddle_weights = path.with_extension("pdiparams");
    if paddle_weights.is_file() {
        found.push(paddle_weights);
    }
    Ok(found)
}
