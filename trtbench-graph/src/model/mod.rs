//! Works out which inputs a model takes, and chooses the shapes and values that it is fed.

mod batch_axis;
mod batches;
pub mod columns;
pub mod data;
pub mod decoder;
mod dims;
mod false_batch;
mod fit;
mod flow;
mod formula;
mod generate;
mod heads;
mod hints;
pub mod images;
pub mod inputs;
mod names;
mod ranges;
mod reach;
mod samples;
pub mod sentences;
mod shapes;
pub mod signature;
mod sources;
mod suggest;
mod traits;
mod varying;

pub use samples::Samples;
