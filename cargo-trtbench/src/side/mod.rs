//! Where benchmarks run: the user's tree, a git revision or an archive, each with its own cargo
//! features, variables, libraries and Python code.

pub mod archive;
pub mod cargo;
pub mod git;
pub mod install;
pub mod libraries;
mod machine;
pub mod program;
pub mod python;
mod revision;
pub mod text_files;
pub mod variation;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trtbench_protocol::error::{Result, bail};
use trtbench_runtime::client::{Client, Host, Program};

use self::archive::Archive;
pub use self::cargo::ManifestLimit;
use self::cargo::Project;
pub use self::machine::{Machine, MachineSettings};
use self::python::Python;
pub use self::revision::{Attempt, BenchName, Loan, Revision, outside_mirror};
use self::variation::Variation;
use crate::store::{Git, OutDir, claim_revision_folder};

/// One side of a comparison, or the only side of a plain run.
pub struct Side {
    pub machine: Arc<Machine>,
    pub tree: Tree,
    pub python: Python,
    /// The commit that the side's code is from.
    pub git: Option<Git>,
    /// For an old side, how its set-up differs from the user's own.
    pub variation: Variation,
    /// For a second set-up of a program, where a cargo that it runs must compile to.
    pub target_dir: Option<PathBuf>,
    /// For a second build of the user's tree, the lock that keeps other runs out of its folder.
    _lock: Option<std::fs::File>,
}

/// Where a side's code, models and data come from.
pub enum Tree {
    /// The user's files as they are now. Without a project, the flags name the models.
    Working(Option<Box<Project>>),
    Revision(Box<Revision>),
    Archive(Box<Archive>),
}

/// The role of a revision, when two revisions are on disk at the same time. Each role has a folder
/// of its own.
#[derive(Clone, Copy)]
pub enum Slot {
    /// The revision that others are compared with.
    Old,
    /// The revision that `bisect` is examining.
    Examined,
}

impl Side {
    fn new(machine: Arc<Machine>, tree: Tree, python: Python, git: Option<Git>) -> Self {
        Self {
            machine,
            tree,
            python,
            git,
            variation: Variation::default(),
            target_dir: None,
            _lock: None,
        }
    }

    /// The user's tree. `project` is the cargo project whose benches are wanted, if any are.
    pub fn working(machine: Arc<Machine>, python: Python, project: Option<Project>) -> Self {
        let git = git::describe(project.as_ref().map_or(Path::new("."), Project::root));
        Self::new(machine, Tree::Working(project.map(Box::new)), python, git)
    }

    pub fn archive(machine: Arc<Machine>, python: Python, archive: Archive) -> Self {
        let git = archive.git();
        Self::new(machine, Tree::Archive(Box::new(archive)), python, git)
    }

    /// Lays out a git revision of this side's repository, as a side of its own.
    pub fn revision(&self, name: &str, slot: Slot, out_dir: &OutDir) -> Result<Self> {
        let (repository, commit) = self.resolve(name)?;
        let parent = self.project().map_or(out_dir.path(), Project::target_dir);
        let folder = parent.join(match slot {
            Slot::Old => "trtbench-against",
            Slot::Examined => "trtbench-bisect",
        });
        let git = Some(Git { commit: commit.clone(), branch: None, dirty: false });
        let mut revision = Revision::export(repository, commit, &folder, out_dir.path())?;
        let python = self.python.in_revision(revision.python_paths()?);
        let tree = Tree::Revision(Box::new(revision));
        Ok(Self::new(Arc::clone(&self.machine), tree, python, git))
    }

    /// The old side of a live comparison with this one: a git revision, another set-up, or both.
    pub fn old_side(
        &self,
        revision: Option<&str>,
        variation: &Variation,
        out_dir: &OutDir,
    ) -> Result<Option<Self>> {
        if variation.features.is_some() && self.project().is_none() {
            bail!(
                "--against-features needs bench targets to compile, and the flags name models or a program";
                "leave it out; to try another library, use --against-env"
            );
        }
        let mut old = match revision {
            Some(name) => self.revision(name, Slot::Old, out_dir)?,
            None if variation.is_empty() => return Ok(None),
            None => self.same_tree(variation, out_dir)?,
        };
        if let Tree::Revision(revision) = &mut old.tree {
            revision.variation = variation.clone();
        }
        old.python = old.python.varied(variation);
        old.variation = variation.clone();
        Ok(Some(old))
    }

    /// This side's own files, to be compiled with another set-up into a folder of their own.
    fn same_tree(&self, variation: &Variation, out_dir: &OutDir) -> Result<Self> {
        let machine = Arc::clone(&self.machine);
        let mut old =
            Self::new(machine, Tree::Working(None), self.python.clone(), self.git.clone());
        let mut differs = false;
        for (name, value) in &variation.variables {
            let own = match self.project() {
                Some(project) => project.value_of(name)?,
                None => std::env::var_os(name),
            };
            differs |= own.is_none_or(|own| own != **value);
        }
        if let Some(new) = self.project() {
            let folder = new.target_dir().join("trtbench-set-up");
            old._lock = Some(claim_revision_folder(&folder)?);
            let manifest = new.root().join("Cargo.toml");
            let project = new.in_other_tree(manifest, variation.build_dir(&folder), None)?;
            let project = project.varied(variation)?;
            differs |= project.resolved_features()? != new.resolved_features()?;
            old.tree = Tree::Working(Some(Box::new(project)));
        } else {
            old.target_dir = Some(std::path::absolute(out_dir.path().join("trtbench-set-up"))?);
        }
        if !differs {
            let help = if variation.features.is_some() {
                "give the new side its features with --features; default features are on for both sides, unless you pass --no-default-features"
            } else {
                "give the old side another value than the new side has, or add --against"
            };
            bail!("the old side, with {}, does not differ from the new side", variation.describe(); "{help}");
        }
        Ok(old)
    }

    /// The plugin itself, as the host of this side's engines.
    pub fn own_host(&self) -> Arc<Host> {
        let own = &self.client().own;
        let program = Program { overrides: self.variation.overrides(), ..own.program.clone() };
        Arc::new(Host { program, backends: own.backends.clone() })
    }

    /// Does `work` on this revision's side, with a second copy of the commit in place of the first.
    /// The copy then lives as long as the side does.
    pub fn in_twin<T>(
        &mut self,
        current: &Self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Tree::Revision(revision) = &self.tree else { bail!("the side is no git revision") };
        let mut twin = revision.export_twin()?;
        let python = current.python.in_revision(twin.python_paths()?).varied(&self.variation);
        let own_python = std::mem::replace(&mut self.python, python);
        let own_tree = std::mem::replace(&mut self.tree, Tree::Revision(Box::new(twin)));
        let result = work(self);
        self.python = own_python;
        let twin = std::mem::replace(&mut self.tree, own_tree);
        if let (Tree::Revision(revision), Tree::Revision(twin)) = (&mut self.tree, twin) {
            revision.shared.extend(twin.shared.iter().cloned());
            revision.loans.clone_from(&twin.loans);
            revision.twin = Some(twin);
        }
        result
    }

    /// What this side was lent, so that it can run today's bench files.
    pub fn loans(&self) -> BTreeSet<Loan> {
        match &self.tree {
            Tree::Revision(revision) => revision.loans.clone(),
            Tree::Working(_) | Tree::Archive(_) => BTreeSet::new(),
        }
    }

    /// The top of this side's git repository, and the commit that `name` stands for there.
    pub fn resolve(&self, name: &str) -> Result<(PathBuf, String)> {
        revision::resolve(self.project().map_or(Path::new("."), Project::root), name)
    }

    pub fn client(&self) -> &Client {
        &self.machine.client
    }

    /// The cargo project in the user's tree whose benches are wanted.
    pub fn project(&self) -> Option<&Project> {
        match &self.tree {
            Tree::Working(project) => project.as_deref(),
            Tree::Revision(_) | Tree::Archive(_) => None,
        }
    }

    /// The files that this side does not hold itself, and has taken from the user's tree.
    pub fn shared_files(&self) -> BTreeSet<PathBuf> {
        match &self.tree {
            Tree::Working(_) => BTreeSet::new(),
            Tree::Revision(revision) => revision.shared.clone(),
            Tree::Archive(archive) => archive.supplied.clone(),
        }
    }
}
