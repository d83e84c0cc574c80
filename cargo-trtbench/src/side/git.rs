//! Asks git about the repository that a folder is in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trtbench_protocol::error::{Context, Result, bail};

use crate::store::Git;

/// A git command that leaves even the index's cached times alone.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    command
}

fn printed(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run git").or_help("install git")?;
    if !output.status.success() {
        bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(output.stdout)
}

/// What a command prints, without the final line break.
pub fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&printed(command)?).trim_end_matches('\n').to_owned())
}

/// One file in a listing of a tree or an index.
pub struct Entry {
    /// Its mode and its object, as git prints them.
    pub fields: Vec<u8>,
    pub path: PathBuf,
}

/// What `ls-tree -z` or `ls-files --stage -z` lists.
pub fn entries(command: &mut Command) -> Result<Vec<Entry>> {
    let entry = |line: &[u8]| {
        let tab = line.iter().position(|&byte| byte == b'\t')?;
        Some(Entry { fields: line[..tab].into(), path: OsStr::from_bytes(&line[tab + 1..]).into() })
    };
    Ok(printed(command)?.split(|&byte| byte == 0).filter_map(entry).collect())
}

/// `None` outside a repository, and before its first commit.
pub fn describe(folder: &Path) -> Option<Git> {
    let status = output(command(folder).args([
        "status",
        "--porcelain=v2",
        "--branch",
        "--untracked-files=no",
    ]))
    .ok()?;
    let header = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        value.filter(|value| !value.starts_with('(')).map(str::to_owned)
    };
    let dirty = status.lines().any(|line| !line.starts_with('#'));
    Some(Git { commit: header("# branch.oid ")?, branch: header("# branch.head "), dirty })
}
