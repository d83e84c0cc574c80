//! A list of what was added to the mirror beside the tracked files. The next export takes it all
//! out again, also after a kill, so that nothing shared passes for a file of another revision.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use trtbench_protocol::error::Result;

pub struct Ledger(fs_err::File);

impl Ledger {
    pub fn undo_and_start(trees: &Path) -> Result<Self> {
        let file = trees.join(".added");
        let listed = if file.exists() { fs_err::read(&file)? } else { Vec::new() };
        for name in listed.split(|&byte| byte == 0).rev() {
            let path = trees.join(OsStr::from_bytes(name));
            match path.symlink_metadata() {
                _ if name.is_empty() => {}
                // A build script may have left files of its own in it.
                Ok(found) if found.is_dir() => drop(std::fs::remove_dir(path)),
                Ok(_) => fs_err::remove_file(path)?,
                Err(_) => {}
            }
        }
        Ok(Self(fs_err::File::create(file)?))
    }

    /// Call it before the mirror gets the user's path `original`.
    pub fn note(&mut self, original: &Path) -> Result<()> {
        let name = original.strip_prefix("/")?.as_os_str().as_bytes();
        Ok(self.0.write_all(&[name, b"\0"].concat())?)
    }
}
