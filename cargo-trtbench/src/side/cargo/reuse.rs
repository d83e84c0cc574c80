//! Copies compiled dependencies into another target directory, so that cargo need not rebuild them.
//!
//! Two trees cannot share one directory: cargo gives their own crates the same file names, and
//! would take one side's binary as the other's.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trtbench_protocol::error::Result;
use trtbench_protocol::files;

pub(super) const FINGERPRINTS: &str = ".fingerprint";

/// A crate that cargo compiled, or a build script that cargo ran.
#[derive(Clone)]
pub struct Unit {
    pub package: cargo_metadata::PackageId,
    /// The crate's manifest, for a workspace member or a `path` dependency.
    pub local_manifest: Option<PathBuf>,
    /// One of the files or folders that the unit produced.
    pub product: PathBuf,
}

/// The hash in a name such as `libserde-1a2b3c4d5e6f7a8b.rlib`. All files of a unit have one hash.
pub(super) fn hash_in_name(path: &Path) -> Option<&str> {
    let (_, ending) = path.file_name()?.to_str()?.rsplit_once('-')?;
    let hash = ending.split('.').next()?;
    let is_hash = hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then_some(hash)
}

/// Copies the files of `units` from one build directory to another. If cargo changes the layout of
/// that directory, nothing is found here, and cargo compiles the units again.
pub fn copy<'a>(units: impl Iterator<Item = &'a Unit>, from: &Path, to: &Path) -> Result<()> {
    let mut hashes = HashSet::new();
    let mut profile_folders = BTreeSet::new();
    for unit in units {
        // The hash is in the name of the product, or in the name of the product's folder.
        let mut product_and_folder = unit.product.ancestors().take(2);
        let Some(hashed) = product_and_folder.find(|path| hash_in_name(path).is_some()) else {
            continue;
        };
        hashes.extend(hash_in_name(hashed));
        if let Some(profile) = hashed.ancestors().nth(2)
            && profile.starts_with(from)
        {
            profile_folders.insert(profile);
        }
    }
    for profile in profile_folders {
        copy_profile(&hashes, profile, &to.join(profile.strip_prefix(from)?))?;
    }
    Ok(())
}

/// Copies the units with these `hashes` from one profile's folder, such as `target/release`.
fn copy_profile(hashes: &HashSet<&str>, from: &Path, to: &Path) -> Result<()> {
    // If the destination has rebuilt a unit itself, the unit's dependents there do not link with our
    // copy. Cargo would not notice, since the copy is older, so their fingerprints are removed.
    let fingerprints = to.join(FINGERPRINTS);
    let is_newer_in_destination = |fingerprint: &PathBuf| {
        build_time(&fingerprints.join(files::name(fingerprint))) > build_time(fingerprint)
    };
    if entries_with_hashes(&from.join(FINGERPRINTS), hashes).iter().any(is_newer_in_destination) {
        fs_err::remove_dir_all(&fingerprints)?;
    }
    // The fingerprints come last, since they tell cargo that the other files are complete.
    for folder in ["deps", "build", FINGERPRINTS] {
        for entry in entries_with_hashes(&from.join(folder), hashes) {
            copy_with_times(&entry, &to.join(entry.strip_prefix(from)?))?;
        }
    }
    Ok(())
}

fn entries_with_hashes(folder: &Path, hashes: &HashSet<&str>) -> Vec<PathBuf> {
    let mut entries = files::sorted_entries(folder).unwrap_or_default();
    entries.retain(|entry| hash_in_name(entry).is_some_and(|hash| hashes.contains(hash)));
    entries
}

/// When cargo last built the unit that has this fingerprint folder.
fn build_time(fingerprint: &Path) -> Option<SystemTime> {
    fingerprint.join("invoked.timestamp").metadata().ok()?.modified().ok()
}

/// Copies a file or folder with its modification times, from which cargo decides what is fresh.
/// An interrupted copy has the wrong time, and so is made again.
fn copy_with_times(from: &Path, to: &Path) -> Result<()> {
    let source = fs_err::symlink_metadata(from)?;
    if source.is_dir() {
        fs_err::create_dir_all(to)?;
        for entry in fs_err::read_dir(from)? {
            let name = entry?.file_name();
            copy_with_times(&from.join(&name), &to.join(&name))?;
        }
        return Ok(());
    }
    let modified = source.modified()?;
    if let Ok(existing) = to.symlink_metadata() {
        if existing.is_symlink() || existing.modified()? == modified {
            return Ok(());
        }
        fs_err::remove_file(to)?;
    }
    fs_err::create_dir_all(files::folder_of(to))?;
    if source.is_symlink() {
        fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?;
    } else {
        fs_err::copy(from, to)?;
        std::fs::File::open(to)?.set_modified(modified)?;
    }
    Ok(())
}
