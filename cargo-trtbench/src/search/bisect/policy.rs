//! Chooses which commit to examine next, until the first bad commit is known.

use std::collections::HashMap;
use std::fmt;

use trtbench_protocol::error::Result;

use super::history::{History, Order};
use crate::event::{Event, Events};

/// The result of examining one commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Good,
    Bad,
    /// The commit could not be judged, for the given reason.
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

/// The result of a whole bisection.
#[derive(Debug, PartialEq, Eq)]
pub enum Conclusion {
    /// The commits that may be the first bad one, newest first. There are several only if some
    /// commits were skipped.
    Suspects(Vec<(String, Finding)>),
    /// The commit that the user named as good breaks the limit too.
    GoodCommitIsBad,
}

pub struct Bisection {
    /// The commits that are known to be good. The first is the one that the user named.
    good: Vec<String>,
    /// The oldest commit that is known to be bad.
    bad: String,
    findings: HashMap<String, Finding>,
}

impl Bisection {
    pub fn new(good: &str, bad: &str) -> Self {
        Self { good: vec![good.to_owned()], bad: bad.to_owned(), findings: HashMap::new() }
    }

    /// Examines commits until no suspect is left untried. An error from `examine` ends the search.
    pub fn run(
        &mut self,
        history: &impl History,
        events: &Events,
        mut examine: impl FnMut(&str) -> Result<Finding>,
    ) -> Result<Conclusion> {
        loop {
            let suspects = history.suspects(&self.good, &self.bad, Order::BestSplitFirst)?;
            let Some(commit) = suspects.iter().find(|commit| self.is_untried(commit)) else {
                break;
            };
            let description = &history.describe(commit);
            events.send(Event::ExaminingCommit { description, suspects: suspects.len() });
            let finding = examine(commit)?;
            events.send(Event::CommitExamined { commit, finding: &finding.to_string() });
            self.record(commit, finding);
        }
        // An absolute limit or a tolerance can be broken with no change at all, so the good commit
        // is examined too unless a later commit has passed.
        let has_found_good_commit = self.good.len() > 1;
        if !has_found_good_commit && examine(&self.good[0])? == Finding::Bad {
            return Ok(Conclusion::GoodCommitIsBad);
        }
        let mut suspects = Vec::new();
        for commit in history.suspects(&self.good, &self.bad, Order::NewestFirst)? {
            // The only suspect that can lack a finding is the commit that the user named as bad.
            let finding = self.findings.get(&commit).cloned().unwrap_or(Finding::Bad);
            suspects.push((commit, finding));
        }
        Ok(Conclusion::Suspects(suspects))
    }

    fn is_untried(&self, commit: &str) -> bool {
        commit != self.bad && !self.findings.contains_key(commit)
    }

    fn record(&mut self, commit: &str, finding: Finding) {
        match finding {
            Finding::Good => self.good.push(commit.to_owned()),
            Finding::Bad => self.bad = commit.to_owned(),
            Finding::Skipped(_) => {}
        }
        self.findings.insert(commit.to_owned(), finding);
    }

    /// Advice for continuing an interrupted search.
    pub fn how_to_resume(&self) -> String {
        let bad = &self.bad;
        format!(
            "the first bad commit is {bad:.8} or an earlier one; \
             to continue, run `bisect` again with {bad:.8} as the bad commit"
        )
    }
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::error::bail;

    use super::*;

    /// A history with no branches, whose commits are named by their numbers.
    struct LinearHistory;

    fn number(commit: &str) -> usize {
        commit.parse().unwrap()
    }

    impl History for LinearHistory {
        fn suspects(&self, good: &[String], bad: &str, order: Order) -> Result<Vec<String>> {
            let newest_good = good.iter().map(|commit| number(commit)).max().unwrap();
            let mut numbers: Vec<usize> = (newest_good + 1..=number(bad)).rev().collect();
            if let Order::BestSplitFirst = order {
                let middle = newest_good.midpoint(number(bad));
                numbers.sort_by_key(|number| number.abs_diff(middle));
            }
            Ok(numbers.iter().map(usize::to_string).collect())
        }

        fn describe(&self, commit: &str) -> String {
            commit.to_owned()
        }
    }

    fn skipped() -> Finding {
        Finding::Skipped("the commit does not compile".to_owned())
    }

    /// Bisects from commit 0 to commit 16. Also returns the commits that were examined.
    fn bisect(first_bad: usize, unmeasurable: &[usize]) -> (Conclusion, Vec<usize>) {
        let mut examined = Vec::new();
        let examine = |commit: &str| {
            examined.push(number(commit));
            Ok(match number(commit) {
                commit if unmeasurable.contains(&commit) => skipped(),
                commit if commit >= first_bad => Finding::Bad,
                _ => Finding::Good,
            })
        };
        let conclusion =
            Bisection::new("0", "16").run(&LinearHistory, &Events::new(|_| {}), examine);
        (conclusion.unwrap(), examined)
    }

    #[test]
    fn the_first_bad_commit_of_16_is_found_in_four_steps() {
        for first_bad in 1..=16 {
            let (conclusion, examined) = bisect(first_bad, &[]);
            let expected = vec![(first_bad.to_string(), Finding::Bad)];
            assert_eq!(conclusion, Conclusion::Suspects(expected));
            // The good commit is examined as well, but only if no other commit has passed.
            assert_eq!(examined.contains(&0), first_bad == 1);
            assert_eq!(examined.iter().filter(|&&commit| commit != 0).count(), 4);
        }
    }

    #[test]
    fn skipped_commits_give_a_range_only_if_they_are_next_to_the_first_bad_commit() {
        let bad = ("11".to_owned(), Finding::Bad);
        assert_eq!(bisect(11, &[8]).0, Conclusion::Suspects(vec![bad.clone()]));
        let range = vec![bad, ("10".to_owned(), skipped()), ("9".to_owned(), skipped())];
        assert_eq!(bisect(11, &[9, 10]).0, Conclusion::Suspects(range));
    }

    #[test]
    fn no_commit_is_blamed_if_the_good_commit_is_bad_too() {
        assert_eq!(bisect(0, &[]).0, Conclusion::GoodCommitIsBad);
    }

    #[test]
    fn an_interrupted_search_names_the_oldest_bad_commit_so_far() {
        let mut bisection = Bisection::new("0", "16");
        let examine = |commit: &str| match commit {
            "8" => Ok(Finding::Bad),
            _ => bail!("interrupted"),
        };
        assert!(bisection.run(&LinearHistory, &Events::new(|_| {}), examine).is_err());
        assert!(bisection.how_to_resume().contains("with 8 as the bad commit"));
    }
}
