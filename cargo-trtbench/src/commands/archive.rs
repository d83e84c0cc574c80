//! `archive`: compile the benches, and pack them with the files that they name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::ArchiveArgs;
use crate::context::Context;
use crate::git;
use crate::report::console;
use crate::rt::error::{Context as _, Result};
use crate::rt::onnx::Model;
use crate::rt::units::Bytes;
use crate::rt::{cache, files};
use crate::suite::cargo::Project;
use crate::suite::{Target, archive};

pub fn run(args: &ArchiveArgs) -> Result<()> {
    let project = Project::find(&args.cargo, args.common.offline)?;
    let context = Context::new(&args.common, Some(project.target_dir()))?;
    let mut targets = project.targets(&context.client)?;
    let mut data = BTreeSet::new();
    for path in args.include.iter().cloned().chain(if args.no_data {
        BTreeSet::new()
    } else {
        named_paths(&mut targets)?
    }) {
        for file in files_of(&path)? {
            data.insert(files::normalized(&file)?);
        }
    }
    archive::write(&args.file, &targets, &data, git::describe(project.root()))?;
    let size = Bytes(fs_err::metadata(&args.file)?.len());
    console::status(
        "Packed",
        format_args!(
            "{} bench targets and {} files into {} ({size})",
            targets.len(),
            data.len(),
            args.file.display()
        ),
    );
    Ok(())
}

/// What the benchmarks name and this machine has.
fn named_paths(targets: &mut [Target]) -> Result<BTreeSet<PathBuf>> {
    let (mut paths, cache) = (BTreeSet::new(), cache::root()?);
    for target in targets {
        let named =
            target.declarations.iter_mut().flat_map(|declaration| declaration.settings.paths_mut());
        // A tensor from a bench body is in the cache, and the body makes it again over there.
        paths.extend(
            named.map(|path| target.base.join(path)).filter(|path| !path.starts_with(&cache)),
        );
    }
    for missing in paths.iter().filter(|path| !path.exists()) {
        console::warning(format_args!(
            "`{}` is not here; supply it there, with --data-dir",
            console::near(missing)
        ));
    }
    paths.retain(|path| path.exists());
    Ok(paths)
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        return files::files_below(path);
    }
    let mut found = vec![path.to_owned()];
    if files::extension(path) == "onnx" {
        let model = Model::read(path).or_help("mend it, or leave the data out with --no-data")?;
        found.extend(model.side_files().into_iter().map(|file| files::folder_of(path).join(file)));
    }
    // A Paddle program's weights lie beside it.
    found.extend(Some(path.with_extension("pdiparams")).filter(|weights| weights.is_file()));
    Ok(found)
}
