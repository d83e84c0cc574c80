//! The benchmarks that a command is about: from a cargo project, an archive, or `--model`.

pub mod archive;
pub mod cargo;
mod models;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cli::Selection;
use crate::context::Context;
use crate::git;
use crate::results::{Git, Identity};
use crate::rt::client::{Benchmark, Host, refuse_duplicates};
use crate::rt::error::{Result, bail, quoted};
use crate::rt::spec::Declaration;

/// Declarations that share a worker program and a folder.
pub struct Target {
    pub package: Option<String>,
    pub name: Option<String>,
    /// The folder that its paths start from.
    pub base: PathBuf,
    /// `None` for `--model` and `--engine`.
    pub host: Option<Arc<Host>>,
    pub declarations: Vec<Declaration>,
}

#[derive(Clone)]
pub struct Entry {
    pub identity: Identity,
    pub benchmark: Benchmark,
}

pub struct Suite {
    pub entries: Vec<Entry>,
    pub git: Option<Git>,
}

/// Finds the selected benchmarks, compiling them if need be.
pub fn open(selection: &Selection) -> Result<(Context, Suite)> {
    let standalone =
        selection.archive.is_some() || !selection.model.is_empty() || !selection.engine.is_empty();
    let find = || cargo::Project::find(&selection.cargo, selection.common.offline);
    // On its own, a run asks cargo only for the place of its results.
    let project = match standalone {
        true => (selection.common.out_dir.is_none() && cargo::is_inside_project())
            .then(find)
            .and_then(Result::ok),
        false => Some(find()?),
    };
    let context =
        Context::new(&selection.common, project.as_ref().map(cargo::Project::target_dir))?;
    let (targets, git) = match (&selection.archive, project.filter(|_| !standalone)) {
        (Some(file), _) => archive::targets(&context.client, file, selection)?,
        (None, Some(project)) => (project.targets(&context.client)?, git::describe(project.root())),
        (None, None) => (
            vec![models::target(&selection.model, &selection.engine)?],
            git::describe(Path::new(".")),
        ),
    };
    let entries = select(entries(&context, targets, selection)?, selection)?;
    Ok((context, Suite { entries, git }))
}

/// Applies the flags to each declaration, and multiplies its lists out.
pub fn entries(
    context: &Context,
    targets: Vec<Target>,
    selection: &Selection,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for target in targets {
        let hosts: Vec<Arc<Host>> =
            target.host.into_iter().chain([Arc::clone(&context.client.own)]).collect();
        let mut benchmarks = Vec::new();
        for mut declaration in target.declarations {
            selection.overrides.apply(&mut declaration)?;
            benchmarks.extend(context.client.plan(declaration, &target.base, &hosts)?);
        }
        refuse_duplicates(&benchmarks)?;
        entries.extend(benchmarks.into_iter().map(|benchmark| Entry {
            identity: Identity {
                id: benchmark.spec.id.clone(),
                package: target.package.clone(),
                target: target.name.clone(),
            },
            benchmark,
        }));
    }
    Ok(entries)
}

impl Selection {
    pub fn matches(&self, identity: &Identity) -> bool {
        let id = &identity.id.0;
        self.filter
            .as_ref()
            .is_none_or(|filter| if self.exact { id == filter } else { id.contains(filter) })
    }
}

fn select(all: Vec<Entry>, selection: &Selection) -> Result<Vec<Entry>> {
    let (entries, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|entry| selection.matches(&entry.identity));
    match &selection.filter {
        _ if !entries.is_empty() => Ok(entries),
        Some(filter) if !others.is_empty() => bail!(
            "no benchmark matches `{filter}`";
            "`cargo trtbench list` shows all {}, such as {}", others.len(), quoted(others.iter().take(3).map(|it| &it.identity.id))
        ),
        _ => {
            bail!("the bench targets declare no benchmark"; "add a function with `#[trt_bench(model = \"...\")]`")
        }
    }
}
