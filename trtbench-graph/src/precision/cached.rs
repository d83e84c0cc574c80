//! What all the steps that store a graph in the cache have in common.

use crate::onnx::Model;

/// A hash of all the source code that changes graphs, computed by `build.rs`. Cache keys include
/// the hash, so a changed converter does not reuse older results.
pub const CONVERTER: &str = env!("TRTBENCH_CONVERTER");

/// The name of the ONNX file in a cache entry.
pub const GRAPH_FILE: &str = "model.onnx";

/// The name of the external data file for a model's weights, if the model needs such a file.
pub fn side_file_for(model: &Model) -> Option<&'static str> {
    if model.suits_one_file() { None } else { Some("model.data") }
}
