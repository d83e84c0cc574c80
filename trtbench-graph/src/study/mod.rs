//! Finds the nodes that lose accuracy in a lower precision, by emulating that precision for subsets
//! of the nodes.
//!
//! `diagnose` and `select` are the entry points, for the commands `diagnose` and `tune`. `emulation`
//! runs the model with a subset of its nodes lowered, `rank` measures the error that each node
//! causes, `explain` finds the reason for that error, and `fix` chooses the nodes to leave out.
//! `session` finds the options that a converted graph needs in an application.

mod diagnose;
mod emulation;
mod explain;
mod extra_outputs;
mod fix;
mod rank;
mod select;
mod session;
mod statistics;
mod work;

pub use self::diagnose::diagnose;
pub use self::select::select;
pub use self::session::session_needs;
