//! `bisect GOOD [BAD]`: the first commit that breaks a limit, by live comparisons with GOOD.

use trtbench_protocol::error::{Context, Error, Result, bail};

use super::context::{self, experiment_settings};
use crate::cli::BisectArgs;
use crate::event::Event;
use crate::experiment::{Experiment, Other, name_revision};
use crate::report::{self, console};
use crate::search::bisect::{Finding, Search, Suspicion};
use crate::side::{Side, Slot};
use crate::store::{OutDir, Results};
use crate::suite::{Suite, Target};
use crate::verdict::{self, Outcome};

/// The commits that an undecided search lists.
const MOST_LISTED: usize = 10;

pub fn run(args: &BisectArgs) -> Result<Outcome> {
    let (current, out_dir) =
        context::start_measuring(&args.selection, &args.reports.destinations())?;
    let (repository, good) = current.resolve(&args.good)?;
    let (_, bad) = current.resolve(&args.bad)?;
    let mut search = Search::new(repository, &good, &bad)?;
    // Each commit borrows the compiled dependencies of the current tree.
    if let Some(project) = current.project() {
        Target::of_binaries(current.client(), &project.compile()?)?;
    }
    let found = Sides::new(args, &current, &out_dir, &good)
        .and_then(|sides| find(sides, &mut search, &good, &bad));
    // Ctrl-C also ends git and cargo, whose errors would then mislead.
    current.machine.check_interrupt().or_help(search.how_to_resume())?;
    found
}

fn find(mut sides: Sides, search: &mut Search, good: &str, bad: &str) -> Result<Outcome> {
    let (args, out_dir) = (sides.args, sides.out_dir);
    let events = &sides.current.machine.events;
    let mut first =
        sides.compare(bad, None)?.context(format_args!("`{}` cannot be measured", args.bad))?;
    let Some(suspicion) = Suspicion::of(&first) else {
        report::publish(&first, out_dir, &args.reports.destinations())?;
        let why = match verdict::outcome(&first, false) {
            Outcome::Fine => "breaks no limit, so there is nothing to find",
            _ => "has no clear verdict, so the search cannot start",
        };
        console::print(format_args!("{} {why}", console::plain(&args.bad)));
        return Ok(verdict::outcome(&first, args.verdicts.allow_inconclusive));
    };
    suspicion.narrow(&mut sides.old);
    let examine = |commit: &str| -> Result<_> {
        Ok(match sides.compare(commit, Some(&suspicion))? {
            Ok(results) => (suspicion.judge(&results, &sides.old), Some(results)),
            Err(error) => (Finding::Skipped(error.message().to_owned()), None),
        })
    };
    while let Some((commit, left)) = search.next()? {
        events.send(Event::ExaminingCommit {
            description: &search.describe(&commit),
            suspects: left,
        });
        let (finding, results) = examine(&commit)?;
        events.send(Event::CommitExamined { commit: &commit, finding: &finding.to_string() });
        first = results.filter(|_| finding == Finding::Bad).unwrap_or(first);
        search.record(commit, finding);
    }
    // An absolute limit or a tolerance can be broken with no change at all.
    if !search.has_met_a_good_one() && examine(good)?.0 == Finding::Bad {
        bail!("`{}` breaks the limit too", args.good; "name an older commit as the good one");
    }
    report::publish(&first, out_dir, &args.reports.destinations())?;
    conclude(search)
}

fn conclude(search: &Search) -> Result<Outcome> {
    let suspects = search.suspects()?;
    if let [only] = &suspects[..] {
        let line = format!("the first commit that breaks a limit is {}", search.describe(only));
        console::print(console::plain(line));
        return Ok(Outcome::Regressed);
    }
    console::print(format_args!(
        "the first commit that breaks a limit is one of these {}:",
        suspects.len()
    ));
    for commit in suspects.iter().take(MOST_LISTED) {
        let finding = search.finding(commit).unwrap_or(&Finding::Bad);
        console::print(console::wrapped(
            " ",
            console::BOLD,
            format_args!("{}, which {finding}", search.describe(commit)),
        ));
    }
    if suspects.len() > MOST_LISTED {
        console::print(format_args!("  and {} older ones", suspects.len() - MOST_LISTED));
    }
    Ok(Outcome::Inconclusive)
}

/// The good commit, which every other is compared with.
struct Sides<'a> {
    args: &'a BisectArgs,
    current: &'a Side,
    out_dir: &'a OutDir,
    old_side: Side,
    old: Suite,
}

impl<'a> Sides<'a> {
    fn new(
        args: &'a BisectArgs,
        current: &'a Side,
        out_dir: &'a OutDir,
        good: &str,
    ) -> Result<Self> {
        let mut old_side = current.revision(good, Slot::Old, out_dir)?;
        let old = Suite::open_revision(&mut old_side, current, &args.selection.selection())?
            .context(format_args!("`{}` cannot be measured", args.good))?;
        Ok(Self { args, current, out_dir, old_side, old })
    }

    /// The inner error says why the commit cannot be measured.
    fn compare(
        &self,
        commit: &str,
        suspicion: Option<&Suspicion>,
    ) -> Result<Result<Results, Error>> {
        let args = self.args;
        let mut side = self.current.revision(commit, Slot::Examined, self.out_dir)?;
        let opened = Suite::open_revision(&mut side, self.current, &args.selection.selection());
        let results = opened.flatten().and_then(|mut suite| {
            match suspicion {
                Some(suspicion) => suspicion.narrow(&mut suite),
                None => suite.require_overlap(&self.old.selected)?,
            }
            let other = Other::Live(&self.old_side, &self.old);
            let settings = &experiment_settings(args.effort.settings(), &args.verdicts);
            let mut results = Experiment { side: &side, other, settings }.run(&suite);
            name_revision(&mut results, &args.good, &self.old_side, &side);
            Ok(results)
        });
        side.machine.check_interrupt()?;
        Ok(results)
    }
}
