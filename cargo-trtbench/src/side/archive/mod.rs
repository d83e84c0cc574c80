//! Archives: a zip file with bench binaries, the files that they name, and a manifest.

mod manifest;
mod read;
mod supplied;
mod unpack;
mod write;

pub use self::read::Archive;
pub use self::supplied::{Contents, content_digest};
pub use self::write::write;
