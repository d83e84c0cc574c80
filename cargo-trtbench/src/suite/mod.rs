//! The benchmarks that a command is about: from a cargo project, an archive, or `--model`.

pub mod archive;
pub mod cargo;
mod config;
pub mod models;
pub mod options_file;
mod revision;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::cargo::Project;
pub use self::revision::Revision;
use crate::cli::{EffortArgs, Selection};
use crate::compare::Limit;
use crate::context::Context;
use crate::git;
use crate::python::{self, zoo};
use crate::report::console;
use crate::results::{Git, Identity};
use crate::rt::backend::FRAMEWORKS;
use crate::rt::client::{Benchmark, Host, refuse_duplicates};
use crate::rt::error::{Context as _, Result, bail, quoted};
use crate::rt::files;
use crate::rt::spec::Declaration;

/// Declarations that share a worker program and a folder.
#[derive(Default)]
pub struct Target {
    pub package: Option<String>,
    pub name: Option<String>,
    /// The folder that its paths start from.
    pub base: PathBuf,
    /// `None` for `--model` and `--engine`.
    pub host: Option<Arc<Host>>,
    /// Those of its package's manifest.
    pub limits: Vec<String>,
    pub declarations: Vec<Declaration>,
    /// Whether it was found in a folder of models, and how its own file there says to measure it.
    pub in_folder: bool,
    pub effort: Option<EffortArgs>,
}

#[derive(Clone)]
pub struct Entry {
    pub identity: Identity,
    pub benchmark: Benchmark,
    pub in_folder: bool,
    pub effort: Option<EffortArgs>,
}

pub struct Suite {
    /// Those of this shard.
    pub entries: Vec<Entry>,
    /// Those of all shards.
    pub selected: BTreeSet<Identity>,
    pub shard: Option<(usize, usize)>,
    pub git: Option<Git>,
    selection: Selection,
}

impl Suite {
    /// Whether a benchmark that the other side has would be here if it still existed.
    /// The first shard answers for all.
    pub fn lacks(&self, identity: &Identity) -> bool {
        let cargo = &self.selection.cargo;
        let in_package = cargo.workspace.workspace
            || self.selected.iter().any(|it| it.package == identity.package);
        let in_target = cargo.bench.is_empty()
            || identity.target.as_ref().is_some_and(|it| cargo.bench.contains(it));
        let first = self.shard.is_none_or(|(index, _)| index == 1);
        first
            && in_package
            && in_target
            && self.selection.matches(identity)
            && !self.selected.contains(identity)
    }

    /// Whether a benchmark is certainly gone from its bench file, and not only left out of this run.
    pub fn has_dropped(&self, identity: &Identity) -> bool {
        let same_file = self.selected.iter().any(|it| {
            it.target.is_some()
                && (&it.package, &it.target) == (&identity.package, &identity.target)
        });
        let backend = |id: &Identity| id.id.0.split('/').nth(1).map(str::to_owned);
        // Another machine may have another default backend.
        let same_backend = self.selected.iter().any(|it| backend(it) == backend(identity));
        same_file
            && same_backend
            && self.selection.filter.is_none()
            && !self.selection.overrides.changes_ids()
            && self.lacks(identity)
    }
}

/// Where the benchmarks of a command come from.
pub struct Origin {
    pub context: Context,
    project: Option<Project>,
}

impl Origin {
    /// Compiles nothing yet.
    pub fn find(selection: &Selection) -> Result<Self> {
        let find = || Project::find(&selection.cargo, selection.common.offline);
        // On its own, a run asks cargo only for the places of its results and baselines.
        let project = match selection.is_standalone() {
            true => cargo::is_inside_project().then(find).and_then(Result::ok),
            false => Some(find()?),
        };
        Ok(Self {
            context: Context::new(&selection.common, project.as_ref().map(Project::target_dir))?,
            project,
        })
    }

    /// The workspace's root.
    pub fn root(&self) -> Option<&Path> {
        self.project.as_ref().map(Project::root)
    }

    fn project(&self, selection: &Selection) -> Option<&Project> {
        self.project.as_ref().filter(|_| !selection.is_standalone())
    }

    /// Finds the selected benchmarks, compiling them if need be.
    pub fn open(&self, selection: &Selection) -> Result<Suite> {
        let client = &self.context.client;
        let (targets, git) = match (&selection.archive, self.project(selection)) {
            (Some(file), _) => archive::targets(client, file, selection)?,
            (None, Some(project)) => (project.targets(client)?, git::describe(project.root())),
            (None, None) => (selection.models()?, git::describe(Path::new("."))),
        };
        let mut entries = select(self.entries(targets, selection)?, selection)?;
        let selected: BTreeSet<Identity> =
            entries.iter().map(|entry| entry.identity.clone()).collect();
        if let Some((index, count)) = selection.shard {
            let own: BTreeSet<&Identity> = selected.iter().skip(index - 1).step_by(count).collect();
            entries.retain(|entry| own.contains(&entry.identity));
        }
        Ok(Suite { entries, selected, shard: selection.shard, git, selection: selection.clone() })
    }

    /// Lays out a git revision of the project, or of the folder that this runs in.
    pub fn export(&self, selection: &Selection, name: &str) -> Result<Revision> {
        let project = self.project(selection);
        let (repository, commit) =
            revision::resolve(project.map_or(Path::new("."), Project::root), name)?;
        let folder = project.map_or(self.context.out_dir.join("against"), |it| {
            it.target_dir().join("trtbench-against")
        });
        Revision::export(repository, commit, folder)
    }

    /// The benchmarks of a revision, and what they take from the current tree.
    pub fn open_revision(
        &self,
        selection: &Selection,
        revision: &Revision,
    ) -> Result<(Suite, BTreeSet<PathBuf>)> {
        let mut borrowed = BTreeSet::new();
        let mut targets = match self.project(selection) {
            Some(project) => {
                borrowed.extend(revision.complete(project)?);
                console::status("Compiling", format_args!("the benches of {:.8}", revision.commit));
                let old = project.elsewhere(|path| revision.mirror(path), revision.target_dir());
                old.and_then(|old| old.targets(&self.context.client))
                    .context("the old revision has no benchmarks to compare with")?
            }
            None => {
                let mut targets = selection.models()?;
                for Target { base, declarations, .. } in &mut targets {
                    for path in declarations
                        .iter_mut()
                        .flat_map(|declaration| declaration.settings.paths_mut())
                    {
                        *path = revision.mirror(&files::normalized(&base.join(&path))?);
                    }
                }
                targets
            }
        };
        borrowed.extend(revision.borrow_data(&mut targets)?);
        let mut entries = self.entries(targets, selection)?;
        entries.retain(|entry| selection.matches(&entry.identity));
        let selected = entries.iter().map(|entry| entry.identity.clone()).collect();
        Ok((
            Suite { entries, selected, shard: None, git: None, selection: selection.clone() },
            borrowed,
        ))
    }

    /// Applies the flags to each declaration, and multiplies its lists out.
    fn entries(&self, targets: Vec<Target>, selection: &Selection) -> Result<Vec<Entry>> {
        let (client, mut entries) = (&self.context.client, Vec::new());
        for target in targets {
            let hosts: Vec<Arc<Host>> =
                target.host.into_iter().chain([Arc::clone(&client.own)]).collect();
            let mut benchmarks = Vec::new();
            for mut declaration in target.declarations {
                declaration.settings.limits.splice(..0, target.limits.clone());
                selection.overrides.apply(&mut declaration)?;
                let settings = &mut declaration.settings;
                settings.error = settings.error.take().or(Limit::parse_all(&settings.limits).err());
                settings.error =
                    settings.error.take().or(python::check_options(&settings.framework).err());
                let mut hosts = hosts.clone();
                if declaration.backends.iter().any(|name| FRAMEWORKS.contains(&name.as_str())) {
                    match self.context.python.host(python::clock(&settings.framework)) {
                        Ok(host) => hosts.push(host),
                        Err(error) => settings.error = settings.error.take().or(Some(error)),
                    }
                }
                for part in models::settle(declaration, &target.base)? {
                    benchmarks.extend(client.plan(part, &target.base, &hosts)?);
                }
            }

            let identity = |it: &Benchmark| Identity {
                id: it.spec.id.clone(),
                package: target.package.clone(),
                target: target.name.clone(),
            };
            entries.extend(benchmarks.into_iter().map(|benchmark| Entry {
                identity: identity(&benchmark),
                benchmark,
                in_folder: target.in_folder,
                effort: target.effort.clone(),
            }));
        }
        refuse_duplicates(
            entries.iter().map(|entry: &Entry| (&entry.identity.id, &entry.identity)),
        )?;
        Ok(entries)
    }
}

impl Selection {
    fn models(&self) -> Result<Vec<Target>> {
        let all = zoo::names().into_iter().filter(|_| self.all_models).map(PathBuf::from);
        models::targets(&self.model.iter().cloned().chain(all).collect::<Vec<_>>(), &self.engine)
    }

    fn is_standalone(&self) -> bool {
        self.all_models
            || self.archive.is_some()
            || !self.model.is_empty()
            || !self.engine.is_empty()
    }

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
