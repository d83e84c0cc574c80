//! The state of a revision that has been laid out.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::added::AddedPaths;
use super::checkout::Checkouts;
use super::loan::Loan;
use super::mirror::Mirror;
use crate::side::variation::Variation;

/// A commit whose tracked files are in the mirror. Untracked files are added when they are needed.
pub struct Revision {
    pub commit: String,
    /// The untracked files that the revision was given, by their paths in the user's tree.
    pub shared: BTreeSet<PathBuf>,
    /// The features and variables that the revision is compiled with.
    pub variation: Variation,
    /// What the revision was lent, so that it can run today's bench files.
    pub loans: BTreeSet<Loan>,
    /// What is to be lent even if the revision has a version of its own.
    pub pinned: BTreeSet<Loan>,
    /// The second copy of this commit, which runs today's bench files beside the commit's own.
    pub twin: Option<Box<Revision>>,
    /// The top of the user's work tree.
    pub(super) repository: PathBuf,
    /// The folder that holds the mirror and the revision's build directory.
    pub(super) folder: PathBuf,
    pub(super) mirror: Mirror,
    /// The folders of trtbench's cache and reports, which hold none of the user's files.
    pub(super) own_folders: [PathBuf; 2],
    pub(super) checkouts: Checkouts,
    /// The files that git tracks in the user's tree. None of them may reach the revision.
    pub(super) tracked_now: HashSet<PathBuf>,
    pub(super) added: AddedPaths,
    /// The lock that keeps other runs out of `folder`.
    pub(super) _lock: std::fs::File,
}

impl Revision {
    /// Where a path of the user's is in the mirror.
    pub fn mirrored(&self, path: &Path) -> PathBuf {
        self.mirror.path_of(path)
    }

    /// The user's path for a path in the mirror, or `None` if `path` is not in the mirror.
    pub fn original(&self, path: &Path) -> Option<PathBuf> {
        self.mirror.original_of(path)
    }

    /// Whether `path` leads to a file that git tracks in the user's tree.
    pub(super) fn is_tracked_now(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.tracked_now.contains(&real))
    }
}
