//! The list of the models, weights, plans and recipes that trtbench has written into a folder.
//!
//! Nothing in such a file tells it from one of the user's. The list is a hidden file in the same
//! folder, so that it goes along when the folder is copied or committed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;

use super::json;

const FILE: &str = ".trtbench-files.json";
const VERSION: u32 = 1;

pub struct Ledger {
    path: PathBuf,
    /// The entries by file name.
    pub files: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The main file of the set that this file belongs to.
    pub set: String,
    /// The content that was written. While the file is being replaced, both contents are listed.
    pub digests: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    schema_version: u32,
    files: BTreeMap<String, Entry>,
}

impl Ledger {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(Self { path, files: BTreeMap::new() });
        }
        let stored: Stored = json::parse(&files::read_text(&path, "the file")?, VERSION)
            .context(format_args!("cannot read `{}`", path.display()))
            .or_help("remove it together with the files that it lists")?;
        // A name with a folder in it would lead to a file elsewhere.
        let is_plain = |name: &String| files::name(name.as_ref()) == *name;
        let files = stored.files.into_iter().filter(|(name, _)| is_plain(name)).collect();
        Ok(Self { path, files })
    }

    pub fn save(&self) -> Result<()> {
        let stored = Stored { schema_version: VERSION, files: self.files.clone() };
        files::write(&self.path, json::to_bytes(&stored)?)
    }
}
