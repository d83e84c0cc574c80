//! Narrows down the commit that made something bad. It only reads the repository, and takes no part
//! in git's own bisect state.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use trtbench_protocol::error::{Result, bail};

use crate::side::git::{command, output};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Good,
    Bad,
    /// With the reason.
    Skipped(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Good => f.write_str("keeps the limits"),
            Self::Bad => f.write_str("breaks a limit"),
            Self::Skipped(reason) => write!(f, "was skipped: {reason}"),
        }
    }
}

pub struct Search {
    repository: PathBuf,
    /// The commits that contain the first good one. A branch that forked before it may be slower
    /// only for what it lacks, so its merge stands for it.
    descendants: HashSet<String>,
    good: Vec<String>,
    bad: String,
    findings: HashMap<String, Finding>,
}

impl Search {
    pub fn new(repository: PathBuf, good: &str, bad: &str) -> Result<Self> {
        let (descendants, findings) = (HashSet::new(), HashMap::new());
        let mut this = Self {
            repository,
            descendants,
            good: vec![good.to_owned()],
            bad: bad.to_owned(),
            findings,
        };
        this.descendants = this.between("--ancestry-path")?.into_iter().collect();
        if this.descendants.is_empty() {
            bail!("the good commit {good:.8} does not come before the bad one, {bad:.8}"; "name the older one first, and an ancestor of the other");
        }
        Ok(this)
    }

    /// The commits that the bad one contains and no good one does.
    fn between(&self, option: &str) -> Result<Vec<String>> {
        let mut git = command(&self.repository);
        let listed =
            output(git.args(["rev-list", option, &self.bad, "--not"]).args(&self.good).arg("--"))?;
        Ok(listed.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
    }

    fn ordered(&self, option: &str) -> Result<Vec<String>> {
        Ok(self.between(option)?.into_iter().filter(|it| self.descendants.contains(it)).collect())
    }

    /// The commits that may be the first bad one, newest first.
    pub fn suspects(&self) -> Result<Vec<String>> {
        self.ordered("--topo-order")
    }

    /// The untried commit that halves the suspects best, and their number.
    pub fn next(&self) -> Result<Option<(String, usize)>> {
        let suspects = self.ordered("--bisect-all")?;
        let untried =
            suspects.iter().find(|&it| *it != self.bad && !self.findings.contains_key(it));
        Ok(untried.map(|commit| (commit.clone(), suspects.len())))
    }

    pub fn record(&mut self, commit: String, finding: Finding) {
        match finding {
            Finding::Good => self.good.push(commit.clone()),
            Finding::Bad => self.bad.clone_from(&commit),
            Finding::Skipped(_) => {}
        }
        self.findings.insert(commit, finding);
    }

    pub fn finding(&self, commit: &str) -> Option<&Finding> {
        self.findings.get(commit)
    }

    pub fn has_met_a_good_one(&self) -> bool {
        self.good.len() > 1
    }

    /// Its hash and its subject.
    pub fn describe(&self, commit: &str) -> String {
        let query = ["rev-list", "-1", "--no-commit-header", "--format=%s", commit, "--"];
        format!(
            "{commit:.8} \"{}\"",
            output(command(&self.repository).args(query)).unwrap_or_default()
        )
    }

    pub fn how_to_resume(&self) -> String {
        format!(
            "the first bad commit is {:.8} or one before it; name that as the bad one to go on",
            self.bad
        )
    }
}
