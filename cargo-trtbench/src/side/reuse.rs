//! Copies compiled dependencies into another target directory.
//!
//! Two trees cannot share one directory: cargo gives their own crates the same file names, and
//! would take one side's binary as the other's.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use trtbench_protocol::error::Result;
use trtbench_protocol::files;

const FINGERPRINTS: &str = ".fingerprint";

/// Something that cargo compiled, or a build script that it ran.
#[derive(Clone)]
pub struct Unit {
    pub package: cargo_metadata::PackageId,
    /// Its manifest, for a crate that is named by a path.
    pub local: Option<PathBuf>,
    /// One of the files or folders that it made.
    pub product: PathBuf,
}

/// The hash in a name such as `libserde-1a2b3c4d5e6f7a8b.rlib`. All files of a unit carry it.
fn hash(path: &Path) -> Option<&str> {
    let hash = path.file_name()?.to_str()?.rsplit_once('-')?.1.split('.').next()?;
    (hash.len() == 16 && hash.bytes().all(|it| it.is_ascii_hexdigit())).then_some(hash)
}

/// If cargo changes its layout, nothing is found, and it compiles them again.
pub fn copy<'a>(units: impl Iterator<Item = &'a Unit>, from: &Path, to: &Path) -> Result<()> {
    let (mut hashes, mut profiles) = (HashSet::new(), BTreeSet::new());
    for named in
        units.filter_map(|unit| unit.product.ancestors().take(2).find(|it| hash(it).is_some()))
    {
        hashes.extend(hash(named));
        profiles.extend(named.ancestors().nth(2).filter(|it| it.starts_with(from)));
    }
    for profile in profiles {
        let (there, wanted) = (to.join(profile.strip_prefix(from)?), |kind: &str| {
            let entries = files::sorted_entries(&profile.join(kind)).unwrap_or_default();
            entries.into_iter().filter(|it| hash(it).is_some_and(|hash| hashes.contains(hash)))
        });
        // What was compiled there against its own build of a unit does not link with the copy,
        // and cargo would not notice, since the copy is older.
        let stamp = |unit: &Path| {
            unit.join("invoked.timestamp").metadata().and_then(|it| it.modified()).ok()
        };
        if wanted(FINGERPRINTS)
            .any(|it| stamp(&there.join(FINGERPRINTS).join(files::name(&it))) > stamp(&it))
        {
            fs_err::remove_dir_all(there.join(FINGERPRINTS))?;
        }
        // The fingerprints come last, since they tell cargo that the rest is there.
        for entry in ["deps", "build", FINGERPRINTS].into_iter().flat_map(wanted) {
            copy_with_times(&entry, &there.join(entry.strip_prefix(profile)?))?;
        }
    }
    Ok(())
}

/// Cargo judges by the times. A copy that was cut short lacks its time, and is made again.
fn copy_with_times(from: &Path, to: &Path) -> Result<()> {
    let found = fs_err::symlink_metadata(from)?;
    if found.is_dir() {
        fs_err::create_dir_all(to)?;
        for entry in fs_err::read_dir(from)? {
            let name = entry?.file_name();
            copy_with_times(&from.join(&name), &to.join(&name))?;
        }
        return Ok(());
    }
    let modified = found.modified()?;
    if let Ok(there) = to.symlink_metadata() {
        if there.is_symlink() || there.modified()? == modified {
            return Ok(());
        }
        fs_err::remove_file(to)?;
    }
    fs_err::create_dir_all(files::folder_of(to))?;
    if found.is_symlink() {
        return Ok(fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?);
    }
    fs_err::copy(from, to)?;
    Ok(std::fs::File::open(to)?.set_modified(modified)?)
}
