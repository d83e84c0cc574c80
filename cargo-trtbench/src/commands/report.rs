//! `report`: draw stored results again, or merge those of several shards.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::baseline::Store;
use crate::cli::RedrawArgs;
use crate::context::default_out_dir;
use crate::report::{self, console};
use crate::results::Results;
use crate::rt::error::{Result, bail, quoted};
use crate::suite::cargo::Project;

pub fn run(args: &RedrawArgs) -> Result<()> {
    let project = Project::around();
    let out_dir = args
        .out_dir
        .clone()
        .unwrap_or_else(|| default_out_dir(project.as_ref().map(Project::target_dir)));
    let results = match args.files.split_first() {
        None => Results::read(&out_dir.join(report::RESULTS_FILE))?,
        Some((only, [])) => Results::read(only)?,
        Some((first, rest)) => merge(Results::read(first)?, rest)?,
    };
    report::publish(&results, &out_dir, &args.reports)?;
    if let Some(name) = &args.save_baseline {
        let store =
            Store::new(args.dir.baseline_dir.as_deref(), project.as_ref().map(Project::root));
        console::status(
            "Saved",
            format_args!("the baseline {}", console::near(&store.save(name, &results, |_| false)?)),
        );
    }
    Ok(())
}

fn merge(mut all: Results, files: &[PathBuf]) -> Result<Results> {
    let mut shards = BTreeSet::from_iter(all.shard.take());
    for file in files {
        let part = Results::read(file)?;
        if let Some(twice) = part.results.iter().find(|row| all.find(&row.identity).is_some()) {
            bail!("`{}` is in `{}` and in an earlier file", twice.identity.id, file.display(); "merge each shard once; to compare results, use `compare`");
        }
        shards.extend(part.shard);
        all.environment.libraries.extend(part.environment.libraries.clone());
        all.adopt(part);
    }
    let expected: BTreeSet<_> = shards
        .iter()
        .flat_map(|&(_, count)| (1..=count.min(1 << 16)).map(move |index| (index, count)))
        .collect();
    if expected != shards {
        bail!("the shards {} are missing", quoted(expected.difference(&shards).map(|(index, count)| format!("{index}/{count}"))); "pass the results file of every shard");
    }
    Ok(all)
}
