//! The wording that the errors of all tensor file formats share.

use std::path::Path;

/// The start of the message for a file that could not be read.
pub fn cannot_read(path: &Path) -> String {
    format!("cannot read `{}`", path.display())
}
