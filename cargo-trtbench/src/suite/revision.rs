//! The benchmarks of a git revision, for `--against` and `bisect`.

use std::path::Path;

use trtbench_protocol::error::{Context, Error, Result};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Declaration, Declared, Source};

use super::models;
use super::selection::Selection;
use super::target::Target;
use crate::event::Event;
use crate::side::cargo::Project;
use crate::side::{Machine, Revision, Side};

/// The targets that a revision has in place of those of the `current` side. The outer error says
/// that it has none, and the inner one that they cannot be compiled or listed.
pub fn targets(
    revision: &mut Revision,
    current: &Side,
    selection: &Selection,
) -> Result<Result<Vec<Target>, Error>> {
    let Some(project) = current.project() else { return Ok(model_targets(selection, revision)) };
    let old = revision
        .project(project)
        .and_then(|old| old.check_benches().map(|()| old))
        .context("the old revision has no benchmarks to compare with")?;
    Ok(bench_targets(&current.machine, &old, revision))
}

fn bench_targets(machine: &Machine, old: &Project, revision: &mut Revision) -> Result<Vec<Target>> {
    machine.events.send(Event::CompilingRevision { commit: &revision.commit });
    let mut targets = Target::of_binaries(&machine.client, &old.compile()?)?;
    revision.check_sources(old)?;
    if targets.iter().flat_map(|target| &target.declarations).any(may_open_files) {
        revision.provide_everything();
        for target in &mut targets {
            if let Some(host) = &target.host
                && target.declarations.iter().any(may_open_files)
            {
                target.declarations = machine.client.declarations(&host.program)?;
            }
        }
    }
    Ok(targets)
}

/// The user's code may open any file, and a body that failed may have tried to open one.
fn may_open_files(declared: &Declared) -> bool {
    declared.declaration.settings.subject.is_users_code() || declared.fault.is_some()
}

/// What `--model` and `--engine` name in the old revision. What it does not have is left out.
fn model_targets(selection: &Selection, revision: &mut Revision) -> Result<Vec<Target>> {
    let here = std::env::current_dir()?;
    let mut models = selection.models.clone();
    let mut engines = selection.engines.clone();
    for given in models.iter_mut().chain(&mut engines) {
        for path in [here.join(&given), files::normalized(given)?].iter().filter(|it| !it.is_file())
        {
            revision.provide(path)?;
        }
        if given.is_absolute() {
            *given = revision.mirror(given);
        }
    }
    let mut targets = models::targets(&models, &engines, &revision.enter(&here)?, true)?;
    let mut is_new = |target: &Target| {
        let path = match target.declarations[0].declaration.settings.source.clone() {
            Some(Source::Named(name)) => target.base.join(name),
            source => target.base.join(source?.path_mut()?),
        };
        let absent = revision.provide(&path).ok()?.symlink_metadata().is_err();
        Some(absent && !target.in_folder && revision.original(&path)?.exists())
    };
    targets.retain(|target| is_new(target) != Some(true));
    Ok(targets)
}

/// Points each path of a declaration, whatever named it, at the old revision.
pub fn relocate(declaration: &mut Declaration, base: &Path, revision: &mut Revision) -> Result<()> {
    let settings = &mut declaration.settings;
    if let Some(Source::Named(name)) = &settings.source {
        revision.provide(&base.join(name))?;
    }
    for path in settings.paths_mut() {
        *path = revision.provide(&base.join(&path))?;
    }
    // Python code may import or open any file.
    if matches!(settings.source, Some(Source::Framework { factory: Some(_), .. })) {
        revision.provide_everything();
    }
    Ok(())
}
