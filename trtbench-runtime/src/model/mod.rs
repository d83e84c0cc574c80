//! What a model takes, and the shapes and values that it is given.

pub mod data;
mod generate;
mod hints;
pub mod images;
pub mod inputs;
mod samples;
mod shapes;
mod signature;

pub use samples::{Samples, spool};
pub use shapes::{Range, Shapes};
pub use signature::{Dim, Input, Signature, Usage};
