//! One benchmark on its way through the steps, and what each step finds out.

mod inference;
mod inputs;
mod prepared;
mod signature;
mod stages;

pub use inference::Inference;
pub use inputs::{InputSets, Range, Shapes};
pub use prepared::{Artifact, Built, Decoder, Prepared, Reference};
pub use signature::{Choice, Dim, Input, Rule, Signature, Traits, Usage};
pub use stages::{BuiltJob, Job, PreparedJob, Runnable};
