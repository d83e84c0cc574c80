//! Lists the commits between the good and the bad one. The repository is only read, and the state of
//! git's own `bisect` command is left alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail};

use crate::side::git::{command, output};

/// The order in which commits are listed.
#[derive(Clone, Copy)]
pub enum Order {
    NewestFirst,
    /// The commit that splits the listed commits most evenly comes first.
    BestSplitFirst,
}

/// What a bisection needs to know about the commits.
pub trait History {
    /// The commits that may be the first bad one: `bad` contains them, and no `good` commit does.
    fn suspects(&self, good: &[String], bad: &str, order: Order) -> Result<Vec<String>>;

    /// The short hash and the subject line of a commit.
    fn describe(&self, commit: &str) -> String;
}

pub struct GitHistory {
    repository: PathBuf,
    /// The commits that contain the good commit which the user named. Only these are examined. A
    /// branch that forked earlier may be slower only because it lacks later commits, so its merge
    /// commit stands for it.
    descendants: HashSet<String>,
}

impl GitHistory {
    pub fn new(repository: PathBuf, good: &str, bad: &str) -> Result<Self> {
        let descendants = rev_list(&repository, "--ancestry-path", &[good.to_owned()], bad)?;
        if descendants.is_empty() {
            bail!(
                "the good commit {good:.8} does not come before the bad commit {bad:.8}";
                "name the older one first; the good commit must be an ancestor of the bad commit"
            );
        }
        Ok(Self { repository, descendants: descendants.into_iter().collect() })
    }
}

impl History for GitHistory {
    fn suspects(&self, good: &[String], bad: &str, order: Order) -> Result<Vec<String>> {
        let option = match order {
            Order::NewestFirst => "--topo-order",
            Order::BestSplitFirst => "--bisect-all",
        };
        let mut commits = rev_list(&self.repository, option, good, bad)?;
        commits.retain(|commit| self.descendants.contains(commit));
        Ok(commits)
    }

    fn describe(&self, commit: &str) -> String {
        let query = ["rev-list", "-1", "--no-commit-header", "--format=%s", commit, "--"];
        let subject = output(command(&self.repository).args(query)).unwrap_or_default();
        format!("{commit:.8} \"{subject}\"")
    }
}

/// Runs `git rev-list` with one option, on the commits that `bad` contains and no `good` commit does.
fn rev_list(repository: &Path, option: &str, good: &[String], bad: &str) -> Result<Vec<String>> {
    let mut git = command(repository);
    git.args(["rev-list", option, bad, "--not"]).args(good).arg("--");
    let listing = output(&mut git)?;
    let hashes = listing.lines().filter_map(|line| line.split(' ').next());
    Ok(hashes.map(str::to_owned).collect())
}
