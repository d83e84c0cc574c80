//! Finds the commit that a name stands for, and lays that commit out in the mirror.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::cache;
use trtbench_protocol::error::{Context, Result, bail};

use super::added::AddedPaths;
use super::checkout::{self, Checkouts};
use super::mirror::Mirror;
use super::tree::Revision;
use crate::side::git;
use crate::side::python::RevisionPaths;
use crate::store::claim_revision_folder;

/// The top of the work tree that `folder` is in, and the commit that `name` stands for there.
pub fn resolve(folder: &Path, name: &str) -> Result<(PathBuf, String)> {
    let top = rev_parse(folder, &["--show-toplevel"]).or_help("run it inside a git repository")?;
    for reference in [name.to_owned(), format!("origin/{name}")] {
        let query = format!("{reference}^{{commit}}");
        if let Ok(commit) = rev_parse(folder, &["--verify", "--quiet", "--end-of-options", &query])
        {
            return Ok((top.into(), commit));
        }
    }
    if rev_parse(folder, &["--is-shallow-repository"])? == "true" {
        bail!(
            "this shallow clone does not have the revision `{name}`";
            "run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`; in GitHub Actions, check out with `fetch-depth: 0`"
        );
    }
    bail!("git knows no revision `{name}`"; "check the name, or run `git fetch`")
}

fn rev_parse(folder: &Path, arguments: &[&str]) -> Result<String> {
    git::output(git::command(folder).arg("rev-parse").args(arguments))
}

impl Revision {
    /// Lays out the tracked files of `commit` below `folder`.
    pub fn export(
        repository: PathBuf,
        commit: String,
        folder: &Path,
        out_dir: &Path,
    ) -> Result<Self> {
        let lock = claim_revision_folder(folder)?;
        let folder = fs_err::canonicalize(folder)?;
        let mirror = Mirror::inside(&folder);
        let checkouts = Checkouts::find(&repository, &commit)?;
        checkouts.clear_unless_reusable(&mirror)?;
        let added = AddedPaths::remove_previous(&mirror)?;
        let tracked_now = checkout::tracked_files(&repository)?;
        let own_folders =
            [cache::root()?, out_dir.to_owned()].map(|path| path.canonicalize().unwrap_or(path));
        checkouts.write(&mirror).context("cannot lay out the old revision")?;
        let mut revision = Self {
            commit,
            shared: BTreeSet::new(),
            variation: Default::default(),
            loans: BTreeSet::new(),
            pinned: BTreeSet::new(),
            twin: None,
            repository,
            folder,
            mirror,
            own_folders,
            checkouts,
            tracked_now,
            added,
            _lock: lock,
        };
        revision.redirect_links();
        Ok(revision)
    }

    /// Lays out the same commit again, in a folder beside this one.
    pub fn export_twin(&self) -> Result<Self> {
        let mut folder = self.folder.clone().into_os_string();
        folder.push("-borrowed");
        let [_, out_dir] = &self.own_folders;
        let twin =
            Self::export(self.repository.clone(), self.commit.clone(), folder.as_ref(), out_dir)?;
        Ok(Self { pinned: self.pinned.clone(), variation: self.variation.clone(), ..twin })
    }

    /// Where the revision's Python code must run, to import and open the revision's own files.
    pub fn python_paths(&mut self) -> Result<RevisionPaths> {
        Ok(RevisionPaths {
            working_dir: self.enter(&std::env::current_dir()?)?,
            mirror: self.mirrored(&self.repository),
            repository: self.repository.clone(),
        })
    }
}
