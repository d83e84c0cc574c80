//! The cache of engines, converted graphs, tensors and libraries.
//!
//! Each entry is a folder, named by the hash of everything that went into it. An entry is created
//! once under a lock, and its checksums are verified before each use.

mod digest;
mod entry;
mod listing;
mod location;

pub use digest::{Digest, Key};
pub use entry::Entry;
pub use listing::{Listed, list, remove};
pub use location::{TENSORS, holds_tensor, root, temporary_folder};
