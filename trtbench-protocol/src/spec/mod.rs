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
mod precision;
mod source;
mod subject;
mod tensor_names;

pub use argument::Argument;
pub use benchmark::Spec;
pub use choices::*;
pub use declared::Declared;
pub use id::BenchId;
pub use options::{
    AccuracyOptions, BuildOptions, ConversionOptions, Declaration, FrameworkOptions, InputOptions,
    ServingOptions, Settings,
};
pub use precision::Precision;
pub use source::Source;
pub use subject::Subject;
pub use tensor_names::{LOGITS, LOGITS_OF_EACH_TOKEN, MASK_INPUT, model_output};
