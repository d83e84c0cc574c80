//! `archive`: compile the benches, and pack them with the files that they name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context as _, Result};
use trtbench_protocol::units::Bytes;
use trtbench_protocol::{cache, files};

use super::context;
use crate::cli::ArchiveArgs;
use crate::report::console;
use crate::side::cargo::Project;
use crate::side::supplied::Contents;
use crate::side::{archive, git, supplied, variables};
use crate::store::{self, Format, OutDir};
use crate::suite::Target;

pub fn run(args: &ArchiveArgs) -> Result<()> {
    let project = Project::find(&args.cargo.options(), args.common.offline)?;
    store::check_destination(&args.file, Format::Archive)?;
    let out_dir = OutDir::new(args.common.out_dir.as_deref(), Some(project.target_dir()))?;
    let machine = context::start_machine(&args.common, Some(out_dir.prepare_logs()?))?;
    let binaries = project.compile()?;
    let mut targets = Target::of_binaries(&machine.client, &binaries)?;
    let (mut data, mut contents, mut named) = (BTreeSet::new(), Contents::new(), BTreeSet::new());
    for Target { package, base, declarations, .. } in &mut targets {
        let paths = declarations.iter_mut().flat_map(|it| it.declaration.settings.paths_mut());
        for path in paths.filter(|path| !cache::holds_tensor(path)) {
            let (relative, whole) = (path.strip_prefix(&base).unwrap_or(path), base.join(&path));
            let known = contents.entry(package.clone().unwrap_or_default()).or_default();
            known
                .extend(supplied::content(&whole).ok().map(|digest| (relative.to_owned(), digest)));
            named.extend((!args.no_data).then_some(whole));
        }
    }
    // The user's own configuration stays here, since it may hold secrets.
    let mut configs = variables::configs_above(&std::env::current_dir()?);
    configs.retain(|file| file.starts_with(project.root()));
    let variables = variables::read(&configs)?;
    let (named, missing): (Vec<_>, Vec<_>) = named.into_iter().partition(|path| path.exists());
    for path in missing {
        console::warning(format_args!(
            "`{}` is not here; supply it there, with --data-dir",
            files::near(&path)
        ));
    }
    let has_app = targets
        .iter()
        .flat_map(|it| &it.declarations)
        .any(|it| it.declaration.settings.subject.is_app());
    if has_app && args.include.is_empty() {
        console::warning(
            "the files that `b.app` opens by itself are not packed; name them with --include",
        );
    }
    for path in args.include.iter().chain(&named) {
        for file in files_of(path)? {
            data.insert(files::normalized(&file)?);
        }
    }
    archive::write(
        &args.file,
        &binaries,
        &data,
        contents,
        variables,
        git::describe(project.root()),
    )?;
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
