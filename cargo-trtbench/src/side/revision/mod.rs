//! A git revision, laid out in a folder of our own: the *mirror*.
//!
//! The mirror repeats the whole absolute path of each file, so that `..` and links lead to the same
//! names as in the user's tree. It is no `git worktree`, which would write into the user's
//! repository and outlive a kill.

mod checkout;
mod compile;
mod ledger;
mod share;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use trtbench_protocol::cache;
use trtbench_protocol::error::{Context, Result, bail};

use self::checkout::Checkouts;
use self::ledger::Ledger;
use super::git::{command, output};
use super::python::RevisionPaths;
use crate::store::claim_revision_folder;

/// Cargo looks for no workspace above a folder of this name, and so cannot find the user's own.
const TREES: &str = "target/package";

pub struct Revision {
    pub commit: String,
    /// The files that git does not track and that the old side was given, by the user's paths.
    pub shared: BTreeSet<PathBuf>,
    /// The top of the user's work tree.
    repository: PathBuf,
    folder: PathBuf,
    /// Our cache and our reports, which hold nothing of the user's.
    ours: [PathBuf; 2],
    checkouts: Checkouts,
    /// What git tracks in the user's tree. None of it may reach the old side.
    tracked_now: HashSet<PathBuf>,
    ledger: Ledger,
    _lock: std::fs::File,
}

/// The top of the work tree that `inside` is in, and the commit that `name` stands for there.
pub fn resolve(inside: &Path, name: &str) -> Result<(PathBuf, String)> {
    let ask = |arguments: &[&str]| output(command(inside).arg("rev-parse").args(arguments));
    let top = ask(&["--show-toplevel"]).or_help("run it inside a git repository")?;
    let commit = |name: &str| {
        ask(&["--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
    };
    match commit(name).or_else(|_| commit(&format!("origin/{name}"))) {
        Ok(commit) => Ok((top.into(), commit)),
        Err(_) if ask(&["--is-shallow-repository"])? == "true" => bail!(
            "this shallow clone does not have the revision `{name}`";
            "run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`; in GitHub Actions, check out with `fetch-depth: 0`"
        ),
        Err(_) => bail!("git knows no revision `{name}`"; "check the name, or run `git fetch`"),
    }
}

impl Revision {
    /// Lays out the tracked files of `commit`. The others are shared as they are asked for.
    pub fn export(
        repository: PathBuf,
        commit: String,
        folder: &Path,
        out_dir: &Path,
    ) -> Result<Self> {
        let lock = claim_revision_folder(folder)?;
        let folder = fs_err::canonicalize(folder)?;
        let (trees, checkouts) = (folder.join(TREES), Checkouts::find(&repository, &commit)?);
        checkouts.clear_unless_reusable(&trees)?;
        let mut this = Self {
            ledger: Ledger::undo_and_start(&trees)?,
            tracked_now: checkout::tracked(&repository)?,
            shared: BTreeSet::new(),
            ours: [cache::root()?, out_dir.to_owned()].map(|it| it.canonicalize().unwrap_or(it)),
            commit,
            repository,
            folder,
            checkouts,
            _lock: lock,
        };
        this.checkouts.write(&trees).context("cannot lay out the old revision")?;
        this.redirect_links()?;
        Ok(this)
    }

    /// Where the revision's Python code must run, to import and open the revision's own files.
    pub fn python_paths(&mut self) -> Result<RevisionPaths> {
        Ok(RevisionPaths {
            working_dir: self.enter(&std::env::current_dir()?)?,
            mirror: self.mirror(&self.repository),
            repository: self.repository.clone(),
        })
    }

    /// Where a path of the user's is in the mirror.
    pub fn mirror(&self, path: &Path) -> PathBuf {
        mirrored(&self.folder.join(TREES), path)
    }

    /// The user's path for one in the mirror.
    pub fn original(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(self.folder.join(TREES)).ok()?))
    }
}

fn mirrored(trees: &Path, path: &Path) -> PathBuf {
    trees.join(path.strip_prefix("/").unwrap_or(path))
}
