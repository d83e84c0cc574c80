//! Reads and writes ONNX files. Large weights stay on disk until they are needed.

mod artifact;
mod context_node;
mod graph;
mod model;
mod read;
mod schema;
mod weights;
mod wire;
mod write;

pub(crate) use artifact::{artifact, model_artifact};
pub use graph::is_standard;
pub use model::Model;
pub use read::read_tensor;
pub use schema::*;
