//! Asks git about the repository that a folder is in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trtbench_protocol::error::{Context, Result, bail};

use crate::store::Git;

/// A git command that runs in `folder`. Git is told not to refresh the file times in the user's index.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    command
}

fn output_bytes(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run git").or_help("install git")?;
    if !output.status.success() {
        bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(output.stdout)
}

/// Runs a git command, and returns what it prints without the final line break.
pub fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_bytes(command)?).trim_end_matches('\n').to_owned())
}

/// One file in a listing of a tree or an index.
pub struct Entry {
    /// The file's mode and object, as git prints them.
    pub fields: Vec<u8>,
    pub path: PathBuf,
}

impl Entry {
    fn parse(line: &[u8]) -> Option<Self> {
        let tab = line.iter().position(|&byte| byte == b'\t')?;
        Some(Self { fields: line[..tab].into(), path: OsStr::from_bytes(&line[tab + 1..]).into() })
    }
}

/// Runs `ls-tree -z` or `ls-files --stage -z`, and returns the files that it lists.
pub fn entries(command: &mut Command) -> Result<Vec<Entry>> {
    Ok(output_bytes(command)?.split(|&byte| byte == 0).filter_map(Entry::parse).collect())
}

/// The commit and branch that are checked out in `folder`. Returns `None` outside a repository, and
/// before the first commit.
pub fn describe(folder: &Path) -> Option<Git> {
    let arguments = ["status", "--porcelain=v2", "--branch", "--untracked-files=no"];
    let status = output(command(folder).args(arguments)).ok()?;
    Some(Git {
        commit: status_header(&status, "# branch.oid ")?,
        branch: status_header(&status, "# branch.head "),
        dirty: status.lines().any(|line| !line.starts_with('#')),
    })
}

/// A header's value in the output of `git status`. Git writes `(initial)` or `(detached)` for none.
fn status_header(status: &str, prefix: &str) -> Option<String> {
    let value = status.lines().find_map(|line| line.strip_prefix(prefix))?;
    (!value.starts_with('(')).then(|| value.to_owned())
}
