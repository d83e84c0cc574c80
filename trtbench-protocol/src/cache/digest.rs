//! Content hashes of files, and cache keys built from labelled fields.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::location::root;
use crate::error::Result;
use crate::files;
use crate::system::{self, Stamp};

/// The version of the cache's format. Raise it when the layout of an entry changes, or when an
/// unchanged key would give another result.
const SCHEMA: u32 = 1;
/// The file size in bytes from which digests are saved. Hashing a smaller file is faster than
/// looking its digest up.
const SAVE_DIGEST_FROM: u64 = 4 << 20;

/// A 128-bit hash, as 32 hexadecimal digits. It detects accidental changes, not deliberate ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Digest(String);

impl Digest {
    fn from_hash(hash: u128) -> Self {
        Self(format!("{hash:032x}"))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::from_hash(xxh3_128(bytes))
    }

    /// The digest of a file, or of the names and contents of all files below a folder.
    pub fn of_path(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Self::of_file(path);
        }
        let mut key = Key::new("folder");
        for file in files::files_below(path)? {
            let name = file.strip_prefix(path)?.to_string_lossy();
            key = key.field(&name, &Self::of_file(&file)?);
        }
        Ok(key.digest())
    }

    /// The digest of a file's content.
    ///
    /// The digest of a large file is saved under the file's inode and change time. No program can
    /// set the change time back, unlike the modification time, so any write leads to a new hash.
    pub fn of_file(path: &Path) -> Result<Self> {
        let mut file = files::open(path, "the file")?;
        let before = system::stamp(&file.metadata()?)?;
        if before.length < SAVE_DIGEST_FROM {
            return Self::of_reader(&mut file);
        }
        let saved = root()?.join("digests").join(identity(&before));
        if let Some(digest) = Self::read_saved(&saved) {
            return Ok(digest);
        }
        wait_for_next_tick(&before);
        let digest = Self::of_reader(&mut file)?;
        let after = system::stamp(&file.metadata()?)?;
        if identity(&after) == identity(&before) {
            // A failure is ignored, since it only makes the next run hash the file again.
            files::write(&saved, &digest.0).ok();
        }
        Ok(digest)
    }

    fn read_saved(path: &Path) -> Option<Self> {
        let text = fs_err::read_to_string(path).ok()?;
        (text.len() == 32).then_some(Self(text))
    }

    fn of_reader(reader: &mut impl Read) -> Result<Self> {
        let mut hasher = Xxh3::new();
        let mut buffer = vec![0; 256 << 10];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Self::from_hash(hasher.digest128())),
                count => hasher.update(&buffer[..count]),
            }
        }
    }
}

/// A name for one state of a file, which changes with every write.
fn identity(file: &Stamp) -> String {
    Key::new("file").field("stat", file).digest().0
}

/// Waits until the file system's clock has moved past the file's change time. A second write
/// within the same tick would keep that time, and so go unnoticed.
fn wait_for_next_tick(file: &Stamp) {
    let counts_whole_seconds = file.changed.subsec_nanos() == 0;
    let tick = Duration::from_millis(if counts_whole_seconds { 2000 } else { 20 });
    let age = SystemTime::now().duration_since(UNIX_EPOCH + file.changed).unwrap_or_default();
    std::thread::sleep(tick.saturating_sub(age));
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The key of a cache entry, made of everything that decides what the entry holds.
#[derive(Clone)]
pub struct Key {
    pub(super) kind: &'static str,
    /// The label of each field, with its value as JSON.
    fields: Vec<(String, String)>,
}

impl Key {
    /// Starts a key. `kind` names the cache's subfolder for entries of this kind.
    pub fn new(kind: &'static str) -> Self {
        Self { kind, fields: Vec::new() }
    }

    /// Adds a labelled value to the key.
    #[must_use]
    pub fn field(mut self, label: &str, value: &impl Serialize) -> Self {
        let value = serde_json::to_string(value).expect("cache key fields are plain data");
        self.fields.push((label.to_owned(), value));
        self
    }

    /// The hash that names the entry's folder.
    pub fn digest(&self) -> Digest {
        let contents = (SCHEMA, self.kind, &self.fields);
        let json = serde_json::to_vec(&contents).expect("a list of strings always serializes");
        Digest::of_bytes(&json)
    }
}
