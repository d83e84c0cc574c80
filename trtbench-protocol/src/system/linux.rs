//! The Linux calls for workers' sockets and process groups, and for files' inodes and modes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{self, Pid, Signal};

use super::{LoadedCode, Stamp};
use crate::error::Result;

/// The connection between a worker and the process that started it.
pub type Socket = std::os::unix::net::UnixStream;

/// Gives a worker one end of a socket as its standard input, and returns the other end.
///
/// The worker gets a process group of its own. It therefore does not receive the terminal's
/// Ctrl-C, and can be killed together with its children.
pub fn connect(worker: &mut Command) -> Result<Socket> {
    let (ours, theirs) = Socket::pair()?;
    worker.process_group(0).stdin(OwnedFd::from(theirs));
    Ok(ours)
}

/// Moves a worker's end of the socket off its standard input, where a library might read from it.
pub fn take_socket() -> Result<Socket> {
    let socket = Socket::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket)
}

/// Kills a child and every process in its group. A group that has ended already is no error.
pub fn kill_group(leader: &Child) {
    let _ = process::kill_process_group(Pid::from_child(leader), Signal::KILL);
}

/// Kills this process and its whole group, if this process leads the group.
pub fn kill_own_group() {
    if process::getpgrp() == process::getpid() {
        let _ = process::kill_current_process_group(Signal::KILL);
    }
}

/// Whether a process was ended by `SIGKILL`.
pub fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::KILL.as_raw())
}

/// How long the calling thread has been ready to run while other threads had the CPUs, in all. Returns
/// `None` if the kernel does not count that.
pub fn time_waiting_for_cpu() -> Option<Duration> {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(Duration::from_nanos(statistics.split(' ').nth(1)?.parse().ok()?))
}

/// The files whose code a process has mapped into its memory.
pub fn loaded_code(process: u32) -> Result<Vec<LoadedCode>> {
    let maps = fs_err::read(format!("/proc/{process}/maps"))?;
    let mut starts = HashMap::new();
    let mut loaded: Vec<LoadedCode> = Vec::new();
    for line in maps.split(|&byte| byte == b'\n') {
        let Some(slash) = line.iter().position(|&byte| byte == b'/') else { continue };
        let (fields, path) = line.split_at(slash);
        let file = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path));
        let fields = String::from_utf8_lossy(fields);
        let [range, access, ..] = fields.split(' ').collect::<Vec<_>>()[..] else { continue };
        let address = u64::from_str_radix(range.split('-').next().unwrap_or_default(), 16)?;
        // The lines are in the order of their addresses, so a file's first line has its start.
        let start = *starts.entry(file).or_insert(address);
        if access.contains('x') && loaded.iter().all(|code| code.file != file) {
            loaded.push(LoadedCode { file: file.into(), start });
        }
    }
    Ok(loaded)
}

/// Fills `into` from `offset` in the file, without moving the file's cursor.
pub fn read_at(file: &File, into: &mut [u8], offset: u64) -> std::io::Result<()> {
    file.read_exact_at(into, offset)
}

/// The permissions for a Unix mode such as `0o666`.
pub fn permissions(mode: u32) -> Result<Permissions> {
    Ok(Permissions::from_mode(mode))
}

/// The stamp that identifies a file's current state.
pub fn stamp(file: &Metadata) -> Result<Stamp> {
    Ok(Stamp {
        place: (file.dev(), file.ino()),
        links: file.nlink(),
        length: file.len(),
        modified: file.modified().ok(),
        changed: Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32),
    })
}
