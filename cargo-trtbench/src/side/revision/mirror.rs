//! Translates between paths in the user's tree and paths in the mirror.

use std::path::{Path, PathBuf};

/// Cargo looks for no workspace above a folder of this name, and so cannot find the user's own.
const FOLDER: &str = "target/package";

/// The user's path for a path that may be in any mirror.
pub fn outside_mirror(path: &Path) -> PathBuf {
    match path.ancestors().find(|folder| folder.ends_with(FOLDER)) {
        Some(root) => Mirror { root: root.to_owned() }.original_of(path).unwrap_or_default(),
        None => path.to_owned(),
    }
}

/// The folder that stands for `/` in a revision's copy of the user's tree.
pub struct Mirror {
    pub root: PathBuf,
}

impl Mirror {
    pub fn inside(revision_folder: &Path) -> Self {
        Self { root: revision_folder.join(FOLDER) }
    }

    /// Where an absolute path of the user's is in the mirror.
    pub fn path_of(&self, original: &Path) -> PathBuf {
        self.root.join(original.strip_prefix("/").unwrap_or(original))
    }

    /// The user's path for a path in the mirror, or `None` if `path` is not in the mirror.
    pub fn original_of(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(&self.root).ok()?))
    }
}
