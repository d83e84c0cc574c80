//! Remembers files as they were, so that a failed `init` can leave the crate unchanged.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::Result;
use trtbench_protocol::files;

/// The earlier content of each file, or `None` for a file that did not exist.
#[derive(Default)]
pub struct Undo(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Undo {
    pub fn remember(&mut self, path: &Path) -> Result<()> {
        let content = if path.exists() { Some(fs_err::read(path)?) } else { None };
        self.0.push((path.to_owned(), content));
        Ok(())
    }

    /// Remembers a file, and then replaces it.
    pub fn write(&mut self, path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.remember(path)?;
        files::write(path, bytes)
    }

    /// Puts every remembered file back as it was.
    pub fn restore(&self) -> Result<()> {
        for (path, content) in self.0.iter().rev() {
            if let Some(bytes) = content {
                let is_unchanged = std::fs::read(path).is_ok_and(|current| current == *bytes);
                if !is_unchanged {
                    files::write(path, bytes)?;
                }
            } else if path.exists() {
                fs_err::remove_file(path)?;
                // The file's folder is removed only if it has become empty.
                std::fs::remove_dir(files::folder_of(path)).ok();
            }
        }
        Ok(())
    }
}
