//! `report`: draw stored results again, or merge those of several shards.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::files;

use super::context::{Places, ProtectedBaseline};
use crate::cli::RedrawArgs;
use crate::report::{self, console};
use crate::side::cargo::Project;
use crate::store::{Indexed, Results};
use crate::verdict;
use crate::verdict::Outcome;

pub fn run(args: &RedrawArgs) -> Result<Outcome> {
    let places = Places::new(args.out_dir.as_deref(), Project::around())?;
    let reports = args.reports.destinations();
    reports.check()?;
    let last = [places.out_dir.results_file()];
    let (first, rest) = args.files.split_first().unwrap_or((&last[0], &[]));
    let mut results = Results::read(first)?;
    if args.check || !rest.is_empty() {
        results = merge(results, rest, args.check)?;
    }
    report::publish(&results, &places.out_dir, &reports)?;
    let outcome = verdict::outcome(&results, args.allow_inconclusive);
    if let Some(name) = &args.save_baseline {
        if results.superseded && !args.force {
            bail!(
                "the results are out of date, so the baseline `{name}` is left as it is";
                "measure again, or add --force"
            );
        }
        let baselines = places.baselines(args.dir.baseline_dir.as_deref());
        let protected = ProtectedBaseline::of(&results, &baselines, outcome, args.force);
        if protected.allows(&baselines.path(name)?) {
            let file = baselines.save(name, &results, |_| false)?;
            console::status("Saved", format_args!("the baseline {}", files::near(&file)));
        }
    }
    Ok(if args.check { outcome } else { Outcome::Fine })
}

/// Refuses a part that checked another change than the others did.
fn require_same_change(all: &Results, part: &Results, file: &Path) -> Result<()> {
    let sides = |it: &Results| {
        let old = it.compared_with.as_ref().and_then(|it| it.split(';').next()).map(str::to_owned);
        [
            ("is of commit", it.environment.git.as_ref().map(|git| git.commit.clone())),
            ("was compared with", old),
        ]
    };
    for ((what, ours), (_, theirs)) in sides(all).into_iter().zip(sides(part)) {
        if let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs) {
            bail!("`{}` {what} {theirs}, and an earlier file {what} {ours}", file.display(); "run every shard on the same two sides");
        }
    }
    Ok(())
}

fn merge(mut all: Results, files: &[PathBuf], checking: bool) -> Result<Results> {
    let mut shards = BTreeSet::from_iter(all.shard.take());
    for file in files {
        let (mut part, earlier) = (Results::read(file)?, Indexed::new(&all));
        if let Some(twice) = part.results.iter().find(|row| earlier.find(&row.identity).is_some()) {
            bail!("`{}` is in `{}` and in an earlier file", twice.identity.id, file.display(); "merge each shard once; to compare results, use `compare`");
        }
        if checking {
            require_same_change(&all, &part, file)?;
        }
        shards.extend(part.shard);
        all.superseded |= part.superseded;
        all.environment.libraries.extend(part.environment.libraries.clone());
        all.compared_with = all.compared_with.or(part.compared_with.take());
        all.baseline = all.baseline.or(part.baseline.take());
        all.shared_files.append(&mut part.shared_files);
        all.adopt(part);
    }
    all.shared_files.sort();
    all.shared_files.dedup();
    let expected: BTreeSet<_> = shards
        .iter()
        .flat_map(|&(_, count)| (1..=count.min(1 << 16)).map(move |index| (index, count)))
        .collect();
    if expected != shards {
        bail!("the shards {} are missing", quoted(expected.difference(&shards).map(|(index, count)| format!("{index}/{count}"))); "pass the results file of every shard");
    }
    Ok(all)
}
