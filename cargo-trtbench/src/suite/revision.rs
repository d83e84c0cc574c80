//! The benchmarks of a git revision, for `--against` and `bisect`.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Context, Error, Result};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Declaration, Declared, Source};

use super::models;
use super::selection::{CommandLine, Selection};
use super::target::Target;
use crate::event::Event;
use crate::side::cargo::{BenchBinary, Project};
use crate::side::{Machine, Revision, Side, text_files};
use crate::store::LeftOut;

/// What a revision has of its own.
#[derive(Default)]
pub struct OwnTargets {
    pub targets: Vec<Target>,
    pub left_out: Vec<LeftOut>,
}

/// The targets that a revision has in place of those of the `current` side. The outer error says
/// that the revision is no cargo project, and the inner one that they cannot be compiled or listed.
pub fn targets(
    revision: &mut Revision,
    current: &Side,
    selection: &Selection,
) -> Result<Result<OwnTargets, Error>> {
    let Some(project) = current.project() else {
        let targets = match &selection.command {
            Some(command) => program_target(command, revision).map(|target| vec![target]),
            None => model_targets(selection, revision),
        };
        return Ok(targets.map(|targets| OwnTargets { targets, left_out: Vec::new() }));
    };
    let old =
        revision.project(project).context("the old revision has no benchmarks to compare with")?;
    Ok(bench_targets(&current.machine, old, project, revision))
}

fn program_target(command: &CommandLine, revision: &mut Revision) -> Result<Target> {
    let mut program = revision.command(&command.program)?;
    program.overrides.extend(revision.variation.overrides());
    Ok(Target::of_program(&command.name, program))
}

fn bench_targets(
    machine: &Machine,
    mut old: Project,
    current: &Project,
    revision: &mut Revision,
) -> Result<OwnTargets> {
    let (has_benches, left_out) = old.select_own_benches(current)?;
    if !has_benches {
        return Ok(OwnTargets { targets: Vec::new(), left_out });
    }
    machine.events.send(Event::CompilingRevision { commit: &revision.commit });
    let binaries = revision.compile(&old, current)?;
    Ok(OwnTargets { targets: list(machine, &binaries, revision)?, left_out })
}

/// Asks a revision's bench binaries what they declare, and shares the files that they may need.
pub fn list(
    machine: &Machine,
    binaries: &[BenchBinary],
    revision: &mut Revision,
) -> Result<Vec<Target>> {
    if !binaries.iter().any(|binary| binary.runs_criterion) {
        let targets = Target::of_binaries(&machine.client, binaries)?;
        if !targets.iter().flat_map(|target| &target.declarations).any(may_open_files) {
            return Ok(targets);
        }
    }
    // A bench body may declare something else once it can open the shared files.
    revision.provide_everything();
    Target::of_binaries(&machine.client, binaries)
}

/// Whether a benchmark may need files that it does not name. The user's code may open any file, and
/// a bench body that failed may have tried to open one.
fn may_open_files(declared: &Declared) -> bool {
    declared.declaration.settings.subject.is_users_code() || declared.fault.is_some()
}

/// The targets that `--model` and `--engine` name in the old revision. A model that the revision
/// does not have is left out.
fn model_targets(selection: &Selection, revision: &mut Revision) -> Result<Vec<Target>> {
    let here = std::env::current_dir()?;
    let mut models = selection.models.clone();
    let mut engines = selection.engines.clone();
    for given in models.iter_mut().chain(&mut engines) {
        // A folder must be shared before it is searched for models. Its path is used both as given
        // and normalized, and the two differ where `..` follows a link.
        for path in [here.join(&given), files::normalized(given)?] {
            if !path.is_file() {
                revision.provide(&path)?;
            }
        }
        if given.is_absolute() {
            *given = revision.mirrored(given);
        }
    }
    let mut targets = models::targets(&models, &engines, &revision.enter(&here)?, true)?;
    targets.retain(|target| !is_new_model(target, revision));
    Ok(targets)
}

/// Whether a flag names a model file that the user's tree has and the revision does not.
fn is_new_model(target: &Target, revision: &mut Revision) -> bool {
    let Some(path) = model_path(target) else { return false };
    let Ok(old_path) = revision.provide(&path) else { return false };
    let is_absent = old_path.symlink_metadata().is_err();
    is_absent
        && !target.in_folder
        && revision.original(&path).is_some_and(|current| current.exists())
}

fn model_path(target: &Target) -> Option<PathBuf> {
    match target.declarations[0].declaration.settings.source.clone()? {
        Source::Named(name) => Some(target.base.join(name)),
        mut source => Some(target.base.join(source.path_mut()?)),
    }
}

/// Points each path of a declaration at the old revision, whether a bench file or a flag named it.
pub fn relocate(declaration: &mut Declaration, base: &Path, revision: &mut Revision) -> Result<()> {
    let settings = &mut declaration.settings;
    if let Some(Source::Named(name)) = &settings.source {
        revision.provide(&base.join(name))?;
    }
    for path in settings.paths_mut() {
        *path = revision.provide(&base.join(&path))?;
    }
    for file in text_files::tokenizer_files(settings, base) {
        revision.provide(&file)?;
    }
    // Python code may import or open any file.
    if matches!(settings.source, Some(Source::Framework { factory: Some(_), .. })) {
        revision.provide_everything();
    }
    Ok(())
}
