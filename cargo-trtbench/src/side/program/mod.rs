//! Runs programs that know nothing of trtbench: the command of `exec`, and criterion's bench binaries.

pub mod criterion;
pub mod launcher;
mod running;

pub use running::Running;
