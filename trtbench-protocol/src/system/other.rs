//! Stand-ins for the items of `linux.rs` on other systems, where no worker can start.

use std::fs::{File, Metadata, Permissions};
use std::process::{Child, Command, ExitStatus};

use super::{LoadedCode, Stamp, unsupported};
use crate::error::Result;

/// A stand-in with the methods of a Unix socket. No value of this type is ever created.
pub type Socket = std::net::TcpStream;

pub fn connect(_: &mut Command) -> Result<Socket> {
    Err(unsupported())
}

pub fn take_socket() -> Result<Socket> {
    Err(unsupported())
}

pub fn kill_group(_: &Child) {}

pub fn kill_own_group() {}

pub fn was_killed(_: ExitStatus) -> bool {
    false
}

pub fn time_waiting_for_cpu() -> Option<std::time::Duration> {
    None
}

pub fn loaded_code(_: u32) -> Result<Vec<LoadedCode>> {
    Err(unsupported())
}

pub fn read_at(_: &File, _: &mut [u8], _: u64) -> std::io::Result<()> {
    Err(std::io::Error::other(unsupported().to_string()))
}

pub fn permissions(_: u32) -> Result<Permissions> {
    Err(unsupported())
}

pub fn stamp(_: &Metadata) -> Result<Stamp> {
    Err(unsupported())
}
