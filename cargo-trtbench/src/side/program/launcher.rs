//! A fresh copy of the plugin that starts one program, times it, and reports how it ended.
//!
//! Linux counts the memory of a process before `exec` towards its peak. The plugin's own memory would
//! therefore be the least that any program could read, while a launcher has almost none.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::request::send;
use trtbench_protocol::system;

/// The variable that starts the plugin as a launcher. Its arguments are then the program's command line.
pub(super) const VARIABLE: &str = "TRTBENCH_LAUNCHER";

/// One line from a launcher.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started { process: u32 },
    NotStarted(String),
    Ended { raw_status: i32, wall: Duration, rss_bytes: u64 },
}

/// If this process was started as a launcher, does that job and never returns.
pub fn serve_if_asked() {
    if std::env::var_os(VARIABLE).is_some() {
        let words: Vec<OsString> = std::env::args_os().skip(1).collect();
        std::process::exit(launch(&words).is_err().into());
    }
}

fn launch(words: &[OsString]) -> Result<()> {
    let socket = system::take_socket()?;
    let mut to_plugin = socket.try_clone()?;
    std::thread::spawn(move || {
        // The plugin sends nothing, so this returns when the plugin has ended.
        let _ = to_plugin.read(&mut [0]);
        system::kill_own_group();
    });
    let (program, arguments) = words.split_first().ok_or("the launcher has no command")?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(VARIABLE);
    // Setting the group makes the standard library fork. A spawned child would share all our pages.
    command.gid(nix::unistd::getgid().as_raw());
    let began = Instant::now();
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return send(&socket, &Report::NotStarted(error.to_string())),
    };
    send(&socket, &Report::Started { process: child.id() })?;
    let raw_status = child.wait()?.into_raw();
    let wall = began.elapsed();
    let rss_bytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as u64 * 1024;
    send(&socket, &Report::Ended { raw_status, wall, rss_bytes })
}
