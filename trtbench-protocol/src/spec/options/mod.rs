//! The table of options. The flags, the keys of option files, the range checks and the reference
//! page are all made from it.
//!
//! Settings come in layers: a bench body or an option file, and then the command line. Each layer
//! is a [`Declaration`], and an option's merge rule says how a later layer changes an earlier one.

#[cfg(feature = "layers")]
mod layers;
mod lookup;
#[cfg(feature = "layers")]
mod merge;
#[cfg(feature = "layers")]
mod read;
mod row;
mod scope;
mod serving;
mod table;

pub use lookup::{all, find, names};
pub use row::{About, Scope};
pub use table::{
    AccuracyOptions, BuildOptions, ConversionOptions, Declaration, FrameworkOptions, InputOptions,
    Row, ServingOptions, Settings,
};
