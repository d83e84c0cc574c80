//! Model benchmarks in an ordinary bench file, timed on the GPU with gated CUDA events.
//!
//! ```no_run
//! use trtbench_runtime::{Bench, Result, trt_bench};
//!
//! #[trt_bench(model = "models/resnet50.onnx", precision = [fp32, fp16], batch = [1, 32])]
//! fn resnet50() {}
//!
//! #[trt_bench(model = "models/bert.onnx", precision = fp16, batch = [1, 8])]
//! fn bert(b: &mut Bench) -> Result<()> {
//!     b.dim("sequence_length", 128);
//!     b.input_file("input_ids", "data/ids.npy")?;
//!     Ok(())
//! }
//!
//! trtbench_runtime::main!();
//! ```
//!
//! Give the bench target `harness = false`, then run `cargo trtbench` or `cargo bench`.
//! [`Bench`] sets the options that the attribute has no key for, and [`CudaEvents`] times hand-written
//! criterion groups.
//!
//! | Feature | Gives |
//! |---|---|
//! | `load-dynamic` (default) | the ONNX Runtime backends, on a library found at run time |
//! | `ort` | the same, on the ONNX Runtime that your application links |
//! | `images` | PNG and JPEG inputs under plain `cargo bench`; the plugin always reads them |
//! | `tracing` | the time of each of an application's `tracing` spans in a call |
//! | `tensorrt-rtx` | the `tensorrt` backend on TensorRT-RTX; needs libclang to compile |
//! | `tensorrt` | the `tensorrt` backend on TensorRT 11; wins when both are on |
//!
//! With `default-features = false` the crate is *thin*: it times your own code, with [`Bench::setup`],
//! is quick to compile, and leaves the version of `ort` to you.
//! The plugin still runs the models that such a bench file names without a closure.

mod backend;
mod bench;
// The plugin never links the thin runtime. There the client stays private, so only the parts that
// `cargo bench` needs are compiled.
#[cfg(not(any(feature = "ort", feature = "tensorrt-rtx")))]
#[allow(dead_code, unused_imports)]
mod client;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
#[doc(hidden)]
pub mod client;
mod gpu;
mod harness;
mod measure;
mod panics;
#[doc(hidden)]
pub mod worker;

pub use bench::{AppCall, AppError, AppSetup, Bench, Output};
pub use criterion;
pub use gpu::{Buffer, Stream};
pub use harness::CudaEvents;
pub use measure::Run;
pub use trtbench_macros::trt_bench;
pub use trtbench_protocol::error::{Error, Result};
pub use trtbench_protocol::job::Inference;
pub use trtbench_protocol::spec::{Calibrator, Judge, Launch, Resize, Task, TimeUnit};
pub use trtbench_protocol::tensor::{DType, Element, Tensor};

/// Defines the `main` of a bench file.
///
/// The generated `main` runs every `#[trt_bench]` function. Hand-written criterion groups can be
/// listed too, as names from `criterion_group!` or as functions that take `&mut
/// Criterion<CudaEvents>`. They run under `cargo bench`, and under `cargo trtbench --criterion`.
#[macro_export]
macro_rules! main {
    ($($group:path),* $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::__private::main(
                ::core::env!("CARGO_MANIFEST_DIR"),
                &[$(&|| $crate::__private::Group::run(&$group)),*],
            )
        }
    };
}

/// The items that macro-generated code uses. None of them is stable.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::bench::arguments::{ArgumentList, Probe, debugged};
    pub use crate::bench::registry::{Descriptor, outcome};
    pub use crate::harness::{Group, main};
}
