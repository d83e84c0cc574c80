//! Where the cache is on disk.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{Result, bail};

/// The kind of the cache entries that hold a tensor made by a bench function.
pub const TENSORS: &str = "tensors";

/// The cache's folder: `TRTBENCH_CACHE_DIR`, or else `trtbench` in the user's cache folder.
pub fn root() -> Result<PathBuf> {
    let Some(root) = path_from_env("TRTBENCH_CACHE_DIR").or_else(default_root) else {
        bail!("there is no home folder to keep the cache in"; "set TRTBENCH_CACHE_DIR to a folder");
    };
    Ok(std::path::absolute(root)?)
}

/// Makes a temporary folder in the cache, with a name that starts with `prefix`.
pub fn temporary_folder(prefix: &str) -> Result<TempDir> {
    let root = root()?;
    // A run that builds no engine may be the first to use the cache.
    fs_err::create_dir_all(&root)?;
    Ok(tempfile::Builder::new().prefix(prefix).tempdir_in(root)?)
}

fn default_root() -> Option<PathBuf> {
    let user_cache = match path_from_env("XDG_CACHE_HOME") {
        Some(folder) => folder,
        None => std::env::home_dir()?.join(".cache"),
    };
    Some(user_cache.join("trtbench"))
}

/// The path in an environment variable. An empty variable counts as unset.
fn path_from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whether `path` is a cached tensor that a bench function made. The function makes such a tensor
/// again on every machine where it runs.
pub fn holds_tensor(path: &Path) -> bool {
    root().is_ok_and(|root| path.starts_with(root.join(TENSORS)))
}
