//! Merges the results files of a suite's shards into one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail, quoted};

use super::file::Results;
use super::indexed::Indexed;

/// The most shards that are looked for, so that a damaged count cannot exhaust the memory.
const MAX_SHARDS: usize = 1 << 16;

/// Adds the results in `files` to `first`. Fails if a benchmark occurs twice or a shard is missing.
/// With `require_same_sides`, all files must also be of one commit and one old side.
pub fn merge_shards(
    first: Results,
    files: &[PathBuf],
    require_same_sides: bool,
) -> Result<Results> {
    let mut merged = first;
    let mut shards = BTreeSet::from_iter(merged.shard.take());
    for file in files {
        let part = Results::read(file)?;
        check_no_overlap(&merged, &part, file)?;
        if require_same_sides {
            check_same_sides(&merged, &part, file)?;
        }
        shards.extend(part.shard);
        add_part(&mut merged, part);
    }
    merged.shared_files.sort();
    merged.shared_files.dedup();
    check_complete(&shards)?;
    Ok(merged)
}

fn add_part(merged: &mut Results, mut part: Results) {
    merged.superseded |= part.superseded;
    merged.environment.libraries.extend(part.environment.libraries.clone());
    if merged.compared_with.is_none() {
        merged.compared_with = part.compared_with.take();
    }
    if merged.baseline.is_none() {
        merged.baseline = part.baseline.take();
    }
    merged.shared_files.append(&mut part.shared_files);
    merged.adopt(part);
}

/// Refuses a part that has a benchmark which an earlier file has too.
fn check_no_overlap(merged: &Results, part: &Results, file: &Path) -> Result<()> {
    let earlier = Indexed::new(merged);
    if let Some(row) = part.results.iter().find(|row| earlier.find(&row.identity).is_some()) {
        bail!(
            "`{}` is in `{}` and in an earlier file", row.identity.id, file.display();
            "merge each shard once; to compare results, use `compare`"
        );
    }
    Ok(())
}

/// Refuses a part that measured another commit or another old side than the earlier files did.
fn check_same_sides(merged: &Results, part: &Results, file: &Path) -> Result<()> {
    let sides = [
        ("is of commit", commit(merged), commit(part)),
        ("was compared with", old_side(merged), old_side(part)),
    ];
    for (relation, earlier, current) in sides {
        if let (Some(earlier), Some(current)) = (earlier, current)
            && earlier != current
        {
            bail!(
                "`{}` {relation} {current}, and an earlier file {relation} {earlier}", file.display();
                "run every shard on the same two sides"
            );
        }
    }
    Ok(())
}

fn commit(results: &Results) -> Option<&str> {
    Some(&results.environment.git.as_ref()?.commit)
}

/// The name of the old side, without the remarks that may follow a semicolon.
fn old_side(results: &Results) -> Option<&str> {
    results.compared_with.as_deref()?.split(';').next()
}

/// Requires every shard from `1/N` to `N/N`, for each `N` that occurs.
fn check_complete(shards: &BTreeSet<(usize, usize)>) -> Result<()> {
    let mut expected = BTreeSet::new();
    for &(_, count) in shards {
        expected.extend((1..=count.min(MAX_SHARDS)).map(|index| (index, count)));
    }
    if expected != *shards {
        let missing = expected.difference(shards).map(|(index, count)| format!("{index}/{count}"));
        bail!("the shards {} are missing", quoted(missing); "pass the results file of every shard");
    }
    Ok(())
}
