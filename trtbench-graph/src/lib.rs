//! Everything that trtbench does with ONNX graphs: reading a model, settling its shapes and inputs,
//! converting it to a lower precision, and checking its outputs. The crate has no backend, so a step
//! that must run a graph takes an [`evaluator`] from its caller.
//!
//! This crate has no stable API. Depend on `trtbench-runtime` instead.

pub mod accuracy;
pub mod context_model;
pub mod decoding;
pub mod evaluator;
mod fixed_cache;
pub mod layers;
pub mod model;
pub mod onnx;
mod pattern;
pub mod precision;
pub mod prepare;
mod products;
pub mod recipe;
pub mod rewrite;
pub mod study;
pub mod tensor_files;
