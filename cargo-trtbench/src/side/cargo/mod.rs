//! Finds and compiles the bench targets of a cargo project that use trtbench or criterion, and no others.

mod compile;
mod features;
mod libraries;
mod line_tables;
mod lock_file;
mod manifest_limits;
mod options;
mod profile;
mod project;
mod record;
mod resolve;
pub(super) mod reuse;
mod sources;
mod targets;
pub mod variables;
mod vary;

pub use self::compile::{BenchBinary, program};
pub use self::line_tables::with_line_tables;
pub use self::manifest_limits::ManifestLimit;
pub use self::options::CargoOptions;
pub use self::project::{Project, RUNTIME, is_inside_project, is_part_of_runtime, package_folder};
pub use self::reuse::Unit;
