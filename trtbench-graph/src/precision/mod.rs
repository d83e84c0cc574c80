//! Converts an FP32 graph to a lower precision, for every backend that runs ONNX.
//!
//! `convert` is the entry point, and runs these steps:
//!
//! 1. `tidy`, `runtime_types` and `masks` prepare the graph.
//! 2. `probe` and `calibrate` run the graph on samples. `conversion` collects their results.
//! 3. `opset` raises the opset, and `quantize` inserts Q/DQ nodes at the places that `sites` finds.
//! 4. `choose` picks the nodes that can compute in 16 bits, and `to_half` converts them.
//!
//! `emulate` makes a converted graph round on a CPU as it would on a GPU. `switches` does so for
//! any subset of the nodes. `attention` serves a backend that refuses ONNX's `Attention`.

mod attention;
mod branches;
mod cache_shapes;
mod cached;
pub(crate) mod calibrate;
mod choose;
mod composition;
pub(crate) mod conversion;
mod convert;
mod emulate;
pub(crate) mod expose;
mod fp32_reasons;
mod histogram;
mod input_dependence;
pub(crate) mod magnitude;
mod masks;
mod operators;
pub(crate) mod opset;
mod ort_table;
pub(crate) mod pins;
mod probe;
mod quantize;
mod runtime_types;
pub(crate) mod sample_runner;
pub(crate) mod scales;
pub(crate) mod sites;
mod summaries;
pub(crate) mod switches;
pub(crate) mod tidy;
mod to_half;
mod unsupported;
mod variance;
pub(crate) mod view;

pub use self::attention::{with_attention_written_out, write_out_attention};
pub(crate) use self::cached::{CONVERTER, GRAPH_FILE};
pub(crate) use self::composition::composition;
pub use self::convert::{Converted, convert};
pub use self::emulate::emulated;
pub use self::pins::pins_within;
pub use self::sites::{has_quantisable_attention, quantisable};
