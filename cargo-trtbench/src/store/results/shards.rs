//! Merges the results files of a suite's shards into one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, bail, quoted};

use super::file::{Results, SuiteDigests};
use super::indexed::Indexed;

/// The most shards that are looked for, so that a damaged count cannot exhaust the memory.
const MAX_SHARDS: usize = 1 << 16;

/// Where one results file belongs.
struct Shard {
    /// The shard's number from 1.
    index: usize,
    count: usize,
    suite: SuiteDigests,
}

impl Shard {
    /// Takes the marks of a shard off the results. Returns `None` for the results of a whole suite.
    fn take_from(results: &mut Results) -> Option<Self> {
        let suite = std::mem::take(&mut results.suite);
        results.shard.take().map(|(index, count)| Self { index, count, suite })
    }

    fn is_of_same_suite(&self, other: &Self) -> bool {
        self.count == other.count && self.suite == other.suite
    }
}

/// Adds the results in `files` to `first`. Fails if a benchmark occurs twice or a shard is missing.
/// Shards that make up no whole suite are merged, with the reasons among the `mismatches`.
///
/// With `require_same_sides`, all files must also be of one commit and one old side.
pub fn merge_shards(
    first: Results,
    files: &[PathBuf],
    require_same_sides: bool,
) -> Result<Results> {
    let mut merged = first;
    let mut shards = Vec::from_iter(Shard::take_from(&mut merged));
    for file in files {
        let mut part = Results::read(file)?;
        check_no_overlap(&merged, &part, file)?;
        if require_same_sides {
            check_same_sides(&merged, &part, file)?;
        }
        shards.extend(Shard::take_from(&mut part));
        add_part(&mut merged, part);
    }
    merged.shared_files.sort();
    merged.shared_files.dedup();
    merged.left_out.sort();
    merged.left_out.dedup();
    check_complete(&shards.iter().map(|shard| (shard.index, shard.count)).collect())?;
    merged.mismatches.extend(mismatch(&shards));
    Ok(merged)
}

fn add_part(merged: &mut Results, mut part: Results) {
    merged.superseded |= part.superseded;
    merged.mismatches.append(&mut part.mismatches);
    merged.environment.libraries.extend(part.environment.libraries.clone());
    if merged.compared_with.is_none() {
        merged.compared_with = part.compared_with.take();
    }
    if merged.baseline.is_none() {
        merged.baseline = part.baseline.take();
    }
    merged.shared_files.append(&mut part.shared_files);
    merged.left_out.append(&mut part.left_out);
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

/// Why shards whose numbers are complete still do not make up whole suites. Several suites may be
/// merged, if each has every one of its own shards once.
fn mismatch(shards: &[Shard]) -> Option<String> {
    for shard in shards {
        let Shard { index, count, .. } = *shard;
        let own: Vec<&Shard> =
            shards.iter().filter(|other| other.is_of_same_suite(shard)).collect();
        if own.iter().filter(|other| other.index == index).count() > 1 {
            return Some(format!("shard {index}/{count} is there twice"));
        }
        let fills_gap = |other: &&Shard| {
            other.count == count && own.iter().all(|known| known.index != other.index)
        };
        if let Some(stranger) = shards.iter().find(fills_gap) {
            return Some(format!(
                "shards {index}/{count} and {}/{count} differ in their {}",
                stranger.index,
                differences(&shard.suite, &stranger.suite)
            ));
        }
    }
    None
}

fn differences(one: &SuiteDigests, other: &SuiteDigests) -> String {
    if one.is_empty() || other.is_empty() {
        return "release of trtbench".to_owned();
    }
    let names: BTreeSet<&str> = one.keys().chain(other.keys()).map(String::as_str).collect();
    let differing = names.into_iter().filter(|&name| one.get(name) != other.get(name));
    differing.collect::<Vec<_>>().join(", ")
}
