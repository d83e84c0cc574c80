//! Lists what was added to the mirror beside the tracked files. The next export removes it all, even
//! after a killed run, so that no shared file is mistaken for a file of another revision.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use trtbench_protocol::error::Result;

use super::mirror::Mirror;

/// A file with the added paths, each relative to the mirror's root and ended by a zero byte.
pub struct AddedPaths(fs_err::File);

impl AddedPaths {
    /// Removes everything that the previous run added, and starts an empty list.
    pub fn remove_previous(mirror: &Mirror) -> Result<Self> {
        let file = mirror.root.join(".added");
        let listed = if file.exists() { fs_err::read(&file)? } else { Vec::new() };
        let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        for name in names.rev() {
            let path = mirror.root.join(OsStr::from_bytes(name));
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                // The folder stays if a build script has left files of its own in it.
                std::fs::remove_dir(path).ok();
            } else {
                fs_err::remove_file(path)?;
            }
        }
        Ok(Self(fs_err::File::create(file)?))
    }

    /// Records a path of the user's tree. Call this before adding that path to the mirror.
    pub fn record(&mut self, original: &Path) -> Result<()> {
        let name = original.strip_prefix("/")?.as_os_str().as_bytes();
        Ok(self.0.write_all(&[name, b"\0"].concat())?)
    }
}
