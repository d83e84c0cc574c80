//! Hashes what a suite is made of, so that shards of different suites can be told apart. No hash
//! depends on where a file is, since shards run on different machines.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use trtbench_graph::model::data;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::DataFile;

use super::entry::Entry;
use crate::store::SuiteDigests;

/// Hashes the content of a file, or the data files of a folder with their names.
pub fn of_data(path: &Path) -> Result<Digest> {
    if !path.is_dir() {
        return Digest::of_file(path);
    }
    let folder = [DataFile { name: None, path: path.to_owned() }];
    Ok(of_value(&data::digests(&folder)?))
}

pub fn of_value(value: &impl serde::Serialize) -> Digest {
    Key::new("suite").field("value", value).digest()
}

/// Hashes the benchmarks of all shards, with their files, limits and other options.
pub fn of_entries(entries: &[Entry]) -> SuiteDigests {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|entry| &entry.identity);
    let mut known_files = HashMap::new();
    let mut files = Vec::new();
    let mut limits = Vec::new();
    let mut options = Vec::new();
    for entry in &entries {
        let mut spec = entry.spec.clone();
        for path in spec.settings.paths_mut() {
            // A file that cannot be read fails its benchmark, in the shard that has the benchmark.
            let digest = known_files
                .entry(std::mem::take(path))
                .or_insert_with_key(|path: &PathBuf| of_data(path).ok());
            files.push(digest.clone());
        }
        limits.push(std::mem::take(&mut spec.settings.limits));
        options.push(spec);
    }
    let ids: Vec<_> = entries.iter().map(|entry| &entry.identity).collect();
    let builds: BTreeMap<_, _> = entries
        .iter()
        .filter_map(|entry| Some((entry.identity.package.as_ref()?, entry.build.as_deref()?)))
        .collect();
    SuiteDigests::from([
        ("features, profile, compiler or crates".to_owned(), of_value(&builds)),
        ("benchmarks".to_owned(), of_value(&ids)),
        ("models or data".to_owned(), of_value(&files)),
        ("limits".to_owned(), of_value(&limits)),
        ("options".to_owned(), of_value(&options)),
    ])
}
