//! Finds and creates cache entries.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::digest::{Digest, Key};
use super::location::root;
use crate::error::{Context, Result};
use crate::files;

/// The name of an entry's manifest. The file is hidden, so that lists of the entry's files leave
/// it out. Its modification time records when the entry was last used.
pub(super) const MANIFEST: &str = ".entry.json";
const WRITE_ADVICE: &str =
    "free some space, or set TRTBENCH_CACHE_DIR to a folder that you can write to";

/// A cache entry whose checksums are correct.
pub struct Entry<M> {
    pub key: Digest,
    pub folder: PathBuf,
    /// The metadata that the entry's creator stored with it.
    pub meta: M,
    /// Whether the entry was in the cache already.
    pub cached: bool,
}

/// The record of what an entry holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The entry's description in `cargo trtbench cache`.
    pub label: String,
    /// The checksum of each file, by its path within the entry.
    files: BTreeMap<PathBuf, Digest>,
    /// The creator's metadata, as JSON.
    meta: String,
    meta_digest: Digest,
}

impl Manifest {
    /// Reads an entry's manifest, or returns `None` if it is missing or damaged.
    pub fn read(folder: &Path) -> Option<Self> {
        let bytes = fs_err::read(folder.join(MANIFEST)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Writes the manifest for the files in `folder`.
    ///
    /// No file is synced to disk, since one that a power cut damages fails its checksum later.
    fn write(folder: &Path, label: &str, meta: &impl Serialize) -> Result<()> {
        let mut files = BTreeMap::new();
        for file in files::files_below(folder)? {
            files.insert(file.strip_prefix(folder)?.to_owned(), Digest::of_file(&file)?);
        }
        let meta = serde_json::to_string(meta)?;
        let meta_digest = Digest::of_bytes(meta.as_bytes());
        let manifest = Self { label: label.to_owned(), files, meta, meta_digest };
        fs_err::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?;
        Ok(())
    }

    /// Whether the metadata and every file in `folder` still have their checksums.
    fn is_intact(&self, folder: &Path) -> bool {
        if Digest::of_bytes(self.meta.as_bytes()) != self.meta_digest {
            return false;
        }
        self.files.iter().all(|(file, expected)| {
            Digest::of_file(&folder.join(file)).is_ok_and(|found| found == *expected)
        })
    }
}

impl Key {
    fn folder(&self) -> Result<PathBuf> {
        Ok(root()?.join(self.kind).join(self.digest().to_string()))
    }

    /// The entry for this key, or `None` if it is missing or damaged.
    pub fn find<M: DeserializeOwned>(&self) -> Option<Entry<M>> {
        let folder = self.folder().ok()?;
        let manifest = Manifest::read(&folder)?;
        if !manifest.is_intact(&folder) {
            return None;
        }
        // A failure is ignored, so that a read-only cache still serves its entries.
        mark_as_used(&folder).ok();
        let meta = serde_json::from_str(&manifest.meta).ok()?;
        Some(Entry { key: self.digest(), folder, meta, cached: true })
    }

    /// The entry for this key. If it is missing or damaged, `create` fills a new folder for it and
    /// returns its metadata. Among parallel callers, only one runs `create`.
    pub fn get_or_create<M: Serialize + DeserializeOwned>(
        &self,
        label: &str,
        create: impl FnOnce(&Path) -> Result<M>,
    ) -> Result<Entry<M>> {
        if let Some(entry) = self.find() {
            return Ok(entry);
        }
        let folder = self.folder()?;
        let lock = open_lock(&folder).context("cannot write to the cache").or_help(WRITE_ADVICE)?;
        lock.lock()?;
        // Another process may have created the entry while this one waited for the lock.
        if let Some(entry) = self.find() {
            return Ok(entry);
        }

        let staging = folder.with_extension("partial");
        remove_folder(&staging)?;
        fs_err::create_dir(&staging).or_help(WRITE_ADVICE)?;
        let created = create(&staging).and_then(|meta| {
            Manifest::write(&staging, label, &meta).or_help(WRITE_ADVICE)?;
            remove_folder(&folder)?;
            fs_err::rename(&staging, &folder)?;
            Ok(meta)
        });
        // The staging folder is still there only if a step above failed.
        remove_folder(&staging)?;
        Ok(Entry { key: self.digest(), folder, meta: created?, cached: false })
    }
}

fn mark_as_used(folder: &Path) -> std::io::Result<()> {
    File::open(folder.join(MANIFEST))?.set_modified(SystemTime::now())
}

/// The path of the lock file that guards an entry's folder.
pub(super) fn lock_path(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

/// Opens or creates an entry's lock file, without locking it.
pub(super) fn open_lock(folder: &Path) -> Result<File> {
    fs_err::create_dir_all(files::folder_of(folder))?;
    let file = fs_err::OpenOptions::new().create(true).append(true).open(lock_path(folder))?;
    Ok(file.into_file())
}

/// Removes a folder with its contents. A missing folder is no error.
pub(super) fn remove_folder(folder: &Path) -> Result<()> {
    match fs_err::remove_dir_all(folder) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
