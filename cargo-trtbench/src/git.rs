//! Asks git about the repository that a folder is in.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::results::Git;
use crate::rt::error::{Context, Result, bail};

/// A git command that leaves even the index's cached times alone.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    command
}

/// What a command prints, without the final line break.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().context("cannot run git").or_help("install git")?;
    if !output.status.success() {
        bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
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
