//! Where benchmarks run: the user's tree, a git revision or an archive, each with its own cargo
//! features, variables, libraries and Python code.

pub mod archive;
pub mod cargo;
pub mod git;
pub mod install;
mod machine;
pub mod python;
mod revision;
pub mod text_files;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trtbench_protocol::error::Result;
use trtbench_runtime::client::Client;

use self::archive::Archive;
pub use self::cargo::ManifestLimit;
use self::cargo::Project;
pub use self::machine::{Machine, MachineSettings};
use self::python::Python;
pub use self::revision::Revision;
use crate::store::{Git, OutDir};

/// One side of a comparison, or the only side of a plain run.
pub struct Side {
    pub machine: Arc<Machine>,
    pub tree: Tree,
    pub python: Python,
    /// The commit that the side's code is from.
    pub git: Option<Git>,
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
    /// The user's tree. `project` is the cargo project whose benches are wanted, if any are.
    pub fn working(machine: Arc<Machine>, python: Python, project: Option<Project>) -> Self {
        let git = git::describe(project.as_ref().map_or(Path::new("."), Project::root));
        Self { machine, tree: Tree::Working(project.map(Box::new)), python, git }
    }

    pub fn archive(machine: Arc<Machine>, python: Python, archive: Archive) -> Self {
        Self { machine, git: archive.git(), tree: Tree::Archive(Box::new(archive)), python }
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
        Ok(Self { machine: Arc::clone(&self.machine), tree, python, git })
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
