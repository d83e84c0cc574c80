//! One benchmark on its way through the steps, and what each step finds out.

mod artifacts;
mod inference;
mod inputs;
mod padding;
mod signature;
mod stages;

pub use artifacts::{Artifact, Built, NamedModel, Reference};
pub use inference::Inference;
pub use inputs::{InputSets, Padding, Range, Shapes};
pub use signature::{Choice, Dim, Head, Input, Rule, Signature, Traits, Usage};
pub use stages::{BuiltJob, Decoder, FixedCache, Job, Prepared, PreparedJob, Runnable};
