//! The data that trtbench's processes share: options, the catalogue of backends, requests and
//! measurements. It knows nothing of CUDA, of ONNX graphs or of any backend's library.
//!
//! Only what `trtbench-runtime` re-exports is stable. Depend on that crate.

pub mod backend;
pub mod cache;
pub mod compatibility;
pub mod device;
pub mod error;
pub mod files;
pub mod job;
pub mod library;
pub mod limits;
pub mod plain_session;
pub mod progress;
pub mod record;
pub mod request;
pub mod serving;
pub mod sets;
pub mod simulation;
pub mod spec;
pub mod stats;
#[cfg(feature = "graphs")]
pub mod study;
pub mod system;
pub mod tensor;
pub mod units;
pub mod warning;
