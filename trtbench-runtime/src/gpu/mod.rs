//! Wraps the CUDA driver, CUPTI and NVML, with one owning type for each handle. All three libraries
//! are loaded at run time.
#![cfg_attr(
    not(all(feature = "ort", feature = "tensorrt-rtx")),
    allow(dead_code, reason = "each backend uses only a part of this module")
)]
#![allow(unsafe_code)]

mod buffer;
mod capture_watcher;
mod contexts;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
mod copier;
mod cupti;
mod device;
mod driver;
mod driver_library;
mod event;
mod gate;
mod graph;
mod lock;
mod memory;
mod monitor;
mod nvml;
#[allow(dead_code, reason = "a part serves only the injected library")]
mod standalone;
mod stream;
mod symbols;
mod sys;
mod timer;

pub use buffer::Buffer;
pub use contexts::Contexts;
pub use cupti::Recorder;
pub use device::{machine_has_gpu, probe, start_driver};
pub use graph::Graph;
pub use lock::{Access, DeviceLock, LOCK_FOLDER_VARIABLE};
#[cfg(feature = "tensorrt-rtx")]
pub use memory::DeviceMemory;
pub use memory::{CacheFlusher, PinnedMemory, memory_in_use};
pub use monitor::Monitor;
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
pub use standalone::{cupti::CallKind, records::Direction};
pub use stream::Stream;
pub use timer::{Timer, Timing};
#[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
pub use {
    copier::{Copier, Origin, RowCopy},
    event::CudaEvent,
};
