//! `run`: build what is stale, measure, compare and report.

use crate::baseline::Store;
use crate::cli::{GateArgs, RunArgs, Selection};
use crate::gate::{Gate, Other};
use crate::history;
use crate::outcome::Outcome;
use crate::report::{self, console};
use crate::results::{Identity, Results, Status};
use crate::rt::error::{Result, bail, quoted};
use crate::suite::{Origin, Suite};

pub fn run(args: &RunArgs) -> Result<Outcome> {
    let (selection, baselines) = (&args.selection, &args.baselines);
    let origin = Origin::find(selection)?;
    let (context, store) =
        (&origin.context, Store::new(baselines.dir.baseline_dir.as_deref(), origin.root()));
    // Whatever can be wrong with the other side shows before the long steps.
    let stored = baselines.baseline.as_ref().map(|name| store.read(name)).transpose()?;
    baselines.save_baseline.iter().try_for_each(|name| store.before_saving(name).map(drop))?;
    let revision =
        baselines.against.as_ref().map(|name| origin.export(selection, name)).transpose()?;
    let saving = baselines.save_baseline.is_some();
    if let Some(limit) = selection
        .overrides
        .limits()
        .iter()
        .find(|it| it.relative && stored.is_none() && revision.is_none() && !saving)
    {
        bail!("the limit `{}` is on a change, and nothing is compared", limit.text; "add --baseline or --against");
    }

    let suite = origin.open(selection)?;
    let old =
        revision.as_ref().map(|revision| origin.open_revision(selection, revision)).transpose()?;
    let (other, compared_with) = match (&stored, old.as_ref().zip(revision.as_ref())) {
        (Some(stored), _) => {
            refuse_unmatched(&suite, stored.results.iter().map(|row| &row.identity))?;
            let commit = stored.environment.git.as_ref().map(|git| format!(" ({})", git.short()));
            (
                Other::Stored(stored),
                baselines
                    .baseline
                    .as_ref()
                    .map(|name| format!("the baseline {name}{}", commit.unwrap_or_default())),
            )
        }
        (None, Some(((old, borrowed), revision))) => {
            refuse_unmatched(&suite, &old.selected)?;
            let files = quoted(borrowed.iter().map(|path| console::near(path)));
            let note = (!borrowed.is_empty()).then(|| {
                format!(
                    "; git does not track {files}, so both sides take that from the current tree"
                )
            });
            (
                Other::Live(old),
                baselines.against.as_ref().map(|name| {
                    format!(
                        "{name} ({:.8}), measured in turns{}",
                        revision.commit,
                        note.unwrap_or_default()
                    )
                }),
            )
        }
        (None, None) => (Other::Nothing, None),
    };
    let gate = Gate { context, effort: &args.effort, args: &args.gate, other, saving };
    let mut results = Results { compared_with, ..gate.run(&suite) };

    if let Err(error) = history::extend(&mut results, &context.out_dir) {
        console::warning(error);
    }
    // Neither failure may cost the other its file.
    let published = report::publish(&results, &context.out_dir, &args.reports);
    if let Some(name) = baselines.save_baseline.as_ref().filter(|_| !suite.entries.is_empty()) {
        let path = store.save(name, &results, |identity| suite.has_dropped(identity))?;
        console::status("Saved", format_args!("the baseline {}", console::near(&path)));
    }
    published?;
    context.client.options.check_interrupt()?;
    outcome(&results, selection, &args.gate)
}

pub fn refuse_unmatched<'a>(
    suite: &Suite,
    other: impl IntoIterator<Item = &'a Identity>,
) -> Result<()> {
    let other: Vec<&Identity> = other.into_iter().collect();
    if !other.iter().any(|identity| suite.selected.contains(identity)) {
        bail!(
            "no benchmark is on both sides of the comparison";
            "this side has such as {}, and the other {}", quoted(suite.selected.iter().take(2).map(|it| &it.id)), quoted(other.iter().take(2).map(|it| &it.id))
        );
    }
    Ok(())
}

/// A comparison or a limit that came to nothing is never a pass.
pub fn outcome(results: &Results, selection: &Selection, gate: &GateArgs) -> Result<Outcome> {
    let (outcome, whole) = (results.outcome(), results.shard.is_none());
    let measured = || results.results.iter().filter(|row| row.status == Status::Ok);
    if outcome != Outcome::Failed && whole {
        let mut checks = measured().flat_map(|row| &row.comparison).flat_map(|it| &it.checks);
        if results.compared_with.is_some() && !checks.any(|check| check.baseline.is_some()) {
            bail!("no benchmark ran on both sides of the comparison");
        }
        if let Some(limit) =
            selection.overrides.limits().iter().find(|it| {
                !it.metric.is_timed() && measured().all(|row| it.metric.of(row).is_none())
            })
        {
            bail!(
                "the limit `{}` applies to no benchmark, since none measured `{}`",
                limit.text,
                limit.metric
            );
        }
    }
    Ok(if outcome == Outcome::Inconclusive && gate.allow_inconclusive {
        Outcome::Fine
    } else {
        outcome
    })
}
