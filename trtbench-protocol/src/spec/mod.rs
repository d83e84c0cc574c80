//! Describes what to measure, as plain data. A [`Declaration`] has lists of backends, precisions and
//! sizes, and each combination of them is one benchmark, or [`Spec`].

mod argument;
mod benchmark;
mod choices;
mod declaration;
mod declared;
mod expand;
mod id;
pub mod options;
mod output_names;
mod precision;
mod source;
mod subject;

pub use argument::Argument;
pub use benchmark::Spec;
pub use choices::*;
pub use declared::Declared;
pub use id::BenchId;
pub use options::{
    AccuracyOptions, BuildOptions, ConversionOptions, Declaration, FrameworkOptions, InputOptions,
    ServingOptions, Settings,
};
pub use output_names::{LOGITS, LOGITS_OF_EACH_TOKEN, model_output};
pub use precision::Precision;
pub use source::Source;
pub use subject::Subject;
