//! Writes and removes single files, but never replaces or removes a file that trtbench did not
//! write.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::files;

use super::format::Format;
use super::json;
use super::results::Results;

/// Keeps other runs of trtbench out of a folder, until the returned file is dropped.
pub(super) fn lock_folder(folder: &Path) -> Result<File> {
    fs_err::create_dir_all(folder)?;
    let handle = fs_err::File::open(folder)?.into_file();
    handle.lock()?;
    Ok(handle)
}

/// The error for files that must not be replaced. `cause` is a sentence that names the first of them.
pub(super) fn not_ours(paths: &[PathBuf], cause: &str) -> Error {
    let words: Vec<String> =
        paths.iter().map(|path| files::shell_word(&path.to_string_lossy())).collect();
    error!(
        "{cause}, so it is left as it is";
        "name another place, or clear this one with `rm -- {}`", words.join(" ")
    )
}

/// Refuses a path at which writing would destroy something of the user's. An empty file, as
/// `mktemp` makes one, holds nothing to lose.
pub fn check_destination(path: &Path, format: Format) -> Result<()> {
    let is_free = match path.metadata() {
        // Writing refuses a folder or a device with a message of its own.
        Ok(found) => !found.is_file() || found.len() == 0 || format.recognises(path),
        Err(_) => !path.is_symlink(),
    };
    if is_free {
        return Ok(());
    }
    bail!(
        "`{}` is not {} as trtbench writes it, so it is left as it is", path.display(), format.description();
        "name another file, or move this one away"
    )
}

/// Atomically replaces a file that trtbench wrote with what `fill` writes.
pub fn write_with(
    path: &Path,
    format: Format,
    fill: impl FnOnce(&mut BufWriter<&mut File>) -> Result<()>,
) -> Result<()> {
    check_destination(path, format)?;
    files::write_with(path, fill)
}

/// Atomically replaces a file that trtbench wrote.
pub fn write(path: &Path, format: Format, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, format, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// Removes a file that an earlier run wrote, which could be mistaken for this run's. Any other file
/// is kept.
pub fn remove_if_ours(path: &Path, format: Format) {
    if !path.is_symlink() && format.recognises(path) {
        // Another run that shares the folder may have removed the file already.
        let _ = std::fs::remove_file(path);
    }
}

/// Whether two paths lead to one existing file.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    match (first.canonicalize(), second.canonicalize()) {
        (Ok(first), Ok(second)) => first == second,
        _ => false,
    }
}

/// Marks an earlier run's results as superseded, before a new run starts that will replace them.
/// If the new run then fails or is killed, the old figures are still there but pass no check.
/// A file that is among the new run's `inputs` is left as it is.
pub fn supersede_results(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    if inputs.iter().any(|input| is_same_file(input, path)) || !Format::Results.recognises(path) {
        return Ok(());
    }
    let _lock = lock_folder(files::folder_of(path))?;
    match Results::read(path) {
        Ok(results) if !results.superseded => {
            files::write(path, json::to_bytes(&Results { superseded: true, ..results })?)
        }
        // Results that cannot be read pass no check either.
        _ => Ok(()),
    }
}
