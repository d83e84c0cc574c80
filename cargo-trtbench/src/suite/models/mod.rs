//! Benchmarks from `--model` and `--engine`: files, names, and folders of models.

mod flags;
mod folder;
mod scan;
mod source;

pub use self::flags::targets;
pub use self::scan::below;
pub use self::source::resolve_source;
